"""Each dataset's solver shares no code with its residual, so their agreement tests both."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from formrisk.core.residual_contract import get_active_residuals
from formrisk.demo import membrane_files, simulated_dataset, thermal_files
from formrisk.intake.cad import read_cad, read_design
from formrisk.manifest.load import load_plan
from tests.physics.analytic import AnalyticProblem, compute_rms

MANIFEST_DIRECTORY = Path(__file__).parents[2] / "manifests"


@pytest.mark.parametrize(
    ("name", "wrong_parameters"),
    [
        ("thermal", [{"conductivity_w_mk": 10}, {"emissivity": 0.5}, {"contact": "none"}]),
        ("thermal-membrane", [{"contact": "none"}, {"temperature_c": 125}]),
    ],
)
def test_simulated_field_satisfies_the_residual_only_with_the_manifest_parameters(
    name, wrong_parameters, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        simulated_dataset.SimulatedFieldDataset,
        "list_designs",
        lambda self, name_prefix: [(f"{name_prefix}1", "test")],
    )
    for module in (thermal_files, membrane_files):
        monkeypatch.setattr(module, "RUNS_PER_DESIGN", 1)
    plan = load_plan(MANIFEST_DIRECTORY / f"{name}.yaml", ["grid.nodes=1500"])
    (case,) = next(iter(plan.datasets.values())).cases(tmp_path, tmp_path)
    design = read_design(case.cad, plan.grid).design
    label = plan.targets[0].target.build(design, case.evidence, None).by_suffix[""]
    inputs = replace(case.inputs, fixture=case.fixture and read_cad(case.fixture, vertices=500).surface)
    (residual,) = get_active_residuals(plan.experiments[-1].losses)

    def compute_relative_error(overrides):
        modified_residual = residual.model_copy(update=dict.fromkeys(residual.acts_on(), "field") | overrides)
        problem = AnalyticProblem(modified_residual, design, label.output, label.values, inputs=inputs)
        return compute_rms(problem.compute_error(label.values)) / problem.std

    correct_error, *wrong_errors = map(compute_relative_error, [{}, *wrong_parameters])
    assert label.mask.all() and correct_error < 0.05 and np.min(wrong_errors) > 3 * correct_error
