"""Fixtures: a browser, and a small run with every input and target kind and with markup in its names."""

import itertools
import re
import shutil

import numpy as np
import pytest

import formrisk
from tests.report.hostile_names import CASE, CONDITION, DESIGN, TITLE
from tests.report.page_driver import PageDriver, open_browser
from tests.support.bundles import run_and_verify
from tests.support.plant import Plant, write_table

MANIFEST_OVERRIDES = {
    "name": TITLE,
    "datasets": {
        "line": {
            "type": "table",
            "path": "cases.csv",
            "post_process": ["final weight"],
            "heaters": {"upper": "upper {zone}", "zones": 4},
        }
    },
    "grid": {"nodes": 400},
    "targets": {
        "defect": {"type": "annotations", "frame": "cad", "radius_mm": 25, "by_type": False, "seed": False},
        "heat": {"type": "field", "column": "heat", "unit": "°C", "times": [0, 10], "max_distance_mm": 25},
        "feature": {"type": "faces"},
    },
    "preprocessing": {
        "mesh": {"type": "graph", "size": 100},
        "views": {"type": "image", "size": 12, "layout": "reference"},
        "cells": {"type": "voxel", "size": 8, "layout": "reference"},
    },
    "channel_masks": {"xyz": {"keep": ["position"]}},
    "models": {
        "prior": {"type": "constant"},
        "trees": {"type": "boosted_trees", "input": "mesh", "masks": ["all", "xyz"], "rounds": 4},
        "pixels": {"type": "boosted_trees", "input": "views", "rounds": 2},
        "voxels": {"type": "boosted_trees", "input": "cells", "rounds": 2},
        "net": {"type": "mlp", "width": 4, "layers": 1},
        "wild": {"type": "mlp", "width": 4, "layers": 1, "training": {"learning_rate": 1e30}},
    },
    "training": {"steps": 10},
    "metrics": ["bce", "ap", {"type": "iou", "cutoff": 0.1}, "mae", "face_accuracy"],
}


def _create_plant(directory):
    plant = Plant(directory)
    plant.keep_cases("a0", "a1", "a3", "b0", "b1", "b3")
    plant.write_scan("a0")
    for design in "ab":
        step_path, face_counter = directory / f"{design}.step", itertools.count()
        step_path.write_text(
            re.sub(
                r"(?<=ADVANCED_FACE\(')(?=')", lambda _, n=face_counter: str(next(n)), step_path.read_text()
            )
        )
    write_table(
        directory / "faces.csv", [{"face": n, "class": ("wall", "<b>바닥</b>")[n % 2]} for n in range(12)]
    )
    coordinates = itertools.product(np.linspace(0, 200, 9), np.linspace(0, 120, 6), (0, 10))
    points = [
        {"x": x, "y": y, "z": -40, "time": time, "heat": 20 + time * x / 20} for x, y, time in coordinates
    ]
    for case_index, (case, row) in enumerate(plant.rows.items()):
        write_table(
            directory / f"{case}-heat.csv", [point | {"heat": point["heat"] + case_index} for point in points]
        )
        row |= {"field": f"{case}-heat.csv", "faces": "faces.csv"}
        row["design"] = DESIGN if row["design"] == "a" else "b"
        plant.process[case] |= {CONDITION: case_index} | {
            f"upper {zone}": 300 + zone + case_index for zone in (1, 2, 3, 4)
        }
    plant.process["a0"] |= {"upper 2": "", "dwell": ""}
    plant.rows["a0"]["case"] = CASE
    plant.rows["b1"]["cad_to_machine"] = "0 -1 0 500 1 0 0 0 0 0 1 0 0 0 0 1"
    return plant


@pytest.fixture(scope="session")
def runs_directory(tmp_path_factory, private_cache):
    """Return a directory with the bundle `finished`, and `unfinished`, a copy made during fitting."""
    directory = tmp_path_factory.mktemp("report")

    def copy_unfinished_bundle(stage, done_count, total_count):
        if (stage, done_count) == ("Fitting", 2):
            shutil.copytree(directory / "finished", directory / "unfinished")

    run_and_verify(
        _create_plant(directory / "plant").write_manifest(**MANIFEST_OVERRIDES),
        directory / "finished",
        jobs=1,
        progress=copy_unfinished_bundle,
    )
    return directory


@pytest.fixture(scope="session")
def bundle(runs_directory):
    return formrisk.open_bundle(runs_directory / "finished")


@pytest.fixture
def bundle_copy(bundle, tmp_path):
    return shutil.copytree(bundle.directory, tmp_path / "bundle")


@pytest.fixture(scope="session")
def browser():
    with open_browser() as chromium:
        if chromium is None:
            pytest.skip("Chromium is not on PATH")
        yield chromium


@pytest.fixture(scope="module")
def shared_driver(browser, bundle):
    """Yield one tab per test module, because initialising a 3-D view without a GPU is slow."""
    with PageDriver(browser, bundle.directory / "report.html") as driver:
        yield driver


@pytest.fixture
def report_driver(shared_driver):
    yield shared_driver
    assert shared_driver.pop_errors() == []
