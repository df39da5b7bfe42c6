import math
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from formrisk.core.labels import Label, Output
from formrisk.core.plugin_contracts import Metric
from formrisk.evaluation.metrics.node_metrics import (
    AveragePrecision,
    BinaryCrossEntropy,
    Brier,
    CalibrationError,
    Dice,
    FaceAccuracy,
    HotspotError,
    IntersectionOverUnion,
    MeanAbsoluteError,
    Percentile95Error,
    RecallAtFalsePositiveRate,
    RootMeanSquareError,
)
from formrisk.evaluation.metrics.node_scoring import score_nodes
from formrisk.evaluation.statistics.score_summary import CaseScore, summarize_scores
from tests.evaluation.score_builders import build_chain_grid, build_scored_nodes

bce, ap, iou, mae = BinaryCrossEntropy(), AveragePrecision(), IntersectionOverUnion(), MeanAbsoluteError()


def test_metrics_match_closed_form_values():
    nodes = build_scored_nodes([1, 0, 1, 0], [0.75, 0.5, 0.25, 0.125])
    assert ap.score(nodes) == pytest.approx(1 / 2 * 1 + 1 / 2 * 2 / 3)
    assert iou.score(nodes) == pytest.approx(1 / 3)  # 0.5 itself counts as a defect
    assert bce.score(nodes) == pytest.approx(-math.log(0.75 * 0.5 * 0.25 * 0.875) / 4)
    assert mae.score(nodes) == pytest.approx((0.25 + 0.5 + 0.75 + 0.125) / 4)


def test_average_precision_groups_tied_scores():
    assert ap.score(build_scored_nodes([1, 0, 0, 1], [0.9, 0.9, 0.9, 0.1])) == pytest.approx(
        1 / 2 * 1 / 3 + 1 / 2 * 2 / 4
    )


def test_cross_entropy_clips_probabilities_symmetrically():
    assert bce.score(build_scored_nodes([1, 0], [0, 1])) == pytest.approx(-math.log(1e-7), rel=1e-8)


def test_undefined_scores_are_none_and_false_positive_iou_is_zero():
    assert ap.score(build_scored_nodes([0, 0], [0.2, 0.9])) is None
    assert iou.score(build_scored_nodes([0, 0], [0.2, 0.4])) is None
    assert iou.score(build_scored_nodes([0, 0], [0.2, 0.9])) == 0


@given(st.permutations([1] * 3 + [0] * 17))
def test_average_precision_of_constant_equals_prevalence(truth):
    assert ap.score(build_scored_nodes(truth, [0.3] * 20)) == pytest.approx(3 / 20)


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(1, 15)), max_size=40))
def test_metrics_match_scikit_learn(pairs):
    truth, sixteenths = np.array([(1, 8), *pairs]).T
    risk = sixteenths / 16
    nodes = build_scored_nodes(truth, risk)
    assert ap.score(nodes) == pytest.approx(sklearn.average_precision_score(truth, risk))
    assert bce.score(nodes) == pytest.approx(sklearn.log_loss(truth, risk, labels=[0, 1]))
    assert iou.score(nodes) == pytest.approx(sklearn.jaccard_score(truth, risk >= 0.5))
    assert mae.score(nodes) == pytest.approx(sklearn.mean_absolute_error(truth, risk))
    assert Dice().score(nodes) == pytest.approx(sklearn.f1_score(truth, risk >= 0.5))
    assert Brier().score(nodes) == pytest.approx(sklearn.brier_score_loss(truth, risk))
    assert RootMeanSquareError().score(nodes) == pytest.approx(sklearn.root_mean_squared_error(truth, risk))


@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 9)), max_size=60), st.sampled_from([0, 0.05, 0.3])
)
def test_recall_matches_roc_curve_at_false_positive_rate(pairs, rate):
    truth, tenths = np.array([(1, 5), (0, 4), *pairs]).T
    false_positive_rates, true_positive_rates, _ = sklearn.roc_curve(truth, tenths, drop_intermediate=False)
    recall = RecallAtFalsePositiveRate(rate=rate).score(build_scored_nodes(truth, tenths / 10))
    assert recall == pytest.approx(true_positive_rates[false_positive_rates <= rate].max())


def test_calibration_error_matches_weighted_calibration_curve():
    rng = np.random.default_rng(0)
    risk = rng.random(2000).astype(np.float32)
    truth = rng.random(2000) < risk**2
    observed, predicted = calibration_curve(truth, risk, n_bins=10)
    expected = np.average(np.abs(observed - predicted), weights=np.histogram(risk, 10, (0, 1))[0])
    assert CalibrationError().score(build_scored_nodes(truth, risk)) == pytest.approx(expected)
    assert CalibrationError().score(build_scored_nodes([1, 0, 0, 0, 1], [0.25] * 4 + [1])) == 0


def test_hotspot_error_scores_only_extreme_nodes():
    truth = np.array([20.0] * 95 + [120] * 4 + [-30])
    nodes = build_scored_nodes(truth, np.full(100, 20))
    assert mae.score(nodes) == 4.5
    assert HotspotError().score(nodes) == 90
    assert HotspotError(side="high", share=0.04).score(nodes) == 100
    assert HotspotError(side="low", share=0.01).score(nodes) == 50
    assert HotspotError(share=0.2).score(nodes) == 90  # nodes tied at the median are excluded
    assert Percentile95Error().score(build_scored_nodes(np.zeros(101), -np.arange(101))) == 95


class MaxErrorMetric(Metric):
    kinds: ClassVar = ("continuous",)
    higher_is_better: ClassVar = False

    def score(self, nodes):
        assert nodes.truth.shape == nodes.area.shape
        return np.abs(nodes.prediction - nodes.truth).max()


@pytest.mark.parametrize("components", [(), ("x", "y", "z")])
def test_time_series_is_pooled_or_scored_per_time_step(components):
    output = Output("continuous", times=(0, 1), components=components)
    truth = np.zeros((3, *output.axes), np.float32)
    error = np.zeros_like(truth)
    error[0, 0], error[1, 1], error[2] = 2, 4, 99
    label = Label(output, truth, np.array([True, True, False]))
    scores = [
        score_nodes(metric, label, error, build_chain_grid(3), label.mask)
        for metric in (mae, RootMeanSquareError(), MaxErrorMetric())
    ]
    assert scores == pytest.approx([6 / 4, math.sqrt(20 / 4), 3])


def test_metric_inputs_are_read_only():
    class MutatingMetric(MaxErrorMetric):
        def score(self, nodes):
            nodes.prediction.sort()

    label = Label(Output("continuous"), np.zeros(2), np.ones(2, bool))
    with pytest.raises(ValueError, match="read-only"):
        score_nodes(MutatingMetric(), label, np.array([2.0, 1]), build_chain_grid(2), label.mask)


def test_face_accuracy_weights_faces_equally():
    nodes = build_scored_nodes(
        [0, 0, 0, 1], [[0.9, 0.1], [0.4, 0.6], [0.4, 0.6], [0.8, 0.2]], cad_face=[7, 7, 7, 2]
    )
    assert FaceAccuracy().score(nodes) == 0.5


def test_summary_weights_cases_equally_and_counts_each_once():
    scores = [
        CaseScore("a", 0.2, 0.1),
        CaseScore("a", 0.4, 0.1),
        CaseScore("b", 0.9, 0.3),
        CaseScore("healthy", None, 0.0),
    ]
    scores += [CaseScore("half-failed", 1.0, 0.5), CaseScore("half-failed", None, 0.5, predicted=False)]
    summary = summarize_scores(scores)
    assert (summary.mean, summary.min, summary.max) == pytest.approx((0.6, 0.3, 0.9))
    assert (summary.valid, summary.undefined, summary.unpredicted) == (2, 1, 1)
    assert summary.prevalence == pytest.approx(0.2)


def test_mean_is_none_without_valid_cases():
    assert summarize_scores([CaseScore("a", None)]).mean is None
