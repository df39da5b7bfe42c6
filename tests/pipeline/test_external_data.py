"""The manifests that come with the external data, with fewer folds, steps and nodes to save time."""

import json

import numpy as np
import pytest

import formrisk
from formrisk.core.arrays import transform_points
from formrisk.intake.scans.scan_reader import read_scan
from tests.support.bundles import run_and_verify


def read_mean_scores(bundle, target, metric):
    rows = [row for row in bundle.table("summary.csv") if (row["target"], row["metric"]) == (target, metric)]
    assert {row["unpredicted"] for row in rows} == {"0"}
    return {row["experiment"]: float(row["mean"]) for row in rows}


def build_short_run_overrides(split_column):
    return [
        f"splits={{held_out: {{type: kfold, by: {split_column}, folds: 2}}}}",
        "training.steps=200",
        "preprocessing.mesh.size=750",
    ]


@pytest.fixture(scope="module")
def plant_bundle(shared_data, tmp_path_factory):
    manifest = shared_data / "plant/manifest.yaml"
    assert len(formrisk.validate(manifest)["experiments"]) == 5
    overrides = [
        *build_short_run_overrides("design"),
        "models.gnn.masks=all",
        "models.default=default",
    ]
    return run_and_verify(manifest, tmp_path_factory.mktemp("plant") / "bundle", overrides=overrides)


def test_plant_scans_register_and_models_exceed_the_constant_baseline(plant_bundle, shared_data):
    for case in plant_bundle.index["cases"]:
        registration = plant_bundle.read_json(f"registration/{case}.json")
        ground_truth = json.loads((shared_data / f"plant/truth/{case}.json").read_text())
        points = read_scan(shared_data / f"plant/runs/{case}/all_merge_pointcloud_full.ply").points
        actual, expected = (
            transform_points(np.array(document["scan_to_cad"]), points)
            for document in (registration, ground_truth)
        )
        assert registration["training_valid"]
        assert np.linalg.norm(actual - expected, axis=1).mean() < 1
    assert not any("truth" in file["path"] for file in plant_bundle.provenance["inputs"])
    ap = read_mean_scores(plant_bundle, "defect", "ap")
    assert min(ap["gnn-750-all"], ap["default-750-all"]) >= 5 * ap["prior"]


def test_deep_drawing_thickness_error_is_below_the_constant_baseline(shared_data, tmp_path):
    manifest = shared_data / "deep-drawing/manifest.yaml"
    mae = read_mean_scores(
        run_and_verify(manifest, tmp_path / "out", overrides=build_short_run_overrides("case")),
        "thickness",
        "mae",
    )
    assert mae["gnn-750-all"] < mae["prior"] / 4
