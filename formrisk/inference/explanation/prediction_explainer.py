"""Explains the predictions of one `ScenarioSet`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from formrisk.core.errors import InputError
from formrisk.core.inputs import Inputs, Reading
from formrisk.core.messages import Message
from formrisk.core.output_names import SEED_SUFFIX, get_output_suffix, get_target_name
from formrisk.inference.diagnostics.hotspots import Hotspot
from formrisk.inference.diagnostics.local_shape import ShapeProbe
from formrisk.inference.explanation.explanation_records import (
    Explanation,
    HotspotExplanation,
    RemedySearch,
    ZoneShare,
)
from formrisk.inference.explanation.hotspot_causes import (
    HotspotCauseJob,
    HotspotQuery,
    SimulatedHotspot,
    read_calibration,
    select_cause,
)
from formrisk.inference.explanation.recipe_settings import RecipeSettings, to_sheet_quantity
from formrisk.inference.explanation.remedy_search import find_adjacent_nodes, search_remedies
from formrisk.inference.fit_selection import subsample_evenly
from formrisk.inference.inputs.scenarios import ScenarioSet
from formrisk.inference.prediction import Prediction
from formrisk.inference.predictor import BundlePredictor
from formrisk.inference.recipe_evaluation import RecipeEvaluator, compute_mean_coordinates
from formrisk.pipeline.stages.response_jobs import build_ensemble_tools
from formrisk.simulation.recipe import Oven, Recipe

DEFAULT_HOTSPOT_COUNT = 3  # that get remedies
MAX_SCENARIOS_WITH_REMEDIES = 2  # by default
MAX_FIT_COUNT = 3  # of an ensemble; it bounds the cost of each evaluation
_MAX_ZONES_PER_LAYER = 3
_MIN_VIEW_FRACTION = 0.05  # of a zone other than a layer's first


def add_explanations(
    predictor: BundlePredictor,
    scenarios: ScenarioSet,
    predictions: Sequence[Prediction],
    remedies: bool | None = None,
    hotspots: Sequence[int] = (),
) -> list[Prediction]:
    """Return `predictions` with their `explanation`.

    `remedies` turns the search on or off; by default it is off for a batch. `hotspots` are the ranks to
    search, by default the first `DEFAULT_HOTSPOT_COUNT`.
    """
    explainer = PredictionExplainer(predictor, scenarios, predictions)
    skip_reason = None
    if remedies is False:
        skip_reason = Message("explain.remedies_off")
    elif remedies is None and not hotspots and len(predictions) > MAX_SCENARIOS_WITH_REMEDIES:
        skip_reason = Message("explain.batch", limit=MAX_SCENARIOS_WITH_REMEDIES)
    explained = []
    for prediction in predictions:
        # A scenario of a batch can have fewer hotspots than the others.
        ranks = [rank for rank in hotspots if len(predictions) == 1 or rank <= len(prediction.hotspots)]
        if skip_reason and explainer.is_calibrated(prediction.name):
            search = RemedySearch(skip_reason=skip_reason)
        else:
            search = explainer.find_remedies(prediction.name, ranks if hotspots else None)
        explanation = Explanation(explainer.explain_hotspots(prediction.name), search)
        explained.append(replace(prediction, explanation=explanation))
    return explained


class PredictionExplainer:
    """Explains the hotspots of `predictions`. The predictor's runner must stay open while it is in use.

    Construction simulates each scenario once. `find_remedies(name, [rank])` then serves any one hotspot.
    """

    def __init__(
        self, predictor: BundlePredictor, scenarios: ScenarioSet, predictions: Sequence[Prediction]
    ) -> None:
        self._predictor, self._study = predictor, scenarios.study
        self._predictions = {prediction.name: prediction for prediction in predictions}
        self._target, runner = predictor.selection.target, predictor.runner
        ensemble = predictor.ensembles[predictor.selection.fits[0].experiment]
        calibrated_keys = [
            key
            for key in ensemble.mean_weight_keys
            if predictor.outputs[self._target].kind == "binary"
            and self._target in runner.cache[key].description["outputs"]
            and read_calibration(runner.cache, key, get_target_name(self._target))
        ]
        self._ensemble = replace(
            ensemble, mean_weight_keys=tuple(subsample_evenly(calibrated_keys, MAX_FIT_COUNT))
        )
        self._jobs = self._build_jobs() if calibrated_keys else {}
        self._result_keys = runner.run_required_jobs(
            "Explaining hotspots", {name: job for name, job in self._jobs.items() if job.queries}, str
        )
        designs = {
            self._study.entries[name].design: prediction.design
            for name, prediction in self._predictions.items()
        }
        get_probe = cache(lambda design: ShapeProbe(designs[design]))
        self._get_shape = cache(lambda design, node: get_probe(design).measure_node(node))

    def is_calibrated(self, name: str) -> bool:
        """Return whether the scenario `name` has a calibrated simulation, which causes and remedies need."""
        return name in self._jobs

    def explain_hotspots(self, name: str) -> tuple[HotspotExplanation, ...]:
        """Return the explanation of each hotspot of the scenario `name`."""
        entry, hotspots = self._study.entries[name], self._predictions[name].hotspots
        peaks = [int(hotspot.nodes[0]) for hotspot in hotspots]
        explanations = [
            HotspotExplanation(rank, node, self._get_shape(entry.design, node))
            for rank, node in enumerate(peaks, 1)
        ]
        if name not in self._result_keys:
            return tuple(explanations)
        results: list[SimulatedHotspot] = self._predictor.runner.cache[self._result_keys[name]]
        return tuple(
            replace(
                explanation,
                node=result.node,
                cause=select_cause(result.mechanisms, hotspot.peak),
                mechanisms=tuple(result.mechanisms),
                zones=tuple(_iter_zone_shares(entry.case.inputs, self._jobs[name].simulation.recipe, result)),
            )
            for explanation, hotspot, result in zip(explanations, hotspots, results, strict=True)
        )

    def find_remedies(self, name: str, ranks: Sequence[int] | None = None) -> RemedySearch:
        """Return the remedies for hotspots `ranks` of the scenario `name`, by default the first ones."""
        prediction, predictor = self._predictions[name], self._predictor
        hotspot_count = len(prediction.hotspots)
        if ranks is None:
            ranks = range(1, min(DEFAULT_HOTSPOT_COUNT, hotspot_count) + 1)
        if unknown_ranks := [rank for rank in ranks if rank not in range(1, hotspot_count + 1)]:
            raise InputError(
                Message("explain.unknown_hotspot", rank=unknown_ranks[0], hotspot_count=hotspot_count)
            )
        if not self.is_calibrated(name):
            return RemedySearch(skip_reason=Message("explain.not_calibrated"))
        if not ranks:
            return RemedySearch()
        simulation, explanations = self._jobs[name].simulation, self.explain_hotspots(name)
        settings = RecipeSettings(
            self._study.entries[name].case.inputs,
            simulation.recipe,
            simulation.constants,
            predictor.novelty_detector.training_runs,
        )
        return search_remedies(
            RecipeEvaluator(predictor, self._study, name, self._ensemble),
            settings,
            prediction,
            [explanations[rank - 1] for rank in dict.fromkeys(ranks)],
        )

    def _build_jobs(self) -> dict[str, HotspotCauseJob]:
        """Return a job for each scenario that has an ensemble. The prediction has cached their inputs."""
        predictor, runner = self._predictor, self._predictor.runner
        study = self._study.add_simulations(runner)
        input_keys, experiment = predictor.build_input_keys(study), predictor.selection.fits[0].experiment
        coordinates = compute_mean_coordinates(runner.cache, self._ensemble, self._target)
        return {
            name: HotspotCauseJob(
                self._ensemble.mean_weight_keys,
                get_target_name(self._target),
                response,
                simulation,
                tuple(coordinates.items()),
                tuple(self._build_query(name, hotspot) for hotspot in self._predictions[name].hotspots),
            )
            for name, simulation in build_ensemble_tools(study.simulations, runner).items()
            if name in self._predictions and (response := input_keys[experiment, name].forming)
        }

    def _build_query(self, name: str, hotspot: Hotspot) -> HotspotQuery:
        # The learned part can move the peak of the risk off the node at which the simulation has its own.
        is_adjacent = find_adjacent_nodes(self._predictions[name].grid, hotspot.nodes[:1])
        nodes = np.concatenate([hotspot.nodes[:1], np.flatnonzero(is_adjacent)])
        suffix = get_output_suffix(self._target)
        return HotspotQuery(nodes, hotspot.kind or ("" if suffix == SEED_SUFFIX else suffix))


def _iter_zone_shares(inputs: Inputs, recipe: Recipe, hotspot: SimulatedHotspot) -> Iterator[ZoneShare]:
    if not hotspot.view_fractions or not isinstance(recipe.heating, Oven):
        return
    for (name, layer), bank, fractions in zip(
        inputs.heaters.items(), recipe.heating.banks, hotspot.view_fractions, strict=True
    ):
        if fractions is None:
            continue
        for order, zone in enumerate(np.argsort(-fractions, kind="stable")[:_MAX_ZONES_PER_LAYER]):
            if order == 0 or fractions[zone] >= _MIN_VIEW_FRACTION:
                channel = layer.zone_channels[zone]
                reading = inputs.process.get(channel, Reading(None))
                setting = to_sheet_quantity(float(bank.settings[zone]), bank.unit, reading)
                yield ZoneShare(name, channel, setting.value, setting.unit, float(fractions[zone]))
