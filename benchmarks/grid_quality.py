"""Measure the node count, area error and uniformity of default grids on a directory of CAD files.

The directory's inventory.csv has the columns `file` and `area_mm2`; an area may be empty.
Run: python benchmarks/grid_quality.py DIRECTORY
"""

import csv
import sys
from pathlib import Path

import numpy as np

from formrisk.core.messages import get_code
from formrisk.core.settings import GridSettings
from formrisk.intake.cad import read_design

OMITTED_FACE_CODES = ("cad.invalid_face", "cad.tessellation_failed")


def measure_grid(path: Path, exact_area_mm2: float) -> dict[str, float]:
    design = read_design(path, GridSettings()).design
    area = np.sort(design.grid.area)
    return {
        "nodes": len(area),
        "surface vertices": len(design.surface.vertices),
        "area error %": 100 * abs(area.sum() / exact_area_mm2 - 1),
        "area in largest 1% of nodes %": 100 * area[-len(area) // 100 :].sum() / area.sum(),
        "node area deviation %": 100 * area.std() / area.mean(),
        "omitted faces": sum(get_code(message) in OMITTED_FACE_CODES for message in design.surface.messages),
    }


def main(directory: Path) -> None:
    with (directory / "inventory.csv").open(encoding="utf-8") as file:
        rows = [
            measure_grid(directory / row["file"], float(row["area_mm2"] or "nan"))
            for row in csv.DictReader(file)
        ]
    print(f"{f'{len(rows)} files':32}{'min':>12}{'median':>12}{'max':>12}")
    for name in rows[0]:
        percentiles = np.nanpercentile([row[name] for row in rows], [0, 50, 100])
        print(f"{name:32}" + "".join(f"{value:12,.2f}" for value in percentiles))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
