"""Implements `formrisk optimize`: an advisory search for process conditions with lower predicted risk."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.output_directory import open_output_directory
from formrisk.core.arrays import Floats
from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.execution.runner import JobRunner, ProgressCallback
from formrisk.inference.inputs.plan_restoration import read_inference_metadata
from formrisk.inference.optimization.bayesian_search import minimize_objective
from formrisk.inference.optimization.optimization_problem import (
    MIN_RELATIVE_GAIN,
    OptimizationProblem,
)
from formrisk.inference.optimization.recipe_proposal import RecipeProposal, write_proposal
from formrisk.inference.optimization.search_history import SearchHistory
from formrisk.inference.prediction_options import PathArgument, PredictionOptions
from formrisk.inference.predictor import BundlePredictor
from formrisk.inference.recipe_evaluation import EVALUATION_STAGE
from formrisk.pipeline.stages.simulation_jobs import SIMULATION_STAGE

MAX_BUDGET = 5000
_FAILED_TRIAL_RISK = 1.0  # on the scale of the objective, where the starting recipe has 0


@dataclass(frozen=True)
class SearchOptions:
    budget: int  # the maximum number of recipes to evaluate
    seed: int
    caution: float  # multiplies the penalties for changes and for novelty
    goal: str | None  # for a continuous target

    def __post_init__(self) -> None:
        if not 2 <= self.budget <= MAX_BUDGET:
            raise InputError(Message("optimize.invalid_budget", budget=self.budget, limit=MAX_BUDGET))
        if not 0 <= self.caution < inf:
            raise InputError(Message("optimize.invalid_caution", caution=self.caution))
        if self.seed < 0:
            raise InputError(Message("optimize.invalid_seed", seed=self.seed))


def optimize_recipe(
    bundle: Bundle,
    cad: PathArgument,
    sheet: PathArgument,
    bounds: PathArgument,
    out: PathArgument | None,
    search: SearchOptions,
    option_values: Mapping[str, Any],
    progress: ProgressCallback | None = None,
    overwrite: bool = False,
) -> RecipeProposal:
    options = PredictionOptions(**option_values)
    report_progress = progress or (lambda stage, done_count, total_count: None)

    def report_non_trial_progress(stage: str, done_count: int, total_count: int) -> None:
        if stage not in (EVALUATION_STAGE, SIMULATION_STAGE):
            report_progress(stage, done_count, total_count)

    # The batches are sequential, so only the simulations of a batch can use a second worker.
    has_forming = any(spec.forming for spec in read_inference_metadata(bundle).datasets.values())
    with JobRunner(None if has_forming else 1, report_non_trial_progress) as runner, ExitStack() as stack:
        writer = (
            None
            if out is None
            else stack.enter_context(open_output_directory(Path(out), bundle.directory, overwrite))
        )
        predictor = BundlePredictor(bundle, options, runner)
        proposal = build_proposal(
            predictor,
            OptimizationProblem(predictor, cad, sheet, bounds, search.goal, search.caution),
            search,
            report_progress,
        )
        if writer:
            write_proposal(writer, proposal)
    return proposal


def build_proposal(
    predictor: BundlePredictor,
    problem: OptimizationProblem,
    search: SearchOptions,
    progress: ProgressCallback,
) -> RecipeProposal:
    costs: list[float] = []

    def compute_risk(points: Floats) -> Floats:
        batch_costs = problem.compute_costs(points)
        costs.extend(batch_costs.tolist())
        progress(EVALUATION_STAGE, len(costs), search.budget)
        return np.where(np.isnan(batch_costs), _FAILED_TRIAL_RISK, problem.normalize_costs(batch_costs))

    progress(EVALUATION_STAGE, 0, search.budget)
    history = minimize_objective(
        problem.space, compute_risk, problem.compute_penalty, search.budget, search.seed
    )
    best_index, no_gain_reason = _select_proposed_trial(problem, history, np.array(costs))
    after, recipe = replace(problem.before, name="after"), problem.inputs.process
    if not no_gain_reason:
        scenario = problem.build_scenario("after", history.points[best_index])
        (prediction,) = predictor.predict(scenario)
        if problem.confirms_gain(prediction):
            after, recipe = prediction, scenario.study.entries["after"].case.inputs.process
        else:
            no_gain_reason = Message("optimize.gain_not_confirmed")
    is_risk = after.output.kind == "binary"
    if is_risk:
        cost_column, cost_factor = "expected_area_percent", 100
    else:
        cost_column, cost_factor = "worst_value", -1 if search.goal == "higher" else 1
    rows = [
        {
            "trial": index + 1,
            cost_column: None if np.isnan(costs[index]) else cost_factor * costs[index],
            "objective": float(history.objective[index]),
        }
        | {"proposed": index == best_index and not no_gain_reason}
        | dict(zip(problem.space.names, point.tolist(), strict=True))
        for index, point in enumerate(history.points)
    ]
    conditions = {
        name: reading
        for name, reading in recipe.items()
        if reading.value is not None or name in predictor.used_channels
    }
    no_gain = no_gain_reason and Message("optimize.no_gain", trial_count=len(rows), reason=no_gain_reason)
    notes = problem.space.notes
    if is_risk and not no_gain_reason:
        notes += tuple(_compare_with_median(history, costs, best_index))
    if failed_count := int(np.isnan(costs).sum()):
        notes += (Message("simulation_channels.failed_trials", count=failed_count),)
    return RecipeProposal(
        problem.inputs.process,
        conditions,
        problem.bounds,
        problem.before,
        after,
        rows,
        notes,
        no_gain,
    )


def _select_proposed_trial(
    problem: OptimizationProblem, history: SearchHistory, costs: Floats
) -> tuple[int, Message | None]:
    """Return the index of the best trial, and the reason if it is no gain over the sheet's recipe.

    The first trial differs from the sheet's recipe if that is not in the search space, so it can be worse.
    """
    is_improvement = problem.is_improvement(costs)
    if not is_improvement.any():
        return 0, Message("optimize.no_lower_cost", fraction=MIN_RELATIVE_GAIN)
    # The shortfall penalty is not counted here, so that it cannot justify a change.
    is_justified = history.risk + history.penalty < history.risk[0] + history.penalty[0]
    is_start_allowed = np.array_equal(problem.space.start, problem.space.sheet_values)
    is_eligible = is_improvement & (is_justified | (not is_start_allowed))
    if not is_eligible.any():
        return 0, Message("optimize.gain_below_penalty")
    index = int(np.where(is_eligible, history.objective, np.inf).argmin())
    gains = problem.compute_gains_by_fit(history.points[index])
    if is_within_noise(gains):
        return index, Message(
            "optimize.gain_within_noise", better_count=(gains > 0).sum(), fit_count=len(gains)
        )
    return index, None


def _compare_with_median(history: SearchHistory, costs: Sequence[float], index: int) -> Iterator[Message]:
    """Yield the risk of trial `index` relative to the median recipe, unless that is the start or failed."""
    if (median_index := history.median_index) is not None and costs[median_index] > 0:
        yield Message(
            "optimize.median_comparison", ratio=costs[index] / costs[median_index], trial=median_index + 1
        )


def is_within_noise(gains: Floats) -> bool:
    """Return whether the fits disagree on the sign of `gains`, and the mean is within two standard errors."""
    if len(gains) < 2 or (gains > 0).all():
        return False
    return bool(gains.mean() <= 2 * gains.std(ddof=1) / np.sqrt(len(gains)))
