import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from formrisk.training.platt_scaling import ReliabilityHistogram, apply_calibration


def fit_calibration(cases):
    histogram = ReliabilityHistogram()
    for risk, truth in cases:
        histogram.add_case(risk, truth)
    return histogram.fit_calibration()


def test_matches_logistic_regression_on_log_odds_with_many_runs():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(-3, 2, (400, 50))
    truth = rng.random(log_odds.shape) < expit(0.6 * log_odds - 0.5)
    reference = LogisticRegression(C=1e9).fit(log_odds.reshape(-1, 1), truth.ravel())
    actual = fit_calibration(zip(expit(log_odds), truth, strict=True))
    np.testing.assert_allclose(actual, [reference.coef_[0, 0], reference.intercept_[0]], atol=0.02)


def test_cases_have_equal_weight_regardless_of_node_count():
    rng = np.random.default_rng(0)
    cases = [(rng.random(50), rng.random(50) < defect_rate) for defect_rate in (0.1, 0.3, 0.8)]
    larger = [tuple(np.tile(array, 30) for array in cases[0]), *cases[1:]]
    np.testing.assert_allclose(fit_calibration(larger), fit_calibration(cases), atol=1e-5)


def test_calibration_preserves_the_ranking_of_an_anticorrelated_model():
    risk = np.linspace(0, 1, 101)
    actual = apply_calibration(risk, fit_calibration([(risk, risk < 0.3)] * 5))
    assert (np.diff(actual) > 0).all() and 0 < actual.min() < actual.max() < 0.6
