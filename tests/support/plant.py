"""A synthetic dataset for end-to-end tests: 11 runs (6 NG, 5 OK) on 3 trays. Tray c has only OK runs."""

import csv
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import trimesh
import yaml

from tests.support import shapes

RUNS = {"a": ["NG", "NG", "NG", "OK"], "b": ["NG", "NG", "NG", "OK"], "c": ["OK", "OK", "OK"]}
MANIFEST = {
    "version": 1,
    "name": "tiny",
    "datasets": {"line": {"type": "table", "path": "cases.csv", "post_process": ["final weight"]}},
    "grid": {"nodes": 600},
    "targets": {"defect": {"type": "annotations", "frame": "cad", "radius_mm": 20}},
    "preprocessing": {"mesh": {"type": "graph", "size": 120}},
    "models": {
        "prior": {"type": "constant"},
        "gnn": {"type": "meshgraphnet", "input": "mesh", "width": 8, "layers": 1},
    },
    "training": {"steps": 100, "learning_rate": 0.02},
    "splits": {"new_design": {"type": "leave_one_out", "by": "design"}},
}
BASELINE_ONLY = {"models": {"prior": {"type": "constant"}}, "preprocessing": {}}
GNN_EXPERIMENT = "gnn-120-all"


@cache
def _write_cad_files():
    """Return a temporary directory of STEP files. It is cached, because STEP files contain a timestamp."""
    directory = tempfile.TemporaryDirectory()
    for design, tray in {
        "a": shapes.build_tray(),
        "b": shapes.build_tray(6.0),
        "c": shapes.build_tray(7.0, (120.0, 80.0)),
    }.items():
        shapes.write_step(tray, Path(directory.name, f"{design}.step"))
    return directory


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)


class Plant:
    """A dataset directory. Modify `rows`, `process` or the files, then call `write_manifest` to save them."""

    def __init__(self, directory):
        self.directory = directory
        shutil.copytree(_write_cad_files().name, directory)
        self.rows, self.process = {}, {}
        rng = np.random.default_rng(0)
        for design, statuses in RUNS.items():
            for run_index, status in enumerate(statuses):
                case = f"{design}{run_index}"
                self.rows[case] = {
                    "case": case,
                    "design": design,
                    "cad": f"{design}.step",
                    "process": f"{case}.csv",
                }
                self.set_defect(case, (100 + 10 * rng.random(), 30, -40) if status == "NG" else None)
                self.process[case] = {
                    "oven": round(200 + 15 * (status == "NG") + rng.normal(0, 10), 1),
                    "dwell": round(rng.normal(30, 2), 1),
                    "final weight": 90 if status == "NG" else 100,
                }

    def set_defect(self, case, point):
        """Mark `case` as NG with a defect at `point`, or as OK if `point` is None."""
        self.rows[case] |= {
            "status": "NG" if point else "OK",
            "annotations": f"{case}-defects.csv" if point else "",
        }
        if point:
            row = {"Type": "thinning"} | dict(zip("XYZ", point, strict=True)) | {"W": "", "H": ""}
            write_table(self.directory / f"{case}-defects.csv", [row])

    def write_scan(self, case, mirrored=False, seed=0):
        """Add a simulated scan of design `a` to `case`, rotated and translated from the CAD frame."""
        surface = shapes.build_shape_design("tray").surface
        points, _ = trimesh.sample.sample_surface(
            trimesh.Trimesh(surface.vertices, surface.triangles), 20_000, seed=seed
        )
        points = points + np.random.default_rng(seed).normal(0, 0.05, points.shape)
        points = points[:, [1, 2, 0]] * (-1 if mirrored else 1, 1, 1) + 300
        trimesh.PointCloud(points).export(self.directory / f"{case}.ply")
        self.rows[case]["scan"] = f"{case}.ply"

    def keep_cases(self, *cases):
        self.rows = {case: self.rows[case] for case in cases}

    def write_manifest(self, **overrides):
        for case, values in self.process.items():
            write_table(
                self.directory / f"{case}.csv",
                [{"name": name, "value": value} for name, value in values.items()],
            )
        write_table(self.directory / "cases.csv", list(self.rows.values()))
        path = self.directory / "manifest.yaml"
        path.write_text(
            yaml.safe_dump(MANIFEST | overrides, sort_keys=False, allow_unicode=True), encoding="utf-8"
        )
        return path
