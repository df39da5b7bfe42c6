from dataclasses import replace

import numpy as np
import pytest

from formrisk.inference.prediction_cost import PredictionCost
from formrisk.inference.prediction_options import PredictionOptions
from formrisk.inference.predictor import BundlePredictor
from formrisk.inference.recipe_evaluation import RecipeEvaluator, RecipeVariant
from tests.support.calibrated_plant import EXPERIMENT
from tests.support.messages import assert_message
from tests.support.tool_edits import RejectedEdit, UnreachableHalfEdit

DEGRADING_VALUES = {"dwell": 200, "zone 1": 650, "zone 2": 650}


@pytest.fixture(scope="module")
def evaluator_and_prediction(calibrated_plant, calibrated_bundle, calibrated_runner):
    options = PredictionOptions(experiment=EXPERIMENT, fold="a")
    predictor = BundlePredictor(calibrated_bundle, options, calibrated_runner)
    scenarios = predictor.build_scenarios(
        [calibrated_plant.get_cad_path("a0")], [calibrated_plant.get_process_path("a0")]
    )
    (prediction,) = predictor.predict(scenarios)
    return RecipeEvaluator(predictor, scenarios.study, prediction.name), prediction


def test_unchanged_recipe_approximates_the_calibrated_prediction(evaluator_and_prediction):
    evaluator, prediction = evaluator_and_prediction
    cost = PredictionCost("defect", prediction.output, prediction.summary_nodes)
    start, thick, cold = evaluator.evaluate_variants(
        [RecipeVariant(), RecipeVariant({"gauge": 1.8, "dwell": 68}), RecipeVariant({"gauge": 2.0})],
        cost,
        keep_fields=True,
        keep_simulation=True,
    )
    assert evaluator.is_calibrated
    assert np.corrcoef(start.values["defect"], prediction["defect"])[0, 1] > 0.9
    assert 100 * start.cost == pytest.approx(prediction.figures["expected_area_percent"], rel=0.35)
    assert start.cost == pytest.approx(cost.compute_cost(start.values, prediction.grid))
    thickness_ratio = np.nanmean(thick.result.thickness_mm) / np.nanmean(start.result.thickness_mm)
    assert thickness_ratio == pytest.approx(1.8 / 1.2, rel=0.05)
    assert cold.cost > 3 * start.cost  # the thicker sheet is too cold to form in the same heating time


def test_failed_variants_do_not_affect_the_others(evaluator_and_prediction):
    evaluator, _ = evaluator_and_prediction
    edited = RecipeVariant(tool_edit=UnreachableHalfEdit())
    degraded, rejected, start, half = evaluator.evaluate_variants(
        [RecipeVariant(DEGRADING_VALUES), replace(edited, tool_edit=RejectedEdit()), RecipeVariant(), edited],
        keep_simulation=True,
    )
    assert_message(degraded.failure, "forming.degraded_sheet")
    assert (rejected.failure, rejected.result) == ("rejected edit", None)
    assert (start.failure, start.cost, start.values) == ("", None, {})
    assert start.response.is_reached[::2].any()
    assert not half.response.is_reached[::2].any()
