"""Simulates candidate changes, scores them with the whole model, and ranks them by the whole part."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from formrisk.core.arrays import Bools, Floats, Ints
from formrisk.core.errors import FormriskError
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.core.surface import Design, Grid
from formrisk.geometry.sheet import add_wall_edges, compute_affected_area
from formrisk.inference.explanation.explanation_records import (
    HotspotEffect,
    HotspotExplanation,
    Remedy,
    RemedySearch,
)
from formrisk.inference.explanation.recipe_settings import RecipeSettings
from formrisk.inference.explanation.remedy_candidates import Candidate, list_candidates, list_refinements
from formrisk.inference.prediction import Prediction
from formrisk.inference.recipe_evaluation import RecipeEvaluator, RecipeOutcome, RecipeVariant

if TYPE_CHECKING:
    from formrisk.simulation.tool.tooling import Tooling

MAX_CANDIDATES, MAX_REFINEMENTS = 13, 2  # with the unchanged recipe, 16 evaluations
# The whole part must keep this fraction of the hotspots' gain, or else gain MIN_PART_GAIN of its own area.
MIN_RETAINED_GAIN, MIN_PART_GAIN = 0.5, 0.02
# Of the part's area before any change. A second or a doubled change can cause a defect that the model misses.
MIN_REFINEMENT_GAIN = 0.1
_RESULT_FIELDS = {
    "thinning": "thickness_mm",
    "bridging": "gap_mm",
    "overheating": "temperature_c",
    "webbing": "excess_width",
}


@record
class RadiusEdit:
    node: int
    radius_mm: float

    def apply(self, design: Design, tooling: "Tooling") -> "Tooling":
        from formrisk.simulation.tool.radius_change import enlarge_radius  # imports Numba

        if (enlarged := enlarge_radius(tooling, self.node, self.radius_mm)) is None:
            raise FormriskError(Message("explain.radius_does_not_fit", radius_mm=self.radius_mm))
        return enlarged


def find_adjacent_nodes(grid: Grid, nodes: Ints) -> Bools:
    """Return the mask (N,) of `nodes` and their neighbours, including those through a thin wall."""
    edges = add_wall_edges(grid.edges, grid.sheet)
    mask = np.zeros(len(grid), bool)
    mask[nodes] = True
    mask[edges[mask[edges].any(axis=1)]] = True
    return mask


def search_remedies(
    evaluator: RecipeEvaluator,
    settings: RecipeSettings,
    prediction: Prediction,
    hotspots: Sequence[HotspotExplanation],
) -> RemedySearch:
    """Return the changes that reduce one of `hotspots` and the whole part's expected defect area."""
    nodes = {hotspot.rank: hotspot.node for hotspot in hotspots}

    def evaluate_candidates(candidates: Sequence[Candidate]) -> list[RecipeOutcome]:
        variants = [_build_variant(settings, candidate, nodes) for candidate in candidates]
        return evaluator.evaluate_variants(variants, keep_fields=True, keep_simulation=True)

    candidates = list_candidates(settings, hotspots)[:MAX_CANDIDATES]
    baseline, *outcomes = evaluate_candidates([Candidate("combination"), *candidates])
    if baseline.failure:
        return RemedySearch(skip_reason=Message("explain.baseline_failed", reason=baseline.failure))
    scorer = _RemedyScorer(prediction, hotspots, baseline)
    remedies = scorer.rank_candidates(candidates, outcomes)
    refinements = [
        candidate
        for candidate in list_refinements(settings, list(remedies))
        if candidate.changes and candidate not in candidates
    ][:MAX_REFINEMENTS]
    refined_outcomes = evaluate_candidates(refinements) if refinements else []
    remedies |= {
        candidate: remedy
        for candidate, remedy in scorer.rank_candidates(refinements, refined_outcomes).items()
        if _outperforms_parts(remedy, list(remedies.values()))
    }
    ranked = sorted(remedies.values(), key=lambda remedy: remedy.part_area_after_mm2)
    failure_count = sum(bool(outcome.failure) for outcome in (*outcomes, *refined_outcomes))
    return RemedySearch(
        tuple(replace(remedy, rank=rank) for rank, remedy in enumerate(ranked, 1)),
        tuple(nodes),
        len(candidates) + len(refinements) - failure_count,
        failure_count,
        float(scorer.area_before_mm2.sum()) / prediction.figures["expected_area_mm2"],
    )


def _build_variant(settings: RecipeSettings, candidate: Candidate, nodes: Mapping[int, int]) -> RecipeVariant:
    radius = candidate.radius
    return RecipeVariant(
        settings.get_process_values(candidate.changes),
        RadiusEdit(nodes[radius.hotspot], radius.after_mm) if radius else None,
        settings.get_constant_conditions(candidate.changes),
    )


def _outperforms_parts(refinement: Remedy, remedies: Sequence[Remedy]) -> bool:
    """Return whether `refinement` gains more than all `remedies` that change a subset of its channels."""
    channels = {change.channel for change in refinement.changes}
    return all(
        remedy.part_area_after_mm2 - refinement.part_area_after_mm2
        >= MIN_REFINEMENT_GAIN * remedy.part_area_before_mm2
        for remedy in remedies
        if remedy.changes and channels.issuperset(change.channel for change in remedy.changes)
    )


def is_improvement(remedy: Remedy) -> bool:
    """Return whether `remedy` reduces a hotspot, and does not merely move the defect elsewhere."""
    hotspot_gain_mm2 = sum(
        effect.area_before_mm2 - effect.area_after_mm2 for effect in remedy.effects if effect.is_reduced
    )
    min_gain_mm2 = min(MIN_RETAINED_GAIN * hotspot_gain_mm2, MIN_PART_GAIN * remedy.part_area_before_mm2)
    return hotspot_gain_mm2 > 0 and remedy.part_area_before_mm2 - remedy.part_area_after_mm2 >= min_gain_mm2


class _RemedyScorer:
    """Compares outcomes with that of the unchanged recipe."""

    def __init__(
        self, prediction: Prediction, hotspots: Sequence[HotspotExplanation], baseline: RecipeOutcome
    ) -> None:
        self._prediction, self._hotspots, self._baseline = prediction, hotspots, baseline
        self._regions = [
            find_adjacent_nodes(prediction.grid, prediction.hotspots[hotspot.rank - 1].nodes)
            for hotspot in hotspots
        ]
        self.area_before_mm2 = self._compute_defect_area(baseline)

    def rank_candidates(
        self, candidates: Sequence[Candidate], outcomes: Sequence[RecipeOutcome]
    ) -> dict[Candidate, Remedy]:
        """Return the candidates that are improvements, the best first. Their `rank` is not set."""
        pairs = [
            (candidate, remedy)
            for candidate, outcome in zip(candidates, outcomes, strict=True)
            if not outcome.failure and is_improvement(remedy := self._build_remedy(candidate, outcome))
        ]
        return dict(sorted(pairs, key=lambda pair: pair[1].part_area_after_mm2))

    def _compute_defect_area(self, outcome: RecipeOutcome) -> Floats:
        prediction = self._prediction
        return compute_affected_area(
            prediction.grid, outcome.values[prediction.target][prediction.summary_nodes]
        )

    def _build_remedy(self, candidate: Candidate, outcome: RecipeOutcome) -> Remedy:
        areas_mm2 = self.area_before_mm2, self._compute_defect_area(outcome)
        effects = []
        for hotspot, region in zip(self._hotspots, self._regions, strict=True):
            before_mm2, after_mm2 = (float(area_mm2[region].sum()) for area_mm2 in areas_mm2)
            effects.append(
                HotspotEffect(
                    hotspot.rank,
                    before_mm2,
                    after_mm2,
                    hotspot.cause if hotspot.mechanism else "",
                    _get_quantity(self._baseline, hotspot),
                    _get_quantity(outcome, hotspot),
                )
            )
        before_mm2, after_mm2 = (float(area_mm2.sum()) for area_mm2 in areas_mm2)
        return Remedy(
            0, candidate.kind, candidate.changes, candidate.radius, before_mm2, after_mm2, tuple(effects)
        )


def _get_quantity(outcome: RecipeOutcome, hotspot: HotspotExplanation) -> float | None:
    if hotspot.mechanism is None:
        return None
    value = float(getattr(outcome.result, _RESULT_FIELDS[hotspot.cause])[hotspot.node])
    return value if np.isfinite(value) else None
