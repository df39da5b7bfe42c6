"""End-to-end tests of loss curves, final fits, stored weights and rotation augmentation."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy

import formrisk
from formrisk.core.rotations import DrawAxisRotation, build_augmentation_rotations
from formrisk.core.settings import Augmentation
from formrisk.execution.runner import JobRunner
from formrisk.manifest.load import load_plan
from formrisk.pipeline.stages.fit_jobs import load_views
from formrisk.pipeline.stages.fit_scheduling import get_tensor_layout
from formrisk.pipeline.stages.sampling import build_inputs, build_samples
from formrisk.pipeline.stages.study import prepare_study
from tests.support.bundles import run_and_verify
from tests.support.messages import expect_error
from tests.support.plant import BASELINE_ONLY, GNN_EXPERIMENT, MANIFEST, write_table


def test_network_training_loss_decreases(baseline_bundle):
    rows = [
        row
        for row in baseline_bundle.table("curves.csv")
        if (row["experiment"], row["fold"]) == (GNN_EXPERIMENT, "a")
    ]
    assert int(rows[-1]["step"]) == MANIFEST["training"]["steps"]
    assert np.mean([float(row["loss"]) for row in rows[-5:]]) < float(rows[0]["loss"])


def test_a_final_fit_uses_every_case_and_has_no_score(plant, tmp_path):
    bundle = run_and_verify(
        plant.write_manifest(**BASELINE_ONLY, training={"final_fit": True}), tmp_path / "b", jobs=1
    )
    (final_fit,) = bundle.provenance["final_fits"]
    prevalence = np.mean([bundle.targets(case)["defect"].mean() for case in plant.rows])
    weights = safetensors.numpy.load_file(bundle.directory / final_fit["weights"])
    (prior,) = (array for name, array in weights.items() if name.endswith("/defect"))
    assert prior.item() == pytest.approx(prevalence, rel=0.02)
    assert {row["split"] for row in bundle.table("scores.csv")} == {"new_design"}


def test_augmentation_rotates_in_both_directions_and_mirrors_only_when_confirmed(plant):
    assert build_augmentation_rotations(Augmentation()) == []
    assert build_augmentation_rotations(Augmentation(rotations=4, degrees=10)) == [
        DrawAxisRotation(5),
        DrawAxisRotation(-5),
        DrawAxisRotation(10),
        DrawAxisRotation(-10),
    ]
    confirmed = Augmentation(mirror=True, handedness_confirmed_by="the tool is symmetric")
    assert build_augmentation_rotations(confirmed) == [DrawAxisRotation(0, True)]
    with expect_error("settings.unconfirmed_mirror"):
        formrisk.validate(plant.write_manifest(training={"augmentation": {"mirror": True}}))


@pytest.mark.parametrize("rotation", [DrawAxisRotation(30), DrawAxisRotation(-20, mirrored=True)])
def test_rotation_preserves_heater_channels_and_shape(plant, rotation):
    plant.keep_cases("a0")
    plant.process["a0"] |= {"top 1": 200, "top 2": 300}
    zones = [
        {"layer": "upper", "zone": index + 1, "x_min": 100 * index, "x_max": 100 * index + 100}
        for index in (0, 1)
    ]
    write_table(plant.directory / "zones.csv", [zone | {"y_min": -200, "y_max": 200} for zone in zones])
    heaters = {"upper": "top {zone}", "zones": 2, "footprints": "zones.csv"}
    datasets = {"line": MANIFEST["datasets"]["line"] | {"heaters": heaters}}
    plan = load_plan(
        plant.write_manifest(datasets=datasets, preprocessing={"mesh": {"type": "graph", "size": 600}})
    )
    gnn = plan.experiments[-1]
    with JobRunner(1) as runner:
        study = prepare_study(plan, runner)
        input_keys = []
        for variant in (study, replace(study, rotation=rotation)):
            input_keys += build_inputs(
                variant, [(gnn, "a0")], build_samples(variant, runner), runner
            ).values()
    views = load_views(runner.cache, input_keys, gnn.mask, get_tensor_layout(gnn))
    before, after = (dict(zip(view.channels.names, view.channels.values.T, strict=True)) for view in views)
    assert np.ptp(before["heater_upper"]) == 100
    assert np.array_equal(after["heater_upper"], before["heater_upper"])
    rotation_matrix = rotation.compute_pose(np.array([0.0, 0, -1]), np.zeros(3))[:3, :3]
    xyz, rotated_xyz = (np.column_stack([channels[axis] for axis in "xyz"]) for channels in (before, after))
    assert np.allclose(rotated_xyz - rotated_xyz.mean(0), (xyz - xyz.mean(0)) @ rotation_matrix.T, atol=1e-3)
    assert not np.allclose(rotated_xyz, xyz, atol=1)


def test_augmentation_changes_training_inputs_but_not_test_cases(plant, baseline_bundle, tmp_path):
    training = MANIFEST["training"] | {"augmentation": {"rotations": 1}}
    splits = {"new_design": {"type": "holdout", "by": "design", "test": ["a"]}}
    bundle = run_and_verify(plant.write_manifest(training=training, splits=splits), tmp_path / "b", jobs=1)
    assert bundle.provenance["folds"][0]["test"] == ["a0", "a1", "a2", "a3"]
    augmented_weights, baseline_weights = (
        safetensors.numpy.load_file(
            source.directory
            / next(fit for fit in source.provenance["fits"] if fit["experiment"] == GNN_EXPERIMENT)["weights"]
        )
        for source in (bundle, baseline_bundle)
    )
    assert not np.array_equal(
        augmented_weights["scaler/samples/gain"], baseline_weights["scaler/samples/gain"]
    )
