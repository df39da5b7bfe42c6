"""Box-constrained Bayesian optimisation, for a few dozen channels and a few hundred evaluations.

A Gaussian process models the risk, on the scale that the caller defines. The penalty is known exactly, so it
is not modelled: it is added to the lower confidence bound. Each candidate mutates a few channels of a good
point, because in about thirty dimensions a uniform sample from the box is far from all evaluated points.
"""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel

from formrisk.core.arrays import Floats
from formrisk.inference.optimization.pattern_search import build_coordinate_path, run_pattern_search
from formrisk.inference.optimization.search_history import BatchFunction, SearchHistory
from formrisk.inference.optimization.search_space import SearchSpace

_TARGET_BATCH_COUNT = 30  # approximate, after the initial batch; each batch is one call to the worker
_MAX_SURROGATE_POINTS = 250  # only the best points are used, because fitting a Gaussian process is O(n^3)
_REFIT_INTERVAL = 5  # batches
_PRUNING_FRACTION = 0.1  # of the budget; these final trials revert the least useful changes
_CANDIDATE_COUNT = 150
_GENERATION_COUNT = 6
_ZONE_OFFSET_PROBABILITY, _ZONE_OFFSET_STD = 0.2, 0.1  # the latter in standard deviations of a typical zone


def minimize_objective(
    space: SearchSpace, compute_risk: BatchFunction, compute_penalty: BatchFunction, budget: int, seed: int
) -> SearchHistory:
    """Minimise a risk plus a penalty, in at most `budget` evaluations of the risk."""
    rng = np.random.default_rng(seed)
    is_free = space.low < space.high
    history = run_pattern_search(space, compute_risk, compute_penalty, max(budget // 2, 2))
    # The surrogate model needs trials in which each channel varies.
    initial_count = max(min(budget // 4, 2 * int(is_free.sum()) + 2) - len(history.points), 0)
    crossovers = np.where(
        rng.random((initial_count, len(is_free))) < 0.5, space.start, history.points[history.best_index]
    )
    history = history.evaluate_points(
        history.filter_untried(_mutate_points(space, crossovers, rng)), compute_risk, compute_penalty
    )

    kernel = ConstantKernel(1, (1e-2, 1e3)) * Matern(np.full(is_free.sum(), 2.0), (0.1, 50), nu=2.5)
    kernel += WhiteKernel(1e-3, (1e-6, 0.3))
    for batch in range(budget):
        if (remaining_budget := budget - len(history.points)) <= 0:
            break
        model = _SurrogateModel(space, history, kernel, refit=batch % _REFIT_INTERVAL == 0)
        kernel = model.kernel
        batch_size = min(max(budget // _TARGET_BATCH_COUNT, 2), remaining_budget)
        # The first point of each batch exploits the model (kappa = 0), and later points explore increasingly.
        kappas = np.linspace(0, 2 * remaining_budget / budget, batch_size)
        is_pruning = remaining_budget <= budget * _PRUNING_FRACTION
        points = (
            _propose_pruned_points(space, history, model, compute_penalty)[:batch_size]
            if is_pruning
            else history.points[:0]
        )
        if not len(points):
            points = _propose_batch(space, history, model, compute_penalty, kappas, rng)
        if not len(points):
            break
        history = history.evaluate_points(points, compute_risk, compute_penalty)
    return history


class _SurrogateModel:
    """A Gaussian process regression of the risk on the free channels, scaled to the unit cube."""

    def __init__(self, space: SearchSpace, history: SearchHistory, kernel: Kernel, refit: bool) -> None:
        self._space, self._history = space, history
        best_indices = np.argsort(history.objective, kind="stable")[:_MAX_SURROGATE_POINTS]
        self._regressor = GaussianProcessRegressor(
            kernel, optimizer=_optimize_hyperparameters if refit else None, normalize_y=True
        )
        with warnings.catch_warnings():
            # The length scale of an irrelevant channel is expected to reach its upper bound.
            warnings.simplefilter("ignore", ConvergenceWarning)
            self._regressor.fit(self._scale_points(history.points[best_indices]), history.risk[best_indices])
        self.kernel = self._regressor.kernel_

    def compute_lower_confidence_bound(self, points: Floats, kappa: float) -> Floats:
        """Return the predicted risk minus `kappa` standard deviations, with its shortfall penalty."""
        mean, std = self._regressor.predict(self._scale_points(points), return_std=True)
        return self._history.add_shortfall_penalty(mean - kappa * std)

    def _scale_points(self, points: Floats) -> Floats:
        space = self._space
        is_free = space.low < space.high
        return (points - space.low)[:, is_free] / (space.high - space.low)[is_free]


def _optimize_hyperparameters(objective: Callable, start: Floats, bounds: Floats) -> tuple[Floats, float]:
    result = minimize(objective, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxiter": 15})
    return result.x, result.fun


def _propose_batch(
    space: SearchSpace,
    history: SearchHistory,
    model: _SurrogateModel,
    compute_penalty: BatchFunction,
    kappas: Floats,
    rng: np.random.Generator,
) -> Floats:
    best_points = history.points[np.argsort(history.objective, kind="stable")[:3]]
    batch_points: list[Floats] = []
    for kappa in kappas:
        population = best_points
        for _ in range(_GENERATION_COUNT):
            parents = population[rng.integers(min(len(population), 5), size=_CANDIDATE_COUNT)]
            population = np.vstack([population[:5], _mutate_points(space, parents, rng)])
            scores = model.compute_lower_confidence_bound(population, kappa) + compute_penalty(population)
            population = population[np.argsort(scores, kind="stable")]
        batch_points += list(history.filter_untried(population, batch_points)[:1])
    return np.array(batch_points)


def _propose_pruned_points(
    space: SearchSpace, history: SearchHistory, model: _SurrogateModel, compute_penalty: BatchFunction
) -> Floats:
    """Return untried copies of the best point with changes reverted, by ascending predicted objective."""
    best = history.points[history.best_index]
    single_reverts = np.where(np.eye(len(best), dtype=bool), space.start, best)
    path = build_coordinate_path(
        best,
        space.start,
        model.compute_lower_confidence_bound(single_reverts, 0) + compute_penalty(single_reverts),
        len(best),
    )
    points = history.filter_untried(np.vstack([path, single_reverts]))
    if not len(points):
        return points
    scores = model.compute_lower_confidence_bound(points, 0) + compute_penalty(points)
    return points[np.argsort(scores, kind="stable")]


def _mutate_points(space: SearchSpace, parents: Floats, rng: np.random.Generator) -> Floats:
    """Return `parents` with about three channels each perturbed, reset to the start or set to the median.

    Some also get a common offset of their zones.
    """
    is_free = space.low < space.high
    noise = rng.normal(size=parents.shape)
    relative_std = rng.choice([0.05, 0.25], (len(parents), 1))
    perturbed = parents + noise * (space.high - space.low) * relative_std
    mutations = np.choose(
        rng.choice(3, parents.shape, p=[0.6, 0.25, 0.15]), [perturbed, space.start, space.training_median]
    )
    points = np.where(rng.random(parents.shape) < min(3 / is_free.sum(), 0.7), mutations, parents)
    if not space.has_zone_offset:
        return space.project_points(points)
    is_shifted = rng.random(len(parents)) < _ZONE_OFFSET_PROBABILITY
    return space.shift_zones(
        points, is_shifted * rng.normal(0, _ZONE_OFFSET_STD * space.zone_scale, len(parents))
    )
