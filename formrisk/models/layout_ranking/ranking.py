"""Ranks the candidate layouts of each heater bank on the training runs, and calibrates with the result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from formrisk.core.arrays import Floats
from formrisk.core.forming_response import CONSTANT_ROLES
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.calibration.observations import TrainingRun, sample_systematically
from formrisk.models.layout_ranking.candidates import Arrangement, list_arrangements
from formrisk.models.layout_ranking.evidence import LayoutEvidence
from formrisk.models.layout_ranking.free_numbering import PARTICLE_COUNT, sample_numberings
from formrisk.models.layout_ranking.layout_posterior import LayoutPosterior, apply_layouts

_PRIORS = np.array([0.4, 0.2, 0.4])  # of a candidate, of any other numbering, and of no effect of the zones
# A variant is the bank's size along X and Y relative to the sheets', and the heater distance relative to
# its default. Every arrangement is scored with the coarse variants, and the best with the fine ones.
_COARSE_VARIANTS = np.array([(1.05, 1.05, 0.55), (1.4, 1.4, 0.55)])
_FINE_SCALES = (0.9, 1.1, 1.3, 1.55)
_FINE_VARIANTS = np.array(list(product(_FINE_SCALES, _FINE_SCALES, (0.3, 0.55, 1.0, 1.8))))
_REFINED_COUNT, _COMPONENT_COUNT, _LISTED_COUNT = 12, 32, 5
_MAX_UNIFORM_PROBABILITY = 0.1  # for the anomalies to be used
_UNRELATED_SAMPLE_COUNT = 512
_ASPECT_RATIO_STEP = 0.25  # of the logarithm; rounding lets folds share their candidates
_DIGIT_COUNT = 4  # of a stored probability


def calibrate_with_layouts(
    runs: Sequence[TrainingRun],
    calibrate: Callable[[Sequence[TrainingRun], np.random.Generator], Calibration],
    rng: np.random.Generator,
) -> Calibration:
    """Calibrate, rank the layouts of the runs that have none, and calibrate again with their anomalies.

    Runs with the same number of zones are assumed to share a layout.
    """
    calibration = calibrate(runs, rng)
    runs_by_zone_count = defaultdict(list)
    for run in runs:
        if heating := run.response.zone_heating:
            runs_by_zone_count[len(heating.zone_anomalies)].append(run)
    layouts = tuple(
        rank_layouts(runs_by_zone_count[count], calibration, rng) for count in sorted(runs_by_zone_count)
    )
    if any(posterior.is_used for posterior in layouts):
        shifted_runs = [replace(run, response=apply_layouts(layouts, run.response)) for run in runs]
        calibration = calibrate(shifted_runs, rng)
    return replace(calibration, layouts=layouts)


def rank_layouts(
    runs: Sequence[TrainingRun], calibration: Calibration, rng: np.random.Generator
) -> LayoutPosterior:
    """Return the posterior of one bank. `calibration` was fitted with uniform sheets."""
    evidence = LayoutEvidence(runs, calibration)
    candidates = _CandidateScores(runs, evidence)
    footprints_mm, distances_mm = candidates.sample_layouts()
    best_footprints_mm, best_distances_mm = footprints_mm[0], np.full(PARTICLE_COUNT, distances_mm[0])
    free_log_ratio, orders = sample_numberings(
        lambda orders: evidence.compute_log_ratios(best_footprints_mm[orders], best_distances_mm),
        len(best_footprints_mm),
        rng,
    )
    # Marks cluster for reasons other than the zones, and some numbering fits the clusters of a few runs. The
    # null hypothesis therefore includes sheets whose anomalies are unrelated to the recorded settings.
    random_orders = rng.random((_UNRELATED_SAMPLE_COUNT, len(best_footprints_mm))).argsort(axis=1)
    unrelated_log_ratio = evidence.compute_independent_log_ratio(
        best_footprints_mm[random_orders], np.full(_UNRELATED_SAMPLE_COUNT, distances_mm[0])
    )
    null_log_ratio = np.logaddexp(0, unrelated_log_ratio) - np.log(2)
    log_ratios = np.array([logsumexp(candidates.log_weights), free_log_ratio, null_log_ratio])
    listed_probability, unlisted_probability, uniform_probability = softmax(
        np.log(_PRIORS) + log_ratios
    ).tolist()
    summary = {
        "run_count": len(runs),
        "mark_count": sum(len(run.marks.nodes) for run in runs),
        "scan_count": evidence.scan_count,
        "candidate_count": len(candidates.arrangements),
        "sheet_bounds_mm": candidates.sheet_bounds_mm.round(1).tolist(),
        "uniform_probability": round(uniform_probability, _DIGIT_COUNT),
        "unlisted_probability": round(unlisted_probability, _DIGIT_COUNT),
        "layouts": candidates.list_best_layouts(listed_probability),
    }
    if uniform_probability > _MAX_UNIFORM_PROBABILITY:
        return LayoutPosterior(footprints_mm[:0], distances_mm[:0], np.zeros(0), summary)
    counts = np.array([_COMPONENT_COUNT, PARTICLE_COUNT])
    return LayoutPosterior(
        np.concatenate([footprints_mm, best_footprints_mm[orders]]).astype(np.float32),
        np.concatenate([distances_mm, best_distances_mm]),
        np.repeat([listed_probability, unlisted_probability] / counts, counts),
        summary,
    )


class _CandidateScores:
    """The candidates, centred over the training sheets. A weight is a prior times a likelihood ratio."""

    def __init__(self, runs: Sequence[TrainingRun], evidence: LayoutEvidence) -> None:
        heatings = [heating for run in runs if (heating := run.response.zone_heating)]
        corners_mm = np.concatenate([heating.sheet_bounds_mm for heating in heatings])
        self.sheet_bounds_mm = np.array([corners_mm.min(axis=0), corners_mm.max(axis=0)])
        self._centre_mm, self._sheet_size_mm = self.sheet_bounds_mm.mean(axis=0), np.ptp(corners_mm, axis=0)
        self._distance_mm = runs[0].response.priors[CONSTANT_ROLES.index("distance")].value
        self._evidence = evidence
        step_count = round(np.log(self._sheet_size_mm[0] / self._sheet_size_mm[1]) / _ASPECT_RATIO_STEP)
        self.arrangements = list_arrangements(
            len(heatings[0].zone_anomalies), float(np.exp(step_count * _ASPECT_RATIO_STEP))
        )
        self.log_weights = logsumexp(self._compute_log_weights(self.arrangements, _COARSE_VARIANTS), axis=1)
        refined_indices = np.argsort(-self.log_weights, kind="stable")[:_REFINED_COUNT]
        self._refined = [self.arrangements[index] for index in refined_indices]
        self._fine_log_weights = self._compute_log_weights(self._refined, _FINE_VARIANTS)
        self.log_weights[refined_indices] = logsumexp(self._fine_log_weights, axis=1)

    def sample_layouts(self) -> tuple[Floats, Floats]:
        """Return posterior samples of the footprints and the heater distance, the most probable first."""
        weights = softmax(self._fine_log_weights).ravel()
        order = np.argsort(-weights, kind="stable")
        samples = order[sample_systematically(weights[order], _COMPONENT_COUNT)]
        ranks, variant_indices = np.unravel_index(samples, self._fine_log_weights.shape)
        variants = _FINE_VARIANTS[variant_indices]
        footprints_mm = [
            self._build_footprints(self._refined[rank], variant)
            for rank, variant in zip(ranks, variants, strict=True)
        ]
        return np.array(footprints_mm), variants[:, 2] * self._distance_mm

    def list_best_layouts(self, total_probability: float) -> list[dict[str, Any]]:
        """List each of the best grids once, with its most probable strips and its posterior mean size."""
        grid_ids = [arrangement.grid_id for arrangement in self.arrangements]
        probabilities = np.bincount(grid_ids, softmax(self.log_weights))
        layouts: dict[int, dict[str, Any]] = {}
        for rank in np.argsort(-logsumexp(self._fine_log_weights, axis=1), kind="stable"):
            arrangement = self._refined[rank]
            size_mm = softmax(self._fine_log_weights[rank]) @ _FINE_VARIANTS[:, :2] * self._sheet_size_mm
            probability = round(total_probability * float(probabilities[arrangement.grid_id]), _DIGIT_COUNT)
            layouts.setdefault(
                arrangement.grid_id,
                {
                    "probability": probability,
                    "layout": arrangement.build_layout_keys(self._centre_mm, size_mm),
                },
            )
        best_ids = sorted(layouts, key=lambda grid_id: -probabilities[grid_id])[:_LISTED_COUNT]
        return [layouts[grid_id] for grid_id in best_ids]

    def _build_footprints(self, arrangement: Arrangement, variant: Floats) -> Floats:
        return arrangement.build_footprints(self._centre_mm, variant[:2] * self._sheet_size_mm)

    def _compute_log_weights(self, arrangements: Sequence[Arrangement], variants: Floats) -> Floats:
        """Return an array (arrangements, variants). The variants are equally probable."""
        log_ratios = self._evidence.compute_log_ratios(
            np.array([self._build_footprints(*pair) for pair in product(arrangements, variants)]),
            np.tile(variants[:, 2] * self._distance_mm, len(arrangements)),
        )
        log_priors = np.array([[arrangement.log_prior] for arrangement in arrangements])
        return np.asarray(log_ratios.reshape(-1, len(variants)) + log_priors - np.log(len(variants)))
