"""Write plants of any size from the demo's shapes. Recipes and defects are random: use for timing only."""

from itertools import count, islice
from pathlib import Path

import numpy as np
import yaml

from formrisk.demo.file_writers import write_csv
from formrisk.demo.oven import ZONES_MM
from formrisk.demo.part_catalogue import build_parts, scale_depth
from formrisk.intake.cad import require_opencascade

LAYERS = ("upper", "lower")
_HEATERS = {layer: f"{layer} {{zone}}" for layer in LAYERS} | {
    "zones": len(ZONES_MM),
    "footprints": "zones.csv",
}
_MANIFEST = {
    "version": 1,
    "datasets": {"plant": {"type": "table", "path": "cases.csv", "post_process": [], "heaters": _HEATERS}},
    "targets": {"defect": {"type": "annotations", "frame": "cad", "radius_mm": 20}},
}


def write_plant(directory: Path, design_count: int, runs_per_design: int, **sections: object) -> Path:
    """Write designs d0, d1, ... with runs d0-0, d0-1, ..., and return the path of their manifest.

    `sections` are added to the manifest as top-level keys.
    """
    require_opencascade()
    from formrisk.demo import shells

    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    cases = [("case", "design", "cad", "status", "process", "annotations")]
    parts = (scale_depth(part, 0.96**cycle) for cycle in count() for part in build_parts(1))
    for design_index, part in enumerate(islice(parts, design_count)):
        design, shell = f"d{design_index}", shells.build_shell(part)
        shells.write_step(shell, directory / f"{design}.step")
        vertices = np.asarray(shells.tessellate_shell(shell).vertices)
        for case in (f"{design}-{run}" for run in range(runs_per_design)):
            zones = [f"{layer} {zone + 1}" for layer in LAYERS for zone in range(len(ZONES_MM))]
            values = [(zone, rng.integers(280, 340), "°C") for zone in zones]
            values.append(("time", rng.integers(20, 40), "s"))
            write_csv(directory / f"{case}.csv", [("name", "value", "unit"), *values])
            defect_points = [("thinning", *xyz) for xyz in rng.choice(vertices, 3).round(2)]
            write_csv(directory / f"{case}-defects.csv", [("type", "x", "y", "z"), *defect_points])
            cases.append((case, design, f"{design}.step", "NG", f"{case}.csv", f"{case}-defects.csv"))
    write_csv(directory / "cases.csv", cases)
    boxes = [(layer, zone + 1, *box) for layer in LAYERS for zone, box in enumerate(ZONES_MM)]
    write_csv(directory / "zones.csv", [("layer", "zone", "x_min", "x_max", "y_min", "y_max"), *boxes])
    splits = {"held": {"type": "kfold", "by": "design" if design_count > 1 else "case", "folds": 2}}
    (directory / "manifest.yaml").write_text(yaml.safe_dump(_MANIFEST | {"splits": splits} | sections))
    return directory / "manifest.yaml"
