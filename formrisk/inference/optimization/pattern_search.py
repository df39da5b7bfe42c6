"""The first trials of a search: the median recipe, then steps along a few directions.

One zone changes the risk too little for a surrogate model to find that all of them should change together.
"""

from dataclasses import replace

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.inference.optimization.search_history import BatchFunction, SearchHistory
from formrisk.inference.optimization.search_space import SearchSpace

_RESET_STEP_COUNT = 6
_ZONE_OFFSETS = np.array([0.3, -0.3, 0.6, -0.6])  # in standard deviations of a typical zone


def run_pattern_search(
    space: SearchSpace, compute_risk: BatchFunction, compute_penalty: BatchFunction, budget: int
) -> SearchHistory:
    """Return at most `budget` trials. The first two are the start and the median recipe, if they differ."""
    history = SearchHistory(np.zeros((0, len(space.names))), np.zeros(0), np.zeros(0))

    def evaluate_untried(points: Floats) -> SearchHistory:
        points = history.filter_untried(points)[: budget - len(history.points)]
        return history.evaluate_points(points, compute_risk, compute_penalty)

    # Typical production recipes mostly work, so the most atypical channels are reset to their median.
    start, median = space.start, space.median
    reset_path = build_coordinate_path(
        start, median, -np.abs(start - median) / space.scale, _RESET_STEP_COUNT
    )
    history = evaluate_untried(np.vstack([start, median, reset_path]))
    history = replace(history, median_index=None if np.array_equal(start, median) else 1)

    if space.has_zone_offset:
        bases = np.array([median, history.points[history.best_index]])
        offsets = _ZONE_OFFSETS * space.zone_scale
        history = evaluate_untried(np.vstack([space.shift_zones(bases, offset) for offset in offsets]))

    # Try each other channel at both limits, then combine the steps that lowered the objective.
    base_index, first_index = history.best_index, len(history.points)
    base = history.points[base_index]
    axes = np.eye(len(base), dtype=bool)[~(space.is_free_zone & space.has_zone_offset)]
    history = evaluate_untried(
        np.array([np.where(axis, limit, base) for axis in axes for limit in (space.high, space.low)])
    )
    gains = history.objective[base_index] - history.objective[first_index:]
    combined = [base]
    for index in np.argsort(-gains, kind="stable")[: (gains > 0).sum()]:
        combined.append(np.where(combined[-1] == base, history.points[first_index + index], combined[-1]))
    return evaluate_untried(np.array(combined[::-1]))


def build_coordinate_path(origin: Floats, goal: Floats, order: Floats, step_count: int) -> Floats:
    """Return `step_count` points from `origin` to `goal`, switching channels in ascending `order`."""
    rank = np.argsort(np.argsort(np.where(origin == goal, np.inf, order), kind="stable"))
    counts = np.linspace(0, (origin != goal).sum(), max(step_count, 1) + 1)[1:]
    return np.where(rank < counts[:, None], goal, origin)
