"""Confidence intervals for a mean over a small number of independent units."""

import math

import numpy as np
from scipy.special import expit, logit, stdtrit

from formrisk.core.arrays import Floats

CONFIDENCE_LEVEL = 0.95
MIN_UNITS_FOR_INTERVAL = 3

Bounds = tuple[float | None, float | None]


def compute_t_critical_value(degrees_of_freedom: Floats | float) -> Floats:
    return stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)


def compute_confidence_interval(
    values: Floats, bounds: Bounds = (None, None)
) -> tuple[float | None, float | None]:
    """Return Student's t interval, widened on the side opposite to a bound.

    Scores near a bound are skewed, and a small sample rarely includes the long tail. The interval is
    therefore also computed on the log or logit scale, and the wider limit is used on each side.
    """
    unit_count = len(values)
    if unit_count < MIN_UNITS_FOR_INTERVAL:
        return None, None
    mean = float(np.mean(values))
    half_width = float(compute_t_critical_value(unit_count - 1) * np.std(values, ddof=1)) / math.sqrt(
        unit_count
    )
    lower_bound = -math.inf if bounds[0] is None else bounds[0]
    upper_bound = math.inf if bounds[1] is None else bounds[1]
    if values.min() == values.max():
        return _compute_zero_variance_interval(mean, unit_count, lower_bound, upper_bound)
    limits = [mean - half_width, mean + half_width]
    if lower_bound < mean < upper_bound:
        limits += _compute_transformed_limits(mean, half_width, lower_bound, upper_bound)
    return max(min(limits), lower_bound), min(max(limits), upper_bound)


def _compute_transformed_limits(
    mean: float, half_width: float, lower_bound: float, upper_bound: float
) -> list[float]:
    """Return interval limits by the delta method, on the logit scale (two bounds) or log scale (one)."""
    if math.isfinite(span := upper_bound - lower_bound):
        fraction = (mean - lower_bound) / span
        logit_half_width = half_width / span / (fraction * (1 - fraction))
        return [
            lower_bound + span * float(expit(logit(fraction) + sign * logit_half_width)) for sign in (-1, 1)
        ]
    bound = lower_bound if math.isfinite(lower_bound) else upper_bound
    return [bound + (mean - bound) * math.exp(half_width / abs(mean - bound))] if math.isfinite(bound) else []


def _compute_zero_variance_interval(
    mean: float, unit_count: int, lower_bound: float, upper_bound: float
) -> tuple[float | None, float | None]:
    """Return the interval for a sample of identical scores.

    The Clopper-Pearson limit gives the fraction of units that may have any other score within the bounds.
    """
    if not math.isfinite(upper_bound - lower_bound):
        return None, None
    unobserved_fraction = 1 - ((1 - CONFIDENCE_LEVEL) / 2) ** (1 / unit_count)
    return mean - unobserved_fraction * (mean - lower_bound), mean + unobserved_fraction * (
        upper_bound - mean
    )
