"""The search over many heater zones, on analytic risks."""

import numpy as np
import pytest

from formrisk.inference.optimization.bayesian_search import minimize_objective
from formrisk.inference.optimization.pattern_search import run_pattern_search
from formrisk.inference.optimization.search_history import SearchHistory
from formrisk.inference.optimization.search_space import SearchSpace

ZONE_NAMES = tuple(f"zone {index}" for index in range(20))
MEDIAN = np.array([*np.linspace(300, 338, 20), 70.0])
START = MEDIAN + 60 * (np.arange(21) == 3) - 50 * (np.arange(21) == 11)
IS_ZONE = np.arange(21) < 20
SPACE = SearchSpace(
    (*ZONE_NAMES, "vacuum"),
    START,
    MEDIAN - np.where(IS_ZONE, 70, 8),
    MEDIAN + np.where(IS_ZONE, 70, 8),
    np.ones(21),
    np.where(IS_ZONE, 20.0, 4),
    MEDIAN,
    (),
    frozenset(ZONE_NAMES),
)


def compute_risk(points):
    """The minimum has the median's pattern, 12 K hotter, and the highest vacuum."""
    offsets = (points - MEDIAN)[:, IS_ZONE]
    mean_term, vacuum_term = ((offsets.mean(axis=1) - 12) / 12) ** 2, (78 - points[:, -1]) / 16
    return np.log(0.1 + offsets.var(axis=1) / 20 + mean_term + vacuum_term)


def compute_penalty(points):
    return 0.01 * (points != START).sum(axis=1)


def test_search_finds_the_common_offset_that_beats_the_median():
    history = minimize_objective(SPACE, compute_risk, compute_penalty, 44, seed=0)
    assert np.array_equal(history.points[:2], [START, MEDIAN])
    assert history.points[history.best_index] - MEDIAN == pytest.approx([12] * 20 + [8], abs=2)
    assert history.risk[history.best_index] == pytest.approx(np.log(0.1))


@pytest.mark.parametrize("budget", [2, 3, 9, 14])
def test_pattern_search_stays_within_its_budget(budget):
    history = run_pattern_search(SPACE, compute_risk, compute_penalty, budget)
    assert 2 <= len(np.unique(history.points, axis=0)) == len(history.points) <= budget


def test_trial_that_does_not_beat_the_median_loses_despite_fewer_changes():
    risk, penalty = np.array([0, -2, -1.99, -2.1]), np.array([0, 0.34, 0.05, 0.36])
    assert SearchHistory(np.zeros((4, 1)), risk, penalty).best_index == 2
    assert SearchHistory(np.zeros((4, 1)), risk, penalty, median_index=1).best_index == 3


def test_common_offset_is_neither_an_untested_change_nor_atypical():
    points = np.array([START, MEDIAN, START + 10 * IS_ZONE, MEDIAN + 10 * IS_ZONE, (START + MEDIAN) / 2])
    assert SPACE.compute_untested_changes(points).sum(axis=1) == pytest.approx([0, 0, 0, 0, 55 / 20])
    assert SPACE.compute_zone_atypicality(points) == pytest.approx([5.3, 0, 5.3, 0, 2.55])
