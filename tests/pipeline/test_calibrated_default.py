"""The calibrated `default` and the baseline `simulation`, from the manifest to `verify` and `predict`."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

import formrisk
from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.verify.calibration_checks import check_calibration_tables
from formrisk.audit.verify.findings import run_check
from formrisk.audit.verify.model_input_checks import check_model_inputs
from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.bundle.calibration_files import CONSTANTS_TABLE, ENSEMBLES_FILE, MECHANISMS_TABLE
from formrisk.bundle.results_digest import compute_results_digest
from formrisk.core.arrays import section
from formrisk.core.channel_values import ChannelMask
from formrisk.core.forming_response import MECHANISMS
from formrisk.core.messages import Message
from formrisk.execution.cache.store import Cache
from formrisk.execution.runner import JobRunner
from formrisk.manifest.load import load_plan
from formrisk.models.estimators.hybrid_state import read_state_calibrations
from formrisk.models.estimators.uncalibrated_simulation import UNSIMULATED_RISK
from formrisk.pipeline.stages import missing_responses, sampling
from formrisk.pipeline.stages.case_loading import read_case_entries
from formrisk.pipeline.stages.response_jobs import RESPONSE_STAGE, run_responses
from formrisk.pipeline.stages.sampling import build_inputs, build_samples
from formrisk.pipeline.stages.simulation_jobs import SIMULATION_STAGE, TOOL_STAGE, CaseSimulation
from formrisk.pipeline.stages.simulation_selection import receives_response
from formrisk.pipeline.stages.study import prepare_study
from formrisk.report.html.report_page import build_headline_sections
from tests.support.bundles import run_and_verify
from tests.support.calibrated_plant import (
    EXPERIMENT,
    RECIPES,
    SPLIT,
    TRUE_MIN_THICKNESS_MM,
    CalibratedPlant,
)
from tests.support.messages import assert_message, expect_error

MEMBER_COUNT = 17
HOLD_OUT_B = {"splits": {SPLIT: {"type": "holdout", "by": "design", "test": ["b"]}}, "training": {}}


def get_fit(bundle, fold, experiment=EXPERIMENT):
    return next(fit for fit in bundle.fits if (fit["experiment"], fit["fold"]) == (experiment, fold))


def select_rows(bundle, table, fold):
    return [row for row in bundle.table(table) if row["fold"] == fold]


def count_computed_jobs(timings):
    """Return the numbers of tools, simulations and ensembles that were not in the cache."""
    return tuple(
        sum(timing["jobs"] - timing["cached"] for timing in timings if timing["stage"] == stage)
        for stage in (TOOL_STAGE, SIMULATION_STAGE, RESPONSE_STAGE)
    )


def load_response_keys(manifest, mask=None):
    """Return the key of each case's response for `default`, and the result of `count_computed_jobs`."""
    with JobRunner(1) as runner:
        study = prepare_study(load_plan(manifest), runner)
        experiment = replace(study.plan.experiments[-1], mask=mask or ChannelMask())
        requests = [(experiment, case) for case in study.entries]
        inputs = build_inputs(study, requests, build_samples(study, runner), runner)
    keys = {case: input_keys.forming for (_, case), input_keys in inputs.items()}
    return keys, count_computed_jobs(list(map(vars, runner.timings)))


@pytest.fixture
def editable_plant(tmp_path, calibrated_bundle):
    """Return a copy of the plant of `calibrated_bundle`, whose simulations are in the cache."""
    return CalibratedPlant(tmp_path / "plant")


@pytest.fixture
def bundle_copy(tmp_path, calibrated_bundle):
    return formrisk.open_bundle(shutil.copytree(calibrated_bundle.directory, tmp_path / "copy"))


def test_relabelling_a_held_out_design_changes_neither_its_constants_nor_its_predictions(
    calibrated_bundle, editable_plant, tmp_path
):
    """The fold is refitted in an empty cache with two workers, so this also compares `jobs` 1 and 2."""
    editable_plant.marks |= {"b0": (), "b1": (("scratch", (100, 30, -40)), ("thin_wall", (120, 90, -40)))}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORMRISK_CACHE", str(tmp_path / "cache"))
        bundle = run_and_verify(editable_plant.write_manifest(training={}), tmp_path / "bundle", jobs=2)
    assert not get_fit(bundle, "b")["cached"]
    for table in (CONSTANTS_TABLE, MECHANISMS_TABLE):
        assert select_rows(bundle, table, "b") == select_rows(calibrated_bundle, table, "b") != []
        assert select_rows(bundle, table, "a") != select_rows(calibrated_bundle, table, "a")
    weights_file = get_fit(bundle, "b")["weights"]
    np.testing.assert_equal(*(result.read_weights(weights_file)[0] for result in (bundle, calibrated_bundle)))
    for case in ("b0", "b1"):
        np.testing.assert_equal(
            *(result.prediction(SPLIT, EXPERIMENT, case) for result in (bundle, calibrated_bundle))
        )
    for case in RECIPES:
        np.testing.assert_equal(
            *(
                result.prediction(SPLIT, "simulation", case)["defect"]
                for result in (bundle, calibrated_bundle)
            )
        )
    assert formrisk.diff(calibrated_bundle, bundle)


def test_added_run_is_the_only_one_simulated(editable_plant):
    editable_plant.marks["a0"] = ()
    assert load_response_keys(editable_plant.write_manifest())[1] == (0, 0, 0)
    editable_plant.process["a2"] = RECIPES["a0"] | {"dwell": 47}
    assert load_response_keys(editable_plant.write_manifest())[1] == (0, 1, 1)


@pytest.mark.parametrize(
    ("mask", "has_response"),
    [
        (ChannelMask(drop=("curvature",)), True),
        (ChannelMask(keep=("simulation",)), True),
        (ChannelMask(keep=("simulated_risk",)), False),
        (ChannelMask(keep=("process",)), False),
        *(
            (ChannelMask(drop=(name,)), False)
            for name in ("simulation", "simulated_gap", "vacuum", "zone 2", "heater")
        ),
    ],
    ids=str,
)
def test_mask_that_drops_a_simulated_channel_or_its_input_gets_no_response(
    calibrated_bundle, calibrated_plant, mask, has_response
):
    plan = load_plan(calibrated_plant.manifest_path)
    inputs = read_case_entries(plan, Cache.open_default().dataset_directory)[0].case.inputs
    for experiment in plan.experiments[1:]:
        assert receives_response(plan, replace(experiment, mask=mask), inputs) == has_response


def test_masked_experiment_has_no_response_key(calibrated_bundle, calibrated_plant):
    keys, _ = load_response_keys(calibrated_plant.manifest_path, ChannelMask(drop=("vacuum",)))
    assert keys == dict.fromkeys(RECIPES)


def test_predict_with_a_fold_equals_the_stored_prediction(calibrated_bundle, calibrated_plant):
    cad, sheet = calibrated_plant.get_cad_path("b1"), calibrated_plant.get_process_path("b1")
    prediction = calibrated_bundle.predict(cad, sheet, fold="b", jobs=1)
    assert prediction.trust.basis.experiments == [EXPERIMENT]
    assert not any(note.code.startswith("calibration.") for note in prediction.trust.notes)
    for name, stored in calibrated_bundle.prediction(SPLIT, EXPERIMENT, "b1").items():
        np.testing.assert_array_equal(prediction[name], stored)


def test_baseline_equals_the_risk_of_the_simulate_command(calibrated_bundle, calibrated_plant):
    cad, sheet = calibrated_plant.get_cad_path("b1"), calibrated_plant.get_process_path("b1")
    risk = formrisk.simulate(cad, process=sheet, manifest=calibrated_plant.manifest_path)["risk"]
    prediction = calibrated_bundle.predict(cad, sheet, experiment="simulation", jobs=1)
    for values in (*calibrated_bundle.prediction(SPLIT, "simulation", "b1").values(), prediction["defect"]):
        np.testing.assert_allclose(values, np.nan_to_num(risk), atol=1e-7)
    assert_message(prediction.trust.basis.calibration["defect"], "trust.uncalibrated_without_labels")
    assert get_fit(calibrated_bundle, "b", "simulation")["parameters"] == 0
    roles = {row["against"]: row["role"] for row in calibrated_bundle.table("comparisons.csv")}
    assert roles["simulation"].startswith("simulation")


def test_constants_table_has_the_priors_and_the_posterior(calibrated_bundle):
    assert {row["fold"] for row in calibrated_bundle.table(CONSTANTS_TABLE)} == {"a", "b", "c", ""}
    rows = {row["name"]: row for row in select_rows(calibrated_bundle, CONSTANTS_TABLE, "")}
    assert len(rows) == 11
    assert all(float(row["low"]) <= float(row["median"]) <= float(row["high"]) for row in rows.values())
    assert (rows["hardening"]["effect"], float(rows["hardening"]["median"])) == ("fixed", 0.01)
    assert float(rows["friction"]["prior"]) == pytest.approx(1)
    assert 0.3 < float(rows["friction"]["prior_low"]) < float(rows["friction"]["prior_high"]) < 3
    thickness = rows["min_thickness_mm"]
    assert float(thickness["prior"]) == pytest.approx(0.3 * np.median([r["gauge"] for r in RECIPES.values()]))
    assert thickness["unit"] == "mm" and thickness["effect"] in ("lowered", "narrowed")
    assert float(thickness["median"]) == pytest.approx(TRUE_MIN_THICKNESS_MM, rel=0.5)


def test_mechanisms_table_attributes_each_type_to_its_cause(calibrated_bundle):
    rows = {row["output"]: row for row in select_rows(calibrated_bundle, MECHANISMS_TABLE, "")}
    assert list(rows) == ["defect", "defect.thin_wall", "defect.unformed"]
    assert float(rows["defect.thin_wall"]["thinning"]) > 0.5
    assert float(rows["defect.unformed"]["bridging"]) > 0.5
    for row in rows.values():
        assert sum(float(row[cause]) for cause in (*MECHANISMS, "unexplained")) == pytest.approx(1)


def test_report_and_terminal_show_the_calibration(calibrated_bundle):
    page = calibrated_bundle.read_text("report.html")
    for text in (
        "constants.friction",
        "limits.max_gap_mm",
        "not measurements",
    ):
        assert text in page
    assert "Predicted without the simulation" not in page
    lines = [line for section in build_headline_sections(calibrated_bundle) for line in section.lines]
    assert_message(lines, "calibration.mechanism", output="defect.unformed", mechanism="bridging")


def test_parameter_count_has_each_calibrated_parameter_once(calibrated_bundle):
    fit = get_fit(calibrated_bundle, "")
    state = section(calibrated_bundle.read_weights(fit["weights"])[0], "model/")
    samples = read_state_calibrations(state)["defect"].samples
    other_count = sum(array.size for name, array in state.items() if not name.endswith("/samples"))
    assert other_count - 100 < fit["parameters"] - samples.shape[1] <= other_count


def test_calibration_note_says_that_the_simulation_is_not_out_of_bag(calibrated_bundle):
    description = calibrated_bundle.read_weights(get_fit(calibrated_bundle, "")["weights"])[1]
    assert_message(description["calibration"]["defect"], "training.calibrated_partly_out_of_bag")


@pytest.mark.parametrize(("table", "column"), [(CONSTANTS_TABLE, "high"), (MECHANISMS_TABLE, "unexplained")])
def test_verify_detects_an_edited_table(bundle_copy, table, column):
    digest, rows = compute_results_digest(bundle_copy), bundle_copy.table(table)
    rows[0][column] = 0.9 * float(rows[0][column])
    BundleWriter(bundle_copy.directory).write_table(table, rows)
    faults = run_check("fits", check_calibration_tables(BundleMetadata(bundle_copy))).faults
    assert_message(faults, "verify.cell_mismatch", file=table, column=column)
    assert compute_results_digest(bundle_copy) != digest


def test_verify_detects_removed_calibration_files(bundle_copy):
    for name in (ENSEMBLES_FILE, CONSTANTS_TABLE):
        (bundle_copy.directory / name).unlink()
    faults = run_check("fits", check_calibration_tables(BundleMetadata(bundle_copy))).faults
    assert_message(faults, "verify.unknown_setup")


def test_verify_detects_a_calibration_under_a_mask_that_drops_a_simulated_channel(bundle_copy):
    metadata = BundleMetadata(bundle_copy)
    metadata.manifest["channel_masks"]["all"]["drop"] = ["simulation"]
    faults = run_check("model inputs", check_model_inputs(metadata)).faults
    assert_message(faults, "verify.masked_channels")


def test_cases_without_a_simulation_are_named(calibrated_bundle, editable_plant, tmp_path):
    editable_plant.process["b1"]["gauge"] = ""
    bundle = run_and_verify(editable_plant.write_manifest(**HOLD_OUT_B), tmp_path / "bundle", jobs=1)
    lines = [line for section in build_headline_sections(bundle) for line in section.lines]
    for code in ("calibration.learned_alone", "calibration.uniform_baseline"):
        assert_message(lines, code, cases=["b1"])
    assert "b1: the calibrated simulation has no result" in bundle.read_text("report.html")
    np.testing.assert_allclose(bundle.prediction(SPLIT, "simulation", "b1")["defect"], UNSIMULATED_RISK)

    cad, sheet = editable_plant.get_cad_path("b1"), editable_plant.get_process_path("b1")
    notes = bundle.predict(cad, sheet, allow_missing=True, jobs=1).trust.notes
    assert_message(notes, "calibration.learned_alone_note")
    with expect_error("calibration.baseline_without_result"):
        bundle.predict(cad, sheet, experiment="simulation", allow_missing=True, jobs=1)


def test_fold_without_a_calibration_is_named(bundle_copy):
    rows = [row for row in bundle_copy.table(CONSTANTS_TABLE) if row["fold"] != "c"]
    BundleWriter(bundle_copy.directory).write_table(CONSTANTS_TABLE, rows)
    lines = [line for section in build_headline_sections(bundle_copy) for line in section.lines]
    assert_message(lines, "calibration.uncalibrated_fits", cases=["c0", "c1"], experiments=[EXPERIMENT])


def test_failed_ensemble_is_reported_with_its_reason(calibrated_bundle, calibrated_plant, monkeypatch):
    failure = Message("simulation.ensemble_failed", failure_count=9, member_count=MEMBER_COUNT)

    def fail_ensemble_of_a0(simulations, runner):
        responses = run_responses(simulations, runner)
        return responses | {"a0": CaseSimulation(reason=failure)}

    for module in (sampling, missing_responses):
        monkeypatch.setattr(module, "run_responses", fail_ensemble_of_a0)
    with JobRunner(1) as runner:
        study = prepare_study(load_plan(calibrated_plant.manifest_path), runner)
        requests = [(study.plan.experiments[1], case) for case in study.entries]
        inputs = build_inputs(study, requests, {}, runner)
        assert missing_responses.find_missing_responses(study, inputs, runner) == {"a0": failure}


def test_validate_counts_the_ensemble_simulations(editable_plant):
    plan = formrisk.validate(editable_plant.write_manifest())
    assert (plan["simulations"], plan["ensemble_simulations"]) == (len(RECIPES), MEMBER_COUNT * len(RECIPES))
    manifest = editable_plant.write_manifest(models={"trees": {"type": "boosted_trees"}})
    assert formrisk.validate(manifest)["ensemble_simulations"] == 0
