"""The ranking on a flat plate that blisters under its hottest zones, and bridges under its coldest."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.metrics import average_precision_score

from formrisk.core.forming_response import BRIDGING, MECHANISMS, OVERHEATING
from formrisk.core.labels import Label, Marks, Output
from formrisk.core.zone_heating import ZoneHeating
from formrisk.intake.process.heater_layout import HeaterLayout
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.calibration.observations import TrainingRun
from formrisk.models.calibration.parameters import count_parameters
from formrisk.models.layout_ranking.evidence import compute_run_weights
from formrisk.models.layout_ranking.free_numbering import sample_numberings
from formrisk.models.layout_ranking.layout_posterior import apply_layouts
from formrisk.models.layout_ranking.ranking import calibrate_with_layouts
from formrisk.simulation.margins import to_quantity
from formrisk.simulation.radiation import view_factors
from tests.models.calibration import analytic_plant as plant

GRID = {"rows": 2, "columns": 4, "order": "columns", "start": "bottom_right", "serpentine": True}
STRIPS = {"rows": 2, "columns": 3, "order": "rows", "start": "top_right", "serpentine": False}
STRIPS |= {"strips_before": ["right"], "strips_after": ["left"]}
BASE_MARGINS = np.array([-20, -0.5, 0, -20])
SENSITIVITIES = np.array([0, -30, 120, 0])


def build_footprints(keys, size_mm=(220, 110)):
    xy = plant.get_grid().xyz[:, :2]
    centre_mm = ((xy.min(axis=0) + xy.max(axis=0)) / 2).tolist()
    return HeaterLayout(**keys, size_mm=size_mm, centre_mm=centre_mm).build_footprints()


def build_response(seed, zone_count):
    response, xy = plant.build_response(0), plant.get_grid().xyz[:, :2]
    zone_anomalies = np.random.default_rng(seed).normal(0, 0.06, zone_count)
    heating = ZoneHeating(
        zone_anomalies - zone_anomalies.mean(),
        np.array([xy.min(axis=0), xy.max(axis=0)]),
        xy.astype(np.float32),
        np.outer(SENSITIVITIES, np.ones(len(xy))).astype(np.float32),
    )
    margins = (0 * response.margins + BASE_MARGINS[:, None]).astype(np.float16)
    return replace(response, margins=margins, zone_heating=heating, limits=np.array([0.75, 1, 160, 0.15]))


def compute_true_anomalies(response, footprints_mm):
    """Use the exact view factors, which the ranking approximates."""
    xyz = plant.get_grid().xyz * [1, 1, 0]
    factors = view_factors(xyz, np.tile([0.0, 0, 1], (len(xyz), 1)), footprints_mm, 30)
    return factors @ response.zone_heating.zone_anomalies / factors.sum(axis=1)


def build_run(seed, footprints_mm, mark_count=6, has_scan=False):
    response, rng = build_response(seed, len(footprints_mm)), np.random.default_rng(seed + 100)
    anomalies = compute_true_anomalies(response, footprints_mm)
    nodes = rng.choice(np.flatnonzero(anomalies > np.quantile(anomalies, 0.9)), mark_count)
    gap_mm = np.maximum(to_quantity(np, BRIDGING, BASE_MARGINS[BRIDGING] - 30 * anomalies, 1), 0)
    label = Label(
        Output("binary"),
        np.zeros(len(anomalies), np.float32),
        np.ones(len(anomalies), bool),
        Marks(nodes, ("blister",) * mark_count, 5.0),
        gap_mm + rng.normal(0.3, 0.1, len(gap_mm)) if has_scan else None,
    )
    return TrainingRun(response, label, {"defect": label})


def calibrate(runs):
    """Rank with a calibration at the prior's centre. Return it, and the runs of each calibration."""
    calls = []

    def get_prior_calibration(calibrated_runs, _):
        calls.append(calibrated_runs)
        samples = np.zeros((1, count_parameters(1, 1)), np.float32)
        return Calibration(samples, (runs[0].response.setup_id,), ("blister",), 5.0, np.zeros((4, 2)), 0.75)

    return calibrate_with_layouts(runs, get_prior_calibration, np.random.default_rng(0)), calls


def assert_best_layout(calibration, keys):
    best = calibration.layouts[0].summary["layouts"][0]
    assert keys.items() <= best["layout"].items()
    assert best["probability"] > 0.9


def compute_held_out_ap(calibration, footprints_mm):
    scores = []
    for seed in range(50, 55):
        response = build_response(seed, len(footprints_mm))
        anomalies = compute_true_anomalies(response, footprints_mm)
        risk = calibration.predict_fields(response).by_mechanism[OVERHEATING]
        scores.append(average_precision_score(anomalies > np.quantile(anomalies, 0.9), risk))
    return np.mean(scores)


@pytest.mark.parametrize(("keys", "size_mm"), [(GRID, (220, 110)), (STRIPS, (135, 110))])
def test_marks_identify_the_layout_and_locate_held_out_defects(keys, size_mm):
    footprints_mm = build_footprints(keys, size_mm)
    calibration, calls = calibrate([build_run(seed, footprints_mm) for seed in range(10)])
    assert_best_layout(calibration, keys)
    assert [runs[0].response.zone_heating is None for runs in calls] == [False, True]
    restored = Calibration.from_arrays(calibration.to_arrays())
    assert restored.layouts[0].summary == calibration.layouts[0].summary
    assert compute_held_out_ap(restored, footprints_mm) > 0.8
    assert compute_held_out_ap(replace(restored, layouts=()), footprints_mm) < 0.2


def test_scans_alone_identify_the_layout():
    calibration, _ = calibrate([build_run(seed, build_footprints(GRID), 0, True) for seed in range(3)])
    assert_best_layout(calibration, GRID)


def test_an_irregular_numbering_favours_no_candidate():
    footprints_mm = build_footprints(GRID)[[2, 7, 0, 5, 3, 1, 6, 4]]
    calibration, _ = calibrate([build_run(seed, footprints_mm, has_scan=True) for seed in range(6)])
    summary = calibration.layouts[0].summary
    assert summary["layouts"][0]["probability"] < 0.05
    assert summary["unlisted_probability"] > 0.5


@pytest.mark.parametrize("cause", ["no evidence", "equal zones", "random marks", "unrelated zones"])
def test_uninformative_runs_leave_the_sheet_uniform(cause):
    runs = [build_run(seed, build_footprints(GRID), 0 if cause == "no evidence" else 6) for seed in range(6)]
    for index, run in enumerate(runs):
        if cause == "equal zones":
            heating = replace(run.response.zone_heating, zone_anomalies=np.zeros(8))
            runs[index] = replace(run, response=replace(run.response, zone_heating=heating))
        elif cause == "random marks":
            nodes = np.random.default_rng(index).integers(len(run.response.grid), size=6)
            runs[index] = replace(run, defects=replace(run.defects, marks=replace(run.marks, nodes=nodes)))
        elif cause == "unrelated zones":
            runs[index] = replace(run, response=build_response(index + 20, 8))
    calibration, calls = calibrate(runs)
    (posterior,) = calibration.layouts
    assert (posterior.is_used, len(calls)) == (False, 1)
    assert posterior.summary["layouts"][0]["probability"] < 0.2
    assert apply_layouts(calibration.layouts, runs[0].response) is runs[0].response
    assert not Calibration.from_arrays(calibration.to_arrays()).layouts[0].is_used


def test_each_zone_count_is_a_separate_bank_and_other_runs_are_unchanged():
    bands_mm = build_footprints({"rows": 1, "columns": 3})
    runs = [build_run(seed, build_footprints(GRID), has_scan=True) for seed in range(3)]
    runs += [build_run(3, bands_mm, 0), replace(runs[0], response=plant.build_response(0))]
    calibration, calls = calibrate(runs)
    assert [(entry.zone_count, entry.is_used) for entry in calibration.layouts] == [(3, False), (8, True)]
    is_unchanged = [shifted.response is run.response for shifted, run in zip(calls[1], runs, strict=True)]
    assert is_unchanged == [False, False, False, True, True]

    point_response = replace(runs[0].response, margins=runs[0].response.margins[:1])
    shifted = apply_layouts(calibration.layouts, point_response)
    assert shifted.margins.shape == (1, 2, len(MECHANISMS), len(shifted.grid))
    np.testing.assert_array_equal(shifted.margins[0], calls[1][0].response.margins[0])


def test_runs_with_one_zone_pattern_count_as_one():
    heating = build_response(0, 4).zone_heating
    patterns = np.array([[1, -1, 0, 0], [2, -2, 0, 0], [0, 0, 1, -1], [0, 0, 0, 0]], float)
    weights = compute_run_weights([replace(heating, zone_anomalies=pattern) for pattern in patterns])
    assert weights == pytest.approx([0.5, 0.5, 1, 1])


def test_the_sampled_mean_over_numberings_matches_enumeration():
    scores = np.random.default_rng(0).normal(0, 2, (6, 6))

    def compute_log_likelihoods(orders):
        return scores[np.arange(6), orders].sum(axis=1)

    expected = logsumexp(compute_log_likelihoods(np.array(list(permutations(range(6)))))) - np.log(720)
    log_evidence, orders = sample_numberings(compute_log_likelihoods, 6, np.random.default_rng(1))
    assert log_evidence == pytest.approx(expected, abs=0.7)
    assert (np.sort(orders) == np.arange(6)).all()
