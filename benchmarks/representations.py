"""Build every representation on every STEP or IGES file in a directory, and tabulate its quality.

python benchmarks/representations.py DIRECTORY --out quality.csv
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from formrisk.core import registry
from formrisk.core.settings import GridSettings
from formrisk.intake.cad import read_design
from formrisk.representations.quality_metrics import compute_quality_metrics, compute_round_trip

CAD_SUFFIXES = (".step", ".stp", ".iges", ".igs")
SIZES = {
    "graph": (12_000, 6000, 3000, 1500, 750, 300, 100),
    "points": (8192, 2048, 512),
    "image": (128, 64, 32),
    "voxel": (96, 48, 24),
    "uv": (32, 16, 8),
}


def iter_quality_rows(path: Path, kinds: list[str]) -> Iterator[dict[str, object]]:
    design = read_design(path, GridSettings(), (0, 0, -1)).design
    size_mm = np.sqrt(design.grid.area.sum())
    wave = np.sin(design.grid.xyz @ [9.0, 12.0, 8.0] / size_mm)  # wavelength: 0.37 * size_mm
    for kind in kinds:
        for size in SIZES[kind]:
            representation = registry.load_plugin("representations", kind)(size=size)
            start_time = time.process_time()
            samples = representation.sample(design)
            build_s = time.process_time() - start_time
            yield {
                **{"file": path.name, "kind": kind, "part_mm": size_mm, "build_s": build_s},
                **compute_quality_metrics(design, representation, samples),
                "wave_error": np.abs(compute_round_trip(design, samples, wave) - wave).mean(),
            }


def summarize_quality(table: pd.DataFrame) -> pd.DataFrame:
    table = table.assign(
        missed=table.achieved != table.requested,
        non_manifold=table.non_manifold_edges > 0,
        p95_percent=100 * table.surface_distance_p95_mm / table.part_mm,
        area_percent=100 * table.area_change,
    )
    median_columns = ("samples", "p95_percent", "area_percent", "grid_coverage", "wave_error", "build_s")
    aggregations = {"file": "count", "missed": "sum", "non_manifold": "sum"}
    return table.groupby(["kind", "requested"], sort=False).agg(
        aggregations | dict.fromkeys(median_columns, "median")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--out", type=Path, help="Output CSV file with one row per part, kind and size.")
    parser.add_argument("--kinds", nargs="+", choices=SIZES, default=list(SIZES))
    options = parser.parse_args()
    paths = sorted(path for path in options.directory.rglob("*") if path.suffix.lower() in CAD_SUFFIXES)
    if not paths:
        parser.error(f"{options.directory} contains no STEP or IGES file.")
    table = pd.DataFrame(row for path in paths for row in iter_quality_rows(path, options.kinds))
    if options.out:
        table.to_csv(options.out, index=False)
    print(summarize_quality(table).round(4).to_string())
    missed = table.loc[table.achieved != table.requested, ["file", "kind", "requested", "achieved"]]
    print(
        f"\nBudgets not met:\n{missed.to_string(index=False)}" if len(missed) else "\nEvery budget was met."
    )


if __name__ == "__main__":
    main()
