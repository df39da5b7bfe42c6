"""Defines the objective for one part: the predicted risk plus penalties for changes and for novelty."""

from dataclasses import replace
from typing import get_args

import numpy as np

from formrisk.core.arrays import Bools, Floats
from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message
from formrisk.inference.diagnostics.process_novelty import EXPECTED_RUN_DISTANCE
from formrisk.inference.fit_ensemble import EnsemblePredictionJob
from formrisk.inference.inputs.part_options import find_file
from formrisk.inference.inputs.scenarios import ScenarioSet
from formrisk.inference.optimization.search_space import build_space
from formrisk.inference.prediction import Prediction
from formrisk.inference.prediction_cost import OptimizationGoal, PredictionCost
from formrisk.inference.prediction_options import PathArgument
from formrisk.inference.predictor import BundlePredictor
from formrisk.inference.recipe_evaluation import RecipeEvaluator, RecipeVariant, replace_process_values
from formrisk.intake.process.channel_bounds import read_bounds
from formrisk.intake.tables.text_decoding import use_encoding
from formrisk.pipeline.stages.case_entries import CaseEntry

# The objective uses the natural logarithm of the risk. On a linear scale, the search would stop at the edge
# of the process window, where the risk first becomes small and the model is least reliable.
RELATIVE_RISK_FLOOR = 0.01  # relative to the starting risk; reductions below this level have little weight
MIN_RELATIVE_GAIN = 0.01  # a smaller improvement is no gain, whatever the penalties are
LOW_STARTING_RISK = 0.005  # as an area fraction; at this starting risk, the penalties are doubled
CHANGED_CHANNEL_PENALTY = 0.01  # each changed channel must reduce the remaining risk by 1%
CHANGE_PENALTY = 0.02  # per standard deviation of `compute_untested_changes`
# It is higher for a zone, because a search over dozens of them finds a pattern that exploits model errors.
ZONE_CHANGE_PENALTY = 0.1
# A model can predict that a hot and a cold zone cancel, so it also costs to keep an atypical zone.
ATYPICAL_ZONE_PENALTY = 0.2
NOVELTY_PENALTY = 2.0  # per standard deviation of distance to the nearest run beyond EXPECTED_RUN_DISTANCE


class OptimizationProblem:
    def __init__(
        self,
        predictor: BundlePredictor,
        cad: PathArgument,
        sheet: PathArgument,
        bounds: PathArgument,
        goal: str | None,
        caution: float,
    ) -> None:
        self._predictor = predictor
        self._caution = caution
        metadata = predictor.metadata
        target = predictor.selection.target
        self._goal = _validate_goal(target, predictor.outputs[target].kind, goal)
        units = {name: channel.unit for name, channel in metadata.process.items()}
        with use_encoding(predictor.encoding):
            self.bounds = read_bounds(find_file(bounds, "--bounds"), units, predictor.dataset_spec.columns)
        if post_process_names := [
            name for name in self.bounds if metadata.process[name].timing == "post_process"
        ]:
            location = self.bounds[post_process_names[0]].source_location
            raise InputError(
                Message("optimize.post_process_channel", location=location, channel=post_process_names[0])
            )
        self._scenarios = predictor.build_scenarios([cad], [sheet])
        if len(self._scenarios.recipes) > 1:
            raise InputError(Message("optimize.multiple_recipes", recipes=list(self._scenarios.recipes)))
        ((self._case, entry),) = self._scenarios.study.entries.items()
        self.inputs = entry.case.inputs
        self.space = build_space(
            self.bounds,
            {name: reading.value for name, reading in self.inputs.process.items()},
            predictor.novelty_detector.training_runs,
            [name for name, channel in metadata.process.items() if channel.categories],
            [zone for layer in self.inputs.heaters.values() for zone in layer.zone_channels],
        )
        (self.before,) = predictor.predict(
            self._build_named_scenario("before", self._scenarios.study.entries[self._case])
        )
        self._cost = PredictionCost(target, self.before.output, self.before.summary_nodes, self._goal)
        self._evaluator = RecipeEvaluator(predictor, self._scenarios.study, self._case)
        # A trial approximates a calibrated model's prediction, so the start is evaluated as a trial too.
        (start,) = self._evaluator.evaluate_variants([RecipeVariant()], self._cost)
        self.starting_cost = self._compute_prediction_cost(self.before) if start.cost is None else start.cost
        if self.before.output.kind == "binary":
            self._caution *= 1 + LOW_STARTING_RISK / max(self.starting_cost, 1e-9)
        # A design may need its own zone pattern, so that is penalised only as far as the median does better.
        (median_risk,) = self.normalize_costs(self.compute_costs(self.space.median[None]))
        self._atypicality_weight = -ATYPICAL_ZONE_PENALTY * float(np.expm1(np.fmin(median_risk, 0)))

    def compute_costs(self, points: Floats) -> Floats:
        """Return the cost of each recipe. It is NaN if its simulation fails and that of the start did not."""
        variants = [
            RecipeVariant(dict(zip(self.space.names, point, strict=True))) for point in points.tolist()
        ]
        outcomes = self._evaluator.evaluate_variants(variants, self._cost)
        return np.array([outcome.cost for outcome in outcomes], float)

    def _build_inputs(self, point: Floats) -> Inputs:
        return replace_process_values(self.inputs, dict(zip(self.space.names, point.tolist(), strict=True)))

    def compute_gains_by_fit(self, point: Floats) -> Floats:
        """Return, for each fit, the cost of the sheet's recipe minus that of `point`, as in `predict`."""
        predictor, runner = self._predictor, self._predictor.runner
        experiment, ensemble = next(iter(predictor.ensembles.items()))
        weight_keys = [
            key
            for key in dict.fromkeys(ensemble.mean_weight_keys + ensemble.std_weight_keys)
            if self._cost.target in runner.cache[key].description["outputs"]
        ]
        costs = []
        for scenario in self._scenarios, self.build_scenario(self._case, point):
            study = scenario.study.add_simulations(runner)
            input_keys = predictor.build_input_keys(study)[experiment, self._case]
            jobs = {
                key: EnsemblePredictionJob(
                    replace(ensemble, mean_weight_keys=(key,), std_weight_keys=()), input_keys
                )
                for key in weight_keys
            }
            keys = runner.run_required_jobs("Comparing fits", jobs, str).values()
            costs.append([self._cost.compute_cost(runner.cache[key].mean, self.before.grid) for key in keys])
        return np.asarray(np.subtract(costs[0], costs[1]))

    def confirms_gain(self, after: Prediction) -> bool:
        """Return whether `after` has a lower cost than `before`. Both come from `predict`."""
        return self._compute_prediction_cost(after) < self._compute_prediction_cost(self.before)

    def _compute_prediction_cost(self, prediction: Prediction) -> float:
        return self._cost.compute_cost(prediction.values, prediction.grid)

    def is_improvement(self, costs: Floats) -> Bools:
        """Return whether each of `costs` is lower than that of the sheet's recipe by `MIN_RELATIVE_GAIN`."""
        if self.before.output.kind == "binary":
            return costs < (1 - MIN_RELATIVE_GAIN) * self.starting_cost
        return self.normalize_costs(costs) < -MIN_RELATIVE_GAIN

    def normalize_costs(self, costs: Floats) -> Floats:
        """Return `costs` on the scale of the objective, which is 0 at the start.

        A continuous target is divided by its standard deviation over the part.
        """
        if self.before.output.kind == "binary":
            return np.log(
                (costs / max(self.starting_cost, 1e-9) + RELATIVE_RISK_FLOOR) / (1 + RELATIVE_RISK_FLOOR)
            )
        scale = float(np.std(self.before[self.before.target])) or abs(self.starting_cost) or 1.0
        return (costs - self.starting_cost) / scale

    def compute_penalty(self, points: Floats) -> Floats:
        space, novelty_detector = self.space, self._predictor.novelty_detector
        change_penalty = (
            space.compute_untested_changes(points)
            * np.where(space.is_free_zone, ZONE_CHANGE_PENALTY, CHANGE_PENALTY)
            + CHANGED_CHANNEL_PENALTY * (points != space.start)
        ).sum(axis=1)
        values = self._predictor.get_process_values(self.inputs) | dict(
            zip(space.names, points.T, strict=True)
        )
        distances = novelty_detector.training_runs.compute_distances(values)
        excess_distance = (
            0 if distances is None else np.maximum(distances.min(axis=-1) - EXPECTED_RUN_DISTANCE, 0)
        )
        atypicality_penalty = self._atypicality_weight * space.compute_zone_atypicality(points)
        return self._caution * (change_penalty + NOVELTY_PENALTY * excess_distance) + atypicality_penalty

    def build_scenario(self, name: str, point: Floats) -> ScenarioSet:
        entry = self._scenarios.study.entries[self._case]
        inputs = self._build_inputs(point)
        return self._build_named_scenario(name, replace(entry, case=replace(entry.case, inputs=inputs)))

    def _build_named_scenario(self, name: str, entry: CaseEntry) -> ScenarioSet:
        study, case = self._scenarios.study, self._case
        renamed_study = replace(
            study,
            entries={name: replace(entry, case=replace(entry.case, name=name))},
            registrations={name: study.registrations[case]} if study.registrations else {},
        )
        return ScenarioSet(
            renamed_study,
            {name: self._scenarios.recipes[case]},
            {name: self._scenarios.notes[case]},
            frozenset([name] if self._scenarios.misplaced_cases else []),
        )


def _validate_goal(target: str, kind: str, goal: str | None) -> str:
    if kind == "categorical":
        raise InputError(Message("optimize.categorical_target", target=target))
    if kind == "binary" and goal not in (None, "lower"):
        raise InputError(Message("optimize.goal_for_risk", goal=goal, target=target))
    if kind == "continuous" and goal is None:
        raise InputError(Message("optimize.missing_goal", target=target))
    if goal is not None and goal not in get_args(OptimizationGoal):
        raise InputError(
            Message(
                "optimize.unknown_goal",
                goal=goal,
                suggestion=build_suggestion(goal, get_args(OptimizationGoal)),
            )
        )
    return goal or "lower"
