from dataclasses import replace

import numpy as np
import pytest

from formrisk.inference.optimization.optimization_problem import OptimizationProblem
from formrisk.inference.optimization.recipe_optimization import SearchOptions, build_proposal
from formrisk.inference.prediction_options import PredictionOptions
from formrisk.inference.predictor import BundlePredictor
from tests.support.calibrated_plant import EXPERIMENT, RECIPES
from tests.support.messages import assert_message
from tests.support.plant import write_table


def write_sheet(path, values):
    write_table(path, [{"name": name, "value": value} for name, value in values.items()])
    return path


def test_proposal_agrees_with_predict_and_excludes_failed_simulations(
    calibrated_plant, calibrated_bundle, calibrated_runner, tmp_path
):
    options = PredictionOptions(experiment=EXPERIMENT, fold="a")
    predictor = BundlePredictor(calibrated_bundle, options, calibrated_runner)
    cad = calibrated_plant.get_cad_path("a")
    sheet = write_sheet(tmp_path / "cold.csv", RECIPES["a1"] | {"dwell": 50})
    (tmp_path / "bounds.csv").write_text("channel,min,max\ndwell,45,80\nzone 1,400,420\n")
    problem = OptimizationProblem(predictor, cad, sheet, tmp_path / "bounds.csv", None, 1.0)
    # No training range degrades the sheet, so one limit is moved to a temperature that does.
    is_zone = np.array(problem.space.names) == "zone 1"
    problem.space = replace(problem.space, high=np.where(is_zone, 1400, problem.space.high))
    proposal = build_proposal(predictor, problem, SearchOptions(16, 0, 1.0, None), lambda *_: None)

    failed_rows = [row for row in proposal.history if row["expected_area_percent"] is None]
    assert_message(proposal.notes, "simulation_channels.failed_trials", count=len(failed_rows))
    assert all(row["zone 1"] > 500 and not row["proposed"] for row in failed_rows)
    assert proposal.values["dwell"] > 60
    assert_message(proposal.notes, "optimize.median_comparison", trial=2)

    proposal_sheet = write_sheet(tmp_path / "proposal.csv", proposal.values)
    before, after = (
        predictor.predict(predictor.build_scenarios([cad], [path]))[0] for path in (sheet, proposal_sheet)
    )
    assert proposal.before.figures == before.figures
    assert proposal.after.figures == pytest.approx(after.figures)
    assert after.figures["expected_area_percent"] < before.figures["expected_area_percent"] / 2
