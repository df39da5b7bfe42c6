"""The channel group `simulation`, from the manifest to `predict` and `optimize`."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import formrisk
from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.verify.model_input_checks import check_model_inputs
from formrisk.channels.simulation_channels import SIMULATED_CHANNEL_NAMES, SimulatedFields, Simulation
from formrisk.core.channel_values import ChannelMask, ChannelValues
from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import HeaterLayer, Inputs, Reading
from formrisk.core.rotations import DrawAxisRotation
from formrisk.execution.runner import JobRunner
from formrisk.geometry.transfer import spread_points
from formrisk.manifest.load import load_plan
from formrisk.pipeline.stages.reading_filter import remove_post_process_readings
from formrisk.pipeline.stages.sampling import build_inputs, build_samples
from formrisk.pipeline.stages.simulation_jobs import SIMULATION_STAGE, TOOL_STAGE
from formrisk.pipeline.stages.simulation_selection import drops_simulation_input
from formrisk.pipeline.stages.study import prepare_study
from formrisk.simulation.recipe_resolution import resolve_recipe
from tests.support import shapes
from tests.support.bundles import run_and_verify
from tests.support.messages import assert_message, expect_error
from tests.support.plant import MANIFEST, Plant, write_table

CASES = ("a0", "a1", "a3", "b0", "b3")
FORMING = {
    "material": "abs",
    "conditions": {"sheet_thickness": "gauge (mm)", "heating_time": "dwell (s)", "pressure": "-80 kPa"},
    "nodes": 800,
}
MASKS = {
    "only": {"keep": ["simulation"]},
    "no_oven": {"drop": ["oven"]},
    "no_gauge": {"drop": ["gauge"]},
    "no_heater": {"drop": ["heater"]},
    "no_process": {"drop": ["process"]},
}
DEGRADING_ZONES = {"zone 1": 900, "zone 2": 900}
TREES = {"type": "boosted_trees", "input": "mesh", "rounds": 10}


def build_plant(directory):
    plant = Plant(directory)
    plant.keep_cases(*CASES)
    for case, values in plant.process.items():
        index = int(case[1]) + (case[0] == "b") / 10
        values |= {"gauge": 1 + index / 20, "dwell": 38, "zone 1": 400 + index, "zone 2": 420 - index}
    (directory / "zones.csv").write_text(
        "layer,zone,x_min,x_max,y_min,y_max\nupper,1,-300,100,-300,400\nupper,2,100,500,-300,400\n"
    )
    return plant


def build_dataset(**forming):
    heaters = {"upper": "zone {zone}", "zones": 2, "footprints": "zones.csv"}
    return MANIFEST["datasets"]["line"] | {"heaters": heaters, "forming": FORMING | forming}


def write_manifest(plant, dataset=None, **sections):
    defaults = {"datasets": {"line": dataset or build_dataset()}, "models": {"trees": TREES}, "training": {}}
    return plant.write_manifest(**defaults | sections)


def count_computed_jobs(timings):
    """Return the numbers of tools that were built and of simulations that were run."""
    return tuple(
        sum(timing["jobs"] - timing["cached"] for timing in timings if timing["stage"] == stage)
        for stage in (TOOL_STAGE, SIMULATION_STAGE)
    )


def load_fields(manifest):
    """Return the study of `manifest`, each case's fields, and the result of `count_computed_jobs`."""
    with JobRunner(1) as runner:
        study = prepare_study(load_plan(manifest), runner)
        keys = {case: simulation.key for case, simulation in study.simulations.items() if simulation.key}
        fields = {case: runner.cache[key].values for case, key in keys.items()}
    return study, fields, count_computed_jobs(list(map(vars, runner.timings)))


def get_column(values, name):
    return values.select([f"simulated_{name}"]).values[:, 0]


@pytest.fixture(scope="module")
def forming_plant(tmp_path_factory):
    return build_plant(tmp_path_factory.mktemp("forming") / "plant")


@pytest.fixture(scope="module")
def bundle(forming_plant):
    manifest = write_manifest(
        forming_plant,
        preprocessing={"mesh": {"type": "graph", "size": 120}, "points": {"type": "points", "size": 80}},
        channel_masks=MASKS,
        models={
            "trees": TREES | {"masks": ["all", "geometry_only", *MASKS]},
            "cloud": TREES | {"input": "points", "masks": ["only"]},
        },
        robustness={"rotate": [90], "remesh": [0.5]},
    )
    return run_and_verify(manifest, forming_plant.directory.parent / "bundle", jobs=2)


def test_each_case_is_simulated_once_and_each_tool_is_built_once(bundle):
    assert bundle.failure_count == 0
    assert count_computed_jobs(bundle.provenance["timings"]) == (2, len(CASES))


def test_mask_that_drops_an_input_removes_the_simulation(bundle):
    columns = {
        fit["experiment"]: set(bundle.read_weights(fit["weights"])[1]["inputs"]["samples"])
        for fit in bundle.fits
    }
    assert columns["trees-120-only"] == columns["cloud-80-only"] == SIMULATED_CHANNEL_NAMES
    assert {name for name, names in columns.items() if names & SIMULATED_CHANNEL_NAMES} == {
        *("trees-120-all", "trees-120-only", "trees-120-no_oven", "cloud-80-only")
    }
    simulation = bundle.read_document("readiness.json")["simulation"]
    assert simulation["removed_by_masks"] == ["no_gauge", "no_heater", "no_process"]


def test_verify_reports_simulated_channels_under_a_mask_that_drops_their_input(bundle, tmp_path):
    directory = shutil.copytree(bundle.directory, tmp_path / "bundle")
    readiness = bundle.read_json("readiness.json")
    readiness["simulation"]["readings"]["line"]["oven"] = ["process"]
    (directory / "readiness.json").write_text(json.dumps(readiness))
    findings = check_model_inputs(BundleMetadata(formrisk.open_bundle(directory)))
    assert_message([finding.message for finding in findings], "verify.masked_channels", mask="no_oven")


@pytest.mark.parametrize(
    ("conditions", "dropped", "expected"),
    [
        ({"sheet_thickness": "Gauge"}, "gauge", True),
        ({"sheet_thickness": "2 mm"}, "gauge", False),
        ({"sheet_thickness": "2 mm"}, "zone", True),
        ({"sheet_thickness": "2 mm"}, "process", True),
        ({"sheet_thickness": "2 mm", "sheet_temperature": "150 °C"}, "process", False),
        ({"sheet_thickness": "gauge", "sheet_temperature": "150 °C"}, "heater", False),
        ({"sheet_thickness": "gauge", "sheet_temperature": "zone"}, "heater", True),
    ],
)
def test_dropped_inputs_follow_the_conditions_even_if_blank(conditions, dropped, expected):
    inputs = Inputs(
        {"gauge": Reading(None), "zone": Reading(None)},
        {"upper": HeaterLayer(("zone",))},
        forming=Forming(material="abs", conditions=conditions),
    )
    assert drops_simulation_input(ChannelMask(drop=(dropped,)), inputs) == expected


def test_history_of_a_post_process_zone_does_not_reach_the_recipe():
    process = {"z1": Reading(400.0, "°C"), "z2": Reading(500.0, "°C", timing="post_process")}
    layer = HeaterLayer(("z1", "z2"), None, np.array([0.0, 60]), np.array([[400.0, 500], [400, 500]]))
    forming = Forming(material="abs", conditions={"sheet_thickness": "2 mm", "heating_time": "40 s"})
    inputs = remove_post_process_readings(Inputs(process, {"upper": layer}))
    np.testing.assert_allclose(resolve_recipe(forming, inputs).recipe.heating.banks[0].settings, 400)


def test_new_run_is_the_only_one_simulated_and_labels_have_no_effect(bundle, tmp_path):
    plant = build_plant(tmp_path / "moved")
    plant.set_defect("a0", None)
    plant.set_defect("a3", (50, 50, -40))
    plant.process["a1"]["final weight"] = 1
    assert load_fields(write_manifest(plant))[2] == (0, 0)
    plant.rows["a2"] = plant.rows["a1"] | {"case": "a2", "process": "a2.csv"}
    assert load_fields(write_manifest(plant))[2] == (0, 1)


def test_constants_change_the_simulation_but_not_the_tool(bundle, tmp_path):
    plant = build_plant(tmp_path / "plant")
    plant.keep_cases("a0", "b0")
    _, before, _ = load_fields(write_manifest(plant))
    _, after, counts = load_fields(write_manifest(plant, build_dataset(constants={"emissivity": 0.7})))
    assert counts == (0, 2)
    assert (get_column(after["a0"], "temperature") < get_column(before["a0"], "temperature") - 5).all()


def test_channels_equal_the_simulate_command_and_ignore_rotations(bundle, tmp_path):
    plant = build_plant(tmp_path / "plant")
    manifest = write_manifest(plant)
    study, fields, _ = load_fields(manifest)
    expected = formrisk.simulate(
        plant.directory / "a.step", process=plant.directory / "a1.csv", manifest=manifest
    )
    for name, array in {"thickness": "thickness_mm", "gap": "gap_mm", "risk": "risk"}.items():
        np.testing.assert_allclose(get_column(fields["a1"], name), expected[array], rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(
        get_column(fields["a1"], "thickness_ratio"), expected["thickness_mm"] / 1.05, 1e-5
    )

    with JobRunner(1) as runner:
        study = prepare_study(study.plan, runner)
        design, (experiment,) = study.get_placement("a1").load_design(runner.cache), study.plan.experiments
        inputs = study.entries["a1"].case.inputs
        grid_values = Simulation().evaluate(design, inputs, design.grid.locations)
        np.testing.assert_allclose(grid_values.values, fields["a1"].values, rtol=1e-3, atol=1e-3)
        study = replace(study, rotation=DrawAxisRotation(90, mirrored=True))
        (keys,) = build_inputs(study, [(experiment, "a1")], build_samples(study, runner), runner).values()
        locations = runner.cache[keys.samples].samples.locations.reverse_winding()
        expected_values = SimulatedFields(fields["a1"], ()).interpolate(design, locations)
        np.testing.assert_array_equal(runner.cache[keys.channels[-1]].values, expected_values.values)


def test_interpolation_does_not_mix_in_unreached_nodes():
    design = shapes.build_shape_design("tray")
    node_values = np.where(design.grid.xyz[:, :1] < 100, 2.0, np.nan)
    locations = spread_points(design, 500)
    fields = SimulatedFields(ChannelValues.of(Simulation().channels()[:1], node_values), ())
    values, x_mm = fields.interpolate(design, locations), design.surface.positions(locations)[:, 0]
    np.testing.assert_allclose(values.values[values.valid], 2)
    assert values.valid[x_mm < 90].all() and not values.valid[x_mm > 110].any()


def test_cases_without_a_result_are_reported_and_invalid(bundle, tmp_path):
    plant = build_plant(tmp_path / "plant")
    plant.process["a1"]["gauge"] = ""
    plant.process["a3"] |= DEGRADING_ZONES
    write_table(plant.directory / "other.csv", [plant.rows.pop("b3")])
    other = build_dataset() | {"path": "other.csv", "forming": None}
    manifest = write_manifest(plant, datasets={"line": build_dataset(), "other": other})
    result = run_and_verify(manifest, tmp_path / "bundle", jobs=1)
    simulation = result.read_document("readiness.json")["simulation"]
    assert (simulation["simulated"], simulation["without_forming"]) == (["a0", "b0"], ["b3"])
    assert_message(simulation["failed"]["a1"], "forming.blank_condition")
    assert_message(simulation["failed"]["a3"], "forming.degraded_sheet")
    assert "a3: not simulated" in result.read_text("report.html")
    with JobRunner(1) as runner:
        study = prepare_study(load_plan(manifest), runner)
        requests = [(study.plan.experiments[0], case) for case in study.entries]
        for (_, case), keys in build_inputs(study, requests, build_samples(study, runner), runner).items():
            assert runner.cache[keys.channels[-1]].valid.any() == (case in simulation["simulated"])
    prediction = result.predict(plant.directory / "a.step", plant.directory / "a3.csv", dataset="line")
    assert_message(prediction.trust.notes, "simulation_channels.missing_note")


def test_inspect_simulates_a_blank_heating_time_with_the_median_of_its_design(tmp_path):
    plant = build_plant(tmp_path / "plant")
    plant.process["a1"]["dwell"] = ""
    simulation = formrisk.inspect(write_manifest(plant))["simulation"]
    assert simulation["simulated"] == list(CASES)
    (assumption,) = (
        entry for entry in simulation["assumptions"] if entry["key"] == "conditions.heating_time"
    )
    assert (assumption["value"], assumption["cases"]) == (38, ["a1"])


def test_part_that_cannot_be_formed_is_reported_for_its_cases(tmp_path):
    plant = build_plant(tmp_path / "plant")
    plant.keep_cases("a0", "a1")
    readiness = formrisk.inspect(write_manifest(plant, build_dataset(tool={"bubble_height_mm": 5000})))
    assert readiness["simulation"]["simulated"] == []
    assert list(readiness["simulation"]["failed"]) == ["a0", "a1"]


def test_bundle_and_report_list_the_assumptions(bundle):
    assumptions = {
        entry["key"]: entry for entry in bundle.read_json("readiness.json")["simulation"]["assumptions"]
    }
    assert assumptions["tool.kind"]["value"] == "female"
    assert assumptions["constants.friction"]["cases"] == list(CASES)
    assert "limits.max_gap_mm" in assumptions
    assert not {"conditions.pressure", "limits.min_draft_deg"} & assumptions.keys()
    assert "constants.friction" in bundle.read_text("report.html")


def test_validate_lists_the_simulations(bundle, forming_plant):
    plan = formrisk.validate(forming_plant.directory / "manifest.yaml")
    assert plan["simulations"] == len(CASES)
    assert [row["mask"] for row in plan["experiments"] if row["simulation"]] == [
        "all",
        "only",
        "no_oven",
        "only",
    ]


def test_masks_that_cannot_hold_are_rejected(tmp_path):
    plant = build_plant(tmp_path / "plant")
    sections = {"channel_masks": {"only": MASKS["only"]}, "models": {"trees": TREES | {"masks": "only"}}}
    with expect_error("simulation_channels.kept_without_forming"):
        formrisk.validate(write_manifest(plant, build_dataset() | {"forming": None}, **sections))
    for baseline in ("geometry_only", "process_only"):
        sections["models"] = {baseline: TREES | {"masks": "only"}}
        with expect_error("manifest.mislabelled_baseline", names=["simulation"]):
            formrisk.validate(write_manifest(plant, **sections))


def test_predict_on_a_training_case_equals_the_stored_prediction(
    bundle, forming_plant, tmp_path, monkeypatch
):
    monkeypatch.setenv("FORMRISK_CACHE", str(tmp_path))
    cad, sheet = (forming_plant.directory / name for name in ("a.step", "a1.csv"))
    prediction = bundle.predict(cad, sheet, experiment="trees-120-only", fold="a")
    stored = bundle.read_arrays("predictions/new_design/trees-120-only/0/a1.npz")["defect"]
    assert np.ptp(stored) > 0
    np.testing.assert_allclose(prediction.uncalibrated.get("defect", prediction["defect"]), stored, atol=1e-6)


def test_predict_rejects_a_recipe_that_cannot_be_simulated(bundle, forming_plant, tmp_path):
    def predict(changes, **options):
        values = forming_plant.process["a0"] | changes
        rows = [{"name": name, "value": value} for name, value in values.items() if value is not None]
        write_table(tmp_path / "sheet.csv", rows)
        cad = forming_plant.directory / "a.step"
        return bundle.predict(cad, tmp_path / "sheet.csv", experiment="trees-120-only", **options)

    with expect_error("predict.missing_channel", channel="gauge"):
        predict({"gauge": None})
    with expect_error("forming.implausible_value"):
        predict({"gauge": 300}, allow_missing=True)
    with expect_error("simulation_channels.required"):
        predict(DEGRADING_ZONES)
    assert_message(
        predict(DEGRADING_ZONES, allow_missing=True).trust.notes, "simulation_channels.missing_note"
    )


def test_optimize_simulates_each_trial(bundle, forming_plant, tmp_path):
    (tmp_path / "bounds.csv").write_text("channel,min,max\ngauge,0.5,3\n")
    cad, sheet = (forming_plant.directory / name for name in ("a.step", "a0.csv"))
    options = {"experiment": "trees-120-only"}
    trials = bundle.optimize(cad, sheet, tmp_path / "bounds.csv", budget=4, **options).history
    assert len({trial["expected_area_percent"] for trial in trials}) > 1
    values = forming_plant.process["a0"] | {"gauge": trials[-1]["gauge"]}
    write_table(tmp_path / "sheet.csv", [{"name": name, "value": value} for name, value in values.items()])
    prediction = bundle.predict(cad, tmp_path / "sheet.csv", **options)
    expected = 100 * np.average(prediction["defect"], weights=prediction.grid.area)
    assert trials[-1]["expected_area_percent"] == pytest.approx(expected, rel=1e-4)


def test_mould_file_is_hashed_and_stored_in_the_bundle(bundle, tmp_path, monkeypatch):
    plant = build_plant(tmp_path / "plant")
    plant.keep_cases("a0", "a3")
    mould = plant.directory / "금형.step"
    shutil.copy(plant.directory / "a.step", mould)
    splits = {"runs": {"type": "leave_one_out", "by": "case"}}
    manifest = write_manifest(plant, build_dataset(tool={"mould": str(mould)}), splits=splits)
    result = run_and_verify(manifest, tmp_path / "bundle", jobs=1)
    assert result.read_json("readiness.json")["simulation"]["simulated"] == ["a0", "a3"]
    assert mould.name in [file["path"] for file in result.provenance["inputs"]]
    assert str(tmp_path) not in result.read_text("knowledge.json")

    shutil.copy(plant.directory / "c.step", mould)
    assert load_fields(manifest)[2] == (1, 2)
    mould.unlink()
    prediction = result.predict(plant.directory / "a.step", plant.directory / "a3.csv", fold="a3")
    stored = result.read_arrays("predictions/runs/trees-120-all/0/a3.npz")["defect"]
    np.testing.assert_allclose(prediction.uncalibrated.get("defect", prediction["defect"]), stored, atol=1e-6)


def test_importing_the_pipeline_and_the_channel_set_does_not_import_numba():
    modules = "formrisk.pipeline.run, formrisk.inference.optimization.recipe_optimization, formrisk.cli.app"
    code = f"import sys, {modules}; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
