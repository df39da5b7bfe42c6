"""The model type `simulation` in a manifest."""

import pytest
import yaml

from formrisk.manifest.load import load_plan
from tests.support.messages import expect_error

DATASET = {"type": "table", "path": "cases.csv"}
FORMING = {"material": "abs", "conditions": {"sheet_thickness": "2 mm"}}
DEFECT, DEVIATION = {"type": "annotations", "frame": "cad", "radius_mm": [5, 10]}, {"type": "scan_deviation"}


@pytest.fixture
def load_sections(tmp_path):
    def load(**sections):
        defaults = {"datasets": {"line": DATASET | {"forming": FORMING}}, "targets": {"defect": DEFECT}}
        path = tmp_path / "manifest.yaml"
        path.write_text(yaml.safe_dump({"version": 1} | defaults | sections))
        return load_plan(path)

    return load


def get_model_types(plan):
    return {key: model["type"] for key, model in plan.resolved["models"].items()}


def test_default_plan_has_the_baseline_for_each_binary_target_variant(load_sections):
    plan = load_sections(targets={"defect": DEFECT, "deviation": DEVIATION})
    targets = {
        experiment.name: [variant.name for variant in experiment.targets]
        for experiment in plan.experiments
        if experiment.model_key == "simulation"
    }
    assert targets == {"simulation-r5": ["defect-r5"], "simulation-r10": ["defect-r10"]}


@pytest.mark.parametrize(
    ("sections", "code"),
    [
        ({"datasets": {"line": DATASET}}, "manifest.simulation_without_forming"),
        ({"targets": {"deviation": DEVIATION}}, "manifest.simulation_without_binary_target"),
    ],
)
def test_baseline_needs_a_forming_block_and_a_binary_target(load_sections, sections, code):
    assert "simulation" not in get_model_types(load_sections(**sections))
    with expect_error(code, key="models.physics"):
        load_sections(models={"physics": {"type": "simulation"}}, **sections)


def test_mask_named_simulation_keeps_its_model(load_sections):
    types = get_model_types(load_sections(channel_masks={"simulation": {"keep": ["simulation"]}}))
    assert (types["simulation"], types["uncalibrated_simulation"]) == ("default", "simulation")


@pytest.mark.parametrize(
    ("key", "settings", "code"),
    [
        ("physics", {"masks": "geometry_only"}, "manifest.simulation_with_inputs"),
        ("physics", {"input": "mesh"}, "manifest.simulation_with_inputs"),
        ("process_only", {"masks": "all"}, "manifest.mislabelled_baseline"),
        ("physics", {"training": {"calibrate": True}}, "manifest.calibrated_simulation_baseline"),
    ],
)
def test_settings_that_contradict_the_baseline_are_rejected(load_sections, key, settings, code):
    with expect_error(code):
        load_sections(
            models={key: {"type": "simulation"} | settings}, preprocessing={"mesh": {"type": "graph"}}
        )
