"""A simulated dataset on which `default` calibrates the forming simulation: 6 runs on 3 designs.

Designs `a` and `b` are revisions of one tray, with fillets of 8 and 6 mm. Design `c` is a smaller tray.
The marks are the peaks of a simulation with `TRUE_CONSTANTS`, so the calibration can explain them.
"""

import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import yaml

import formrisk
from tests.support import shapes
from tests.support.plant import write_table

EXPERIMENT = "default-400-all"
SPLIT = "new_design"
TRUE_CONSTANTS = {"friction": 0.6, "emissivity": 0.8}
TRUE_MIN_THICKNESS_MM, TRUE_MAX_GAP_MM = 0.36, 2.5
FAMILIES = {"a": "tray", "b": "tray", "c": "small tray"}
RECIPES = {
    "a0": {"gauge": 1.2, "dwell": 45, "vacuum": -80, "zone 1": 420, "zone 2": 400},
    "a1": {"gauge": 2.0, "dwell": 78, "vacuum": -90, "zone 1": 405, "zone 2": 415},
    "b0": {"gauge": 1.5, "dwell": 55, "vacuum": -70, "zone 1": 400, "zone 2": 420},
    "b1": {"gauge": 2.0, "dwell": 68, "vacuum": -60, "zone 1": 410, "zone 2": 405},
    "c0": {"gauge": 1.3, "dwell": 44, "vacuum": -45, "zone 1": 415, "zone 2": 410},
    "c1": {"gauge": 1.9, "dwell": 76, "vacuum": -85, "zone 1": 408, "zone 2": 412},
}
FORMING = {
    "material": "abs",
    "conditions": {"sheet_thickness": "gauge (mm)", "heating_time": "dwell (s)", "pressure": "vacuum (kPa)"},
    # Each fixed constant removes an axis of the ensemble: 17 members remain of 40.
    "constants": {"hardening": 0.01, "heater_distance_mm": 100, "edge_loss": 0.1},
    "nodes": 800,
}
DATASET = {
    "type": "table",
    "path": "cases.csv",
    "evidence": "synthetic",
    "post_process": [],
    "heaters": {"upper": "zone {zone}", "zones": 2, "footprints": "zones.csv"},
    "forming": FORMING,
}
MANIFEST = {
    "version": 1,
    "name": "calibrated",
    "datasets": {"line": DATASET},
    "grid": {"nodes": 1000},
    "targets": {"defect": {"type": "annotations", "frame": "cad", "radius_mm": 12}},
    "preprocessing": {"mesh": {"type": "graph", "size": 400}},
    "models": {
        "constant": {"type": "constant"},
        "simulation": {"type": "simulation"},
        "default": {"type": "default", "input": "mesh", "members": 3, "steps": 20},
    },
    "training": {"final_fit": True},
    "splits": {SPLIT: {"type": "leave_one_out", "by": "design"}},
}
_MIN_MARK_SPACING_MM = 25
_FOOTPRINTS = "layer,zone,x_min,x_max,y_min,y_max\nupper,1,-300,100,-300,400\nupper,2,100,500,-300,400\n"


@cache
def _write_cad_files():
    """Return a temporary directory of STEP files. It is cached, because STEP files contain a timestamp."""
    directory = tempfile.TemporaryDirectory()
    small_tray_pose = shapes.build_pose((0, 0, 90), (150, -20, 0)) @ np.diag([0.8, 0.8, 0.8, 1])
    for design, shape in {
        "a": shapes.build_tray(),
        "b": shapes.build_tray(6.0),
        "c": shapes.transform_shape(shapes.build_tray(9.0, (120.0, 80.0)), small_tray_pose),
    }.items():
        shapes.write_step(shape, Path(directory.name, f"{design}.step"))
    return directory


def _select_peaks(xyz, excess):
    """Return the positions of the highest positive values of `excess`, `_MIN_MARK_SPACING_MM` apart."""
    peaks = []
    for node in np.argsort(-np.nan_to_num(excess))[: (excess > 0).sum()]:
        if all(np.linalg.norm(xyz[node] - peak) > _MIN_MARK_SPACING_MM for peak in peaks):
            peaks.append(xyz[node])
    return [tuple(peak.astype(float).round(1).tolist()) for peak in peaks]


@cache
def _simulate_marks():
    """Return each case's marks as (type, (x, y, z)) in the CAD frame."""
    with tempfile.TemporaryDirectory() as directory:
        plant = CalibratedPlant(Path(directory, "plant"), dict.fromkeys(RECIPES, ()))
        dataset = DATASET | {"forming": FORMING | {"constants": FORMING["constants"] | TRUE_CONSTANTS}}
        manifest = plant.write_manifest(datasets={"line": dataset})
        marks = {}
        for case in RECIPES:
            result = formrisk.simulate(
                plant.get_cad_path(case), process=plant.get_process_path(case), manifest=manifest
            )
            excesses = {
                "thin_wall": TRUE_MIN_THICKNESS_MM - result["thickness_mm"],
                "unformed": result["gap_mm"] - TRUE_MAX_GAP_MM,
            }
            marks[case] = tuple(
                (defect_type, point)
                for defect_type, excess in excesses.items()
                for point in _select_peaks(result["xyz"], excess)
            )
    return marks


class CalibratedPlant:
    """A dataset directory. Modify `process` or `marks`, then call `write_manifest` to save them.

    A case is a key of `process`, and its first letter is its design. A case without marks is OK.
    """

    def __init__(self, directory, marks=None):
        self.directory = shutil.copytree(_write_cad_files().name, directory)
        self.manifest_path = directory / "manifest.yaml"
        self.process = {case: dict(recipe) for case, recipe in RECIPES.items()}
        self.marks = dict(marks or _simulate_marks())
        (directory / "zones.csv").write_text(_FOOTPRINTS)

    def get_cad_path(self, case_or_design):
        return self.directory / f"{case_or_design[0]}.step"

    def get_process_path(self, case):
        return self.directory / f"{case}.csv"

    def write_manifest(self, **overrides):
        rows = []
        for case, values in self.process.items():
            write_table(
                self.get_process_path(case),
                [{"name": name, "value": value} for name, value in values.items()],
            )
            if marks := self.marks.get(case):
                write_table(
                    self.directory / f"{case}-defects.csv",
                    [
                        {"Type": defect_type} | dict(zip("XYZ", xyz, strict=True))
                        for defect_type, xyz in marks
                    ],
                )
            rows.append(
                {
                    "case": case,
                    "design": case[0],
                    "family": FAMILIES[case[0]],
                    "cad": self.get_cad_path(case).name,
                    "process": self.get_process_path(case).name,
                    "status": "NG" if marks else "OK",
                    "annotations": f"{case}-defects.csv" if marks else "",
                }
            )
        write_table(self.directory / "cases.csv", rows)
        self.manifest_path.write_text(yaml.safe_dump(MANIFEST | overrides, sort_keys=False), encoding="utf-8")
        return self.manifest_path
