import json
from dataclasses import replace

import numpy as np
import pytest

from formrisk.bundle.output_directory import open_output_directory
from formrisk.inference.explanation.prediction_explainer import PredictionExplainer, add_explanations
from formrisk.inference.explanation.remedy_search import MAX_CANDIDATES, MAX_REFINEMENTS
from formrisk.inference.export.prediction_export import write_predictions
from formrisk.inference.prediction_options import PredictionOptions
from formrisk.inference.predictor import BundlePredictor
from formrisk.inference.recipe_evaluation import RecipeEvaluator, RecipeVariant
from tests.inference.output_files import read_rows
from tests.support.calibrated_plant import EXPERIMENT, RECIPES
from tests.support.messages import assert_message, expect_error


@pytest.fixture(scope="module")
def predict_cases(calibrated_plant, calibrated_bundle, calibrated_runner):
    """Return a function that gives the arguments of `add_explanations` for the recipes of some cases."""

    def predict(*cases, experiment=EXPERIMENT):
        options = PredictionOptions(experiment=experiment, fold=cases[0][0])
        predictor = BundlePredictor(calibrated_bundle, options, calibrated_runner)
        scenarios = predictor.build_scenarios(
            [calibrated_plant.get_cad_path(cases[0])], list(map(calibrated_plant.get_process_path, cases))
        )
        return predictor, scenarios, predictor.predict(scenarios)

    return predict


@pytest.fixture(scope="module")
def thin_run(predict_cases):
    return predict_cases("a0")


@pytest.fixture(scope="module")
def prediction(thin_run):
    return add_explanations(*thin_run)[0]


def test_thin_sheet_is_explained_by_thinning_in_its_fillet(prediction):
    hotspot = prediction.explanation.hotspots[0]
    assert [entry.rank for entry in prediction.explanation.hotspots] == [
        entry.rank for entry in prediction.hotspots
    ]
    assert hotspot.cause == "thinning"
    state = hotspot.mechanism
    assert 0.1 < state.value < state.limit_high < RECIPES["a0"]["gauge"] / 2
    assert state.limit_low < state.limit < state.limit_high
    assert hotspot.shape.concave_radius_mm == pytest.approx(8, abs=0.2)


def test_first_zone_is_the_one_over_the_hotspot(prediction):
    for hotspot, explanation in zip(prediction.hotspots, prediction.explanation.hotspots, strict=True):
        if abs(hotspot.x_mm - 100) > 30:
            zone = explanation.zones[0]
            assert zone.channel == ("zone 1" if hotspot.x_mm < 100 else "zone 2")
            assert (zone.setting, zone.unit) == (RECIPES["a0"][zone.channel], "°C")
            assert 0.5 < zone.view_fraction <= 1


def test_remedies_are_ranked_by_the_whole_part_within_the_budget(prediction):
    search = prediction.explanation.search
    assert 0 < search.trial_count + search.failure_count <= MAX_CANDIDATES + MAX_REFINEMENTS
    areas_mm2 = [remedy.part_area_after_mm2 for remedy in prediction.remedies]
    assert areas_mm2 == sorted(areas_mm2)
    assert areas_mm2[-1] < prediction.remedies[0].part_area_before_mm2
    assert [remedy.rank for remedy in prediction.remedies] == list(range(1, len(areas_mm2) + 1))


def test_thicker_sheet_relieves_thinning_and_reproduces_from_its_stated_values(thin_run, prediction):
    predictor, scenarios, _ = thin_run
    remedy = next(remedy for remedy in prediction.remedies if remedy.kind == "sheet_thickness")
    assert remedy.effects[0].value_after == pytest.approx(1.1 * remedy.effects[0].value_before, rel=0.04)
    assert all(change.before == RECIPES["a0"][change.channel] for change in remedy.changes)
    variant = RecipeVariant(
        {change.channel: change.after for change in remedy.changes},
    )
    before, after = RecipeEvaluator(predictor, scenarios.study, prediction.name).evaluate_variants(
        [RecipeVariant(), variant], keep_fields=True, keep_simulation=True
    )
    areas_mm2 = [prediction.grid.area @ outcome.values["defect"] for outcome in (before, after)]
    assert [remedy.part_area_before_mm2, remedy.part_area_after_mm2] == pytest.approx(areas_mm2, rel=1e-4)
    assert remedy.effects[0].value_after == after.result.thickness_mm[prediction.explanation.hotspots[0].node]


def test_constant_condition_of_a_variant_reaches_the_simulation(thin_run, prediction):
    predictor, scenarios, _ = thin_run
    by_channel, by_constant = RecipeEvaluator(predictor, scenarios.study, prediction.name).evaluate_variants(
        [RecipeVariant({"gauge": 1.3}), RecipeVariant(conditions={"sheet_thickness": "1.3 mm"})],
        keep_simulation=True,
    )
    np.testing.assert_array_equal(by_channel.result.thickness_mm, by_constant.result.thickness_mm)


def test_files_hold_the_explanation_and_the_remedies(prediction, calibrated_bundle, tmp_path):
    with open_output_directory(tmp_path / "out", calibrated_bundle.directory, False) as writer:
        write_predictions(writer, [prediction])
    row, hotspot = read_rows(tmp_path / "out/hotspots.csv")[0], prediction.explanation.hotspots[0]
    assert (row["cause"], row["unit"]) == ("thinning", "mm")
    assert [float(row[name]) for name in ("value", "limit", "depth_mm")] == pytest.approx(
        [hotspot.mechanism.value, hotspot.mechanism.limit, hotspot.shape.depth_mm]
    )
    row, remedy = read_rows(tmp_path / "out/remedies.csv")[0], prediction.remedies[0]
    assert float(row["part_area_after_mm2"]) == remedy.part_area_after_mm2
    assert [change["after"] for change in json.loads(row["changes"])] == [
        change.after for change in remedy.changes
    ]
    assert "First remedy" in (tmp_path / "out/prediction.html").read_text(encoding="utf-8")


def test_one_hotspot_can_be_searched_and_an_unknown_rank_is_an_error(thin_run, prediction):
    explainer, rank = PredictionExplainer(*thin_run), len(prediction.hotspots)
    search = explainer.find_remedies(prediction.name, [rank])
    assert search.hotspots == (rank,)
    assert all([effect.hotspot for effect in remedy.effects] == [rank] for remedy in search.remedies)
    for unknown_rank in 0, rank + 1:
        with expect_error("explain.unknown_hotspot", rank=unknown_rank):
            explainer.find_remedies(prediction.name, [unknown_rank])


def test_remedies_can_be_turned_off_and_are_off_for_a_batch(thin_run, prediction):
    predictor, scenarios, predictions = thin_run
    for explained, code in (
        (add_explanations(*thin_run, remedies=False), "explain.remedies_off"),
        (add_explanations(predictor, scenarios, predictions * 3), "explain.batch"),
    ):
        assert not explained[0].remedies
        assert explained[0].explanation.hotspots == prediction.explanation.hotspots
        assert_message(explained[0].explanation.search.skip_reason, code)


def test_hotspot_option_conflicts_with_no_remedies(calibrated_bundle):
    with expect_error("explain.hotspot_without_remedies"):
        calibrated_bundle.predict("part.step", hotspots=[1], remedies=False)


def test_model_without_a_calibration_gets_only_the_shape(predict_cases, prediction):
    predictor, scenarios, (constant,) = predict_cases("a0", experiment="constant")
    (explained,) = add_explanations(predictor, scenarios, [replace(constant, hotspots=prediction.hotspots)])
    assert explained.values is constant.values
    hotspot = explained.explanation.hotspots[0]
    assert (hotspot.cause, hotspot.mechanisms, hotspot.zones) == ("", (), ())
    assert hotspot.shape == prediction.explanation.hotspots[0].shape
    assert_message(explained.explanation.search.skip_reason, "explain.not_calibrated")
