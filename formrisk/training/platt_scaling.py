"""Platt scaling: a slope and an intercept on the log-odds, fitted to the risks of held-out designs."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from formrisk.core.arrays import Array, Floats
from formrisk.core.labels import is_positive

MIN_DESIGNS = 3
MIN_DEFECTIVE_RUNS = 3
_MIN_PROBABILITY = 1e-7
_BIN_WIDTH = 0.05  # in log-odds
_BIN_COUNT = int(2 * logit(1 - _MIN_PROBABILITY) / _BIN_WIDTH) + 1
# A positive slope preserves the ranking of nodes, and therefore every rank-based metric.
_SLOPE_BOUNDS = (0.05, 3.0)
# L2 penalty on the change of (slope, intercept). It is divided by the count of defective runs, not of nodes,
# because the nodes of one run are not independent.
_L2_PENALTY = np.array([0.3, 0.03])


class ReliabilityHistogram:
    """Observed defect frequency by predicted risk, in constant memory. Cases have equal weight."""

    def __init__(self) -> None:
        self.node_weights, self.defect_weights, self.log_odds = np.zeros((3, _BIN_COUNT))
        self.defective_run_count = 0

    def add_case(self, risk: Floats, labels: Array) -> None:
        """Add the predicted risks and the labels of one case's scored nodes."""
        if len(risk):
            log_odds = _compute_log_odds(risk)
            bin_index = ((log_odds - logit(_MIN_PROBABILITY)) / _BIN_WIDTH).astype(int)
            for sums, values in (
                (self.node_weights, None),
                (self.defect_weights, labels),
                (self.log_odds, log_odds),
            ):
                sums += np.bincount(bin_index, values, _BIN_COUNT) / len(risk)
            self.defective_run_count += bool(is_positive(labels).any())

    def fit_calibration(self) -> Floats | None:
        """Return [slope, intercept], or None with too few defective runs or no defect-free node."""
        is_occupied, total_weight = self.node_weights > 0, self.node_weights.sum()
        if self.defective_run_count < MIN_DEFECTIVE_RUNS:
            return None
        defect_rate = self.defect_weights.sum() / total_weight
        if defect_rate > 1 - _MIN_PROBABILITY:
            return None
        entropy = -total_weight * (
            defect_rate * np.log(defect_rate) + (1 - defect_rate) * np.log1p(-defect_rate)
        )
        node_weights, defect_weights = (
            self.node_weights[is_occupied] / entropy,
            self.defect_weights[is_occupied] / entropy,
        )
        # Centre on the mean log-odds of defects, where slope and intercept are nearly independent.
        log_odds = self.log_odds[is_occupied] / self.node_weights[is_occupied]
        pivot = defect_weights @ log_odds / defect_weights.sum()
        design_matrix = np.column_stack([log_odds - pivot, np.ones(len(node_weights))])
        penalty = _L2_PENALTY / self.defective_run_count

        def compute_loss_and_gradient(change: Floats) -> tuple[float, Floats]:
            calibrated = log_odds + design_matrix @ change
            value = (
                node_weights @ np.logaddexp(0, calibrated)
                - defect_weights @ calibrated
                + penalty @ change**2 / 2
            )
            return value, (
                node_weights * expit(calibrated) - defect_weights
            ) @ design_matrix + penalty * change

        bounds = [(_SLOPE_BOUNDS[0] - 1, _SLOPE_BOUNDS[1] - 1), (None, None)]
        slope_change, shift = minimize(
            compute_loss_and_gradient, np.zeros(2), jac=True, bounds=bounds, tol=1e-12
        ).x
        return np.array([1 + slope_change, shift - slope_change * pivot])


def apply_calibration(risk: Floats, calibration: Floats) -> Floats:
    slope, intercept = calibration
    return expit(slope * _compute_log_odds(risk) + intercept)


def _compute_log_odds(risk: Floats) -> Floats:
    return logit(np.clip(risk.astype(float), _MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
