"""The likelihood of the training runs' marks and scans under a heater layout.

A layout shifts the margins of a calibration that assumed uniform sheets. That calibration's limits and
defect types have absorbed the missing anomalies, so the expected number of marks of each type from each
mechanism is fitted again for each layout. The likelihood then compares only the marks' runs and positions.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.special import logit, logsumexp

from formrisk.core.arrays import Floats, Ints
from formrisk.core.forming_response import BRIDGING
from formrisk.core.zone_heating import ZoneHeating
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.calibration.emulator import build_emulator, compute_sheet_state
from formrisk.models.calibration.likelihood import MARK_WEIGHT, MIN_GAP_ERROR, rectify_gap
from formrisk.models.calibration.observations import (
    TrainingRun,
    count_independent_values,
    sample_mark_nodes,
    sample_systematically,
    select_measured_gaps,
)
from formrisk.models.layout_ranking.anomalies import AnomalyLattice
from formrisk.simulation.margins import to_quantity

_AREA_NODE_COUNT, _GAP_NODE_COUNT, _NODES_PER_MARK = 256, 128, 8
_PROBABILITY_RANGE = (1e-6, 0.99)
# Equally probable slopes of a defect's log odds. The calibration's uncertainty makes them less steep.
_LOG_ODDS_PER_MARGIN = np.array([0.5, 1.2], np.float32)
_MAX_LOG_ODDS = 30
_MIXTURE_STEP_COUNT = 5
_MIXTURE_PRIOR_COUNT = 0.2
_BLOCK_SIZE, _MAX_BLOCK_LAYOUTS = 16_384, 256  # the first is layouts times zones; both bound the memory


class _RunSample:
    """The nodes of one run at which the likelihood is evaluated: inspected area, then marks, then gaps."""

    def __init__(self, run: TrainingRun, calibration: Calibration, weight: float) -> None:
        response, grid, marks = run.response, run.response.grid, run.marks
        assert response.zone_heating
        self.heating = response.zone_heating
        probabilities = np.clip(calibration.predict_fields(response).by_mechanism, *_PROBABILITY_RANGE)
        area = weight * grid.area * response.is_reached * (run.defects.mask if run.defects else 0)
        area_nodes, self.area_mm2 = _sample_area(area, probabilities)

        selected, mark_nodes = np.zeros((2, 0), int)
        if len(marks.nodes) and area.any():
            selected, mark_nodes = sample_mark_nodes(grid, marks, _NODES_PER_MARK)
        self.mark_suffixes = [marks.suffixes[mark] for mark in selected]
        self.mark_weights = np.full(len(selected), weight * len(marks.nodes) / max(len(selected), 1))
        defect_nodes = np.concatenate([area_nodes, mark_nodes.ravel()])
        self.log_odds = logit(probabilities[:, defect_nodes, None]).astype(np.float32)

        gaps_mm, mask = select_measured_gaps(run)
        gap_nodes = sample_systematically(grid.area * mask, _GAP_NODE_COUNT if mask.any() else 0)
        self.gap_count = weight * count_independent_values(grid, mask) if mask.any() else 0
        constants = calibration.get_constant_coordinates(response.setup_id)
        member_weights = compute_sheet_state(np, build_emulator(response), constants).weights.mean(axis=0)
        self._gap_margins = (member_weights @ response.margins[:, 0, BRIDGING, gap_nodes]).astype(np.float32)
        self._measured_gaps = gaps_mm[gap_nodes] / response.limits[BRIDGING]
        self.nodes = np.concatenate([defect_nodes, gap_nodes])

    def compute_gap_log_likelihoods(self, shifts: Floats) -> Floats:
        """Return (K,) for a scan with an unknown offset, positive gain and error variance."""
        gaps = rectify_gap(np, to_quantity(np, BRIDGING, self._gap_margins[:, None] + shifts, 1.0))
        gaps -= gaps.mean(axis=0)
        covariance = np.maximum(self._measured_gaps @ gaps / len(gaps), 0)
        residual_variance = self._measured_gaps.var() - covariance**2 / (gaps.var(axis=0) + 1e-6)
        return np.asarray(-self.gap_count * np.log(np.maximum(residual_variance, 0) + MIN_GAP_ERROR**2) / 2)


def _sample_area(area: Floats, probabilities: Floats) -> tuple[Ints, Floats]:
    """Return nodes, densest where a defect is probable, and the area that each represents."""
    if not area.any():
        return np.zeros(0, int), np.zeros(0, np.float32)
    severity = np.sqrt(probabilities)
    importance = (severity / (severity @ area)[:, None]).sum(axis=0)
    order = np.lexsort((np.round(np.log(importance)), severity.argmax(axis=0)))  # stratifies the sample
    nodes = order[sample_systematically((area * importance)[order], _AREA_NODE_COUNT)]
    return nodes, (area @ importance / _AREA_NODE_COUNT / importance[nodes]).astype(np.float32)


def compute_run_weights(heatings: Sequence[ZoneHeating]) -> Floats:
    """Return the weight of each run on one sheet. Runs with the same zone pattern count as one in total.

    They repeat the solver's error, which a wrong layout can fit.
    """
    anomalies = np.array([heating.zone_anomalies for heating in heatings])
    patterns = anomalies / np.maximum(np.linalg.norm(anomalies, axis=1, keepdims=True), 1e-9)
    return np.asarray(1 / np.maximum((np.maximum(patterns @ patterns.T, 0) ** 2).sum(axis=1), 1))


class LayoutEvidence:
    """The training runs of one heater bank. Each has a `zone_heating`, with the same number of zones."""

    def __init__(self, runs: Sequence[TrainingRun], calibration: Calibration) -> None:
        runs_by_sheet = defaultdict(list)
        for run in runs:
            heating = run.response.zone_heating
            assert heating
            runs_by_sheet[heating.sheet_bounds_mm.tobytes()].append((run, heating))
        self._sheet_samples = [
            [
                _RunSample(run, calibration, weight)
                for (run, _), weight in zip(
                    pairs, compute_run_weights([pair[1] for pair in pairs]), strict=True
                )
            ]
            for pairs in runs_by_sheet.values()
        ]
        samples = [sample for group in self._sheet_samples for sample in group]
        suffixes = np.array([suffix for sample in samples for suffix in sample.mark_suffixes], str)
        self._is_of_class = (np.unique(suffixes)[:, None] == suffixes).astype(np.float32)
        self._mark_weights = np.concatenate([sample.mark_weights for sample in samples]).astype(np.float32)
        mark_runs = np.repeat(np.arange(len(samples)), [len(sample.mark_weights) for sample in samples])
        self._weights_by_run = (np.arange(len(samples))[:, None] == mark_runs) * self._mark_weights
        self.scan_count = sum(bool(sample.gap_count) for sample in samples)
        # Footprints without area leave a sheet uniform.
        zone_count = len(samples[0].heating.zone_anomalies)
        self._uniform_terms = self._compute_run_terms(np.zeros((1, zone_count, 4)), np.ones(1))

    def compute_log_ratios(self, footprints_mm: Floats, distances_mm: Floats) -> Floats:
        """Return the log likelihood (K,) of `footprints_mm` (K, Z, 4), relative to uniform sheets."""
        return _average_likelihoods(self._compute_run_log_ratios(footprints_mm, distances_mm).sum(axis=1), 0)

    def compute_independent_log_ratio(self, footprints_mm: Floats, distances_mm: Floats) -> float:
        """Like `compute_log_ratios`, if each run independently has any one of the K layouts."""
        run_log_ratios = _average_likelihoods(self._compute_run_log_ratios(footprints_mm, distances_mm), 2)
        return float(_average_likelihoods(run_log_ratios.sum(axis=1), 0))

    def _compute_run_log_ratios(self, footprints_mm: Floats, distances_mm: Floats) -> Floats:
        step = min(_BLOCK_SIZE // footprints_mm.shape[1], _MAX_BLOCK_LAYOUTS)
        blocks = (slice(start, start + step) for start in range(0, len(footprints_mm), step))
        terms = [self._compute_run_terms(footprints_mm[block], distances_mm[block]) for block in blocks]
        return np.concatenate(terms, axis=2) - self._uniform_terms

    def _compute_run_terms(self, footprints_mm: Floats, distances_mm: Floats) -> Floats:
        """Return the log likelihood (slopes, runs, K)."""
        terms = np.zeros((len(_LOG_ODDS_PER_MARGIN), len(self._weights_by_run), len(footprints_mm)))
        defect_areas_mm2: list[Floats] = []
        mark_probabilities = []
        for samples in self._sheet_samples:
            lattice = AnomalyLattice(samples[0].heating.sheet_bounds_mm, footprints_mm, distances_mm)
            for index, sample in enumerate(samples, len(defect_areas_mm2)):
                shifts = lattice.compute_margin_shifts(sample.heating, sample.nodes)
                area_count, defect_count = len(sample.area_mm2), sample.log_odds.shape[1]
                if sample.gap_count:
                    terms[:, index] = sample.compute_gap_log_likelihoods(shifts[BRIDGING, defect_count:])
                log_odds = sample.log_odds + np.multiply.outer(_LOG_ODDS_PER_MARGIN, shifts[:, :defect_count])
                probabilities = 1 / (1 + np.exp(-np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)))
                # The last component is a uniform background, for false and unexplained marks.
                probabilities = np.concatenate([probabilities, np.ones_like(probabilities[:, :1])], axis=1)
                defect_areas_mm2.append(sample.area_mm2 @ probabilities[:, :, :area_count])
                shape = (*probabilities.shape[:2], -1, _NODES_PER_MARK, len(footprints_mm))
                mark_probabilities.append(probabilities[:, :, area_count:].reshape(shape).mean(axis=3))
        if len(self._mark_weights):
            areas_mm2 = np.stack(defect_areas_mm2, axis=2)
            terms += MARK_WEIGHT * self._fit_marks(np.concatenate(mark_probabilities, axis=2), areas_mm2)
        return terms

    def _fit_marks(self, probabilities: Floats, areas_mm2: Floats) -> Floats:
        """Return the marks' log likelihood (slopes, runs, K), after expectation maximisation.

        Each defect type is a mixture of the components. `probabilities` (slopes, components, J, K) are at
        the marks, and `areas_mm2` (slopes, components, runs, K) are their integrals over each run.
        """
        total_mm2 = areas_mm2.sum(axis=2, keepdims=True)
        weighted = densities = probabilities * (total_mm2[:, -1:] / total_mm2)
        for _ in range(_MIXTURE_STEP_COUNT):
            counts = (self._is_of_class * self._mark_weights) @ (
                weighted / weighted.sum(axis=1, keepdims=True)
            )
            fractions = counts + _MIXTURE_PRIOR_COUNT
            weighted = densities * (self._is_of_class.T @ (fractions / fractions.sum(axis=1, keepdims=True)))
        expected_counts = (counts.sum(axis=2, keepdims=True) * areas_mm2 / total_mm2).sum(axis=1)
        return np.asarray(self._weights_by_run @ np.log(weighted.sum(axis=1)) - expected_counts)


def _average_likelihoods(log_likelihoods: Floats, axis: int) -> Floats:
    return np.asarray(logsumexp(log_likelihoods, axis) - np.log(log_likelihoods.shape[axis]))
