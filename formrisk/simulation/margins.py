"""Converts the quantity of each defect mechanism to a margin: its excess over the limit, on a common scale.

One unit of margin is about the error of the simulation with the right constants, and defects are
positive.
"""

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.forming_response import BRIDGING, MECHANISM_LIMITS, OVERHEATING, THINNING
from formrisk.core.surface import Grid
from formrisk.geometry.neighbourhoods import compute_neighbourhood_mean, compute_patch_radius_mm

if TYPE_CHECKING:
    from formrisk.simulation.checks.limits import Limits
    from formrisk.simulation.forming_result import FormingResult

LOG_THICKNESS_UNIT = 0.06
TEMPERATURE_UNIT_K = 3.0
_GAP_UNIT = 0.2  # of asinh(gap / knee), which is linear below the knee and logarithmic above
_GAP_KNEE = 1.5  # in limits
_GAP_OFFSET = float(np.arcsinh(1 / _GAP_KNEE))
_WEBBING_UNIT = 0.15  # in limits
# The gap in a corner, per unit by which the sheet's radius exceeds the corner's. It is 0.41 at the middle of
# a right angle, and less to the side.
_GAP_PER_RADIUS = 0.3
_MAX_GAP_SLOPE = 2  # in limits; a stiff sheet over a shallow recess cannot open a large gap
_MIN_CONTACT_FRACTION = 0.05
_MAX_MARGIN = 40.0
_MAX_POOLED_MARGIN = 15.0  # keeps the exponentials within the precision of the linear solver


def get_mechanism_limits(limits: "Limits") -> Floats:
    return np.array([getattr(limits, key) for key in MECHANISM_LIMITS.values()])


def compute_margins(result: "FormingResult", limits: Floats) -> Floats:
    """Return the margins (mechanisms, N), which are NaN where the sheet does not reach."""
    min_thickness_mm, max_gap_mm, max_temperature_c, max_webbing = limits
    # A stiffer sheet is equivalent to a lower pressure, so early contact counts as a negative gap.
    slope_mm = np.minimum(_GAP_PER_RADIUS * result.free_radius_mm, _MAX_GAP_SLOPE * max_gap_mm)
    contact_fraction = np.maximum(result.contact_pressure_fraction, _MIN_CONTACT_FRACTION)
    signed_gap_mm = result.gap_mm - slope_mm * (1 / contact_fraction - 1)
    margins = [
        np.log(min_thickness_mm / result.thickness_mm) / LOG_THICKNESS_UNIT,
        (np.arcsinh(signed_gap_mm / (_GAP_KNEE * max_gap_mm)) - _GAP_OFFSET) / _GAP_UNIT,
        (result.temperature_c - max_temperature_c) / TEMPERATURE_UNIT_K,
        (result.excess_width / max_webbing - 1) / _WEBBING_UNIT,
    ]
    return np.clip(margins, -_MAX_MARGIN, _MAX_MARGIN)


def to_quantity(xp: ModuleType, mechanism: int, margin: Any, limit: Any) -> Any:
    """Invert `compute_margins` for one mechanism. A gap is negative where the sheet made early contact."""
    if mechanism == THINNING:
        return limit * xp.exp(-LOG_THICKNESS_UNIT * margin)
    if mechanism == BRIDGING:
        return _GAP_KNEE * limit * xp.sinh(_GAP_UNIT * margin + _GAP_OFFSET)
    if mechanism == OVERHEATING:
        return limit + TEMPERATURE_UNIT_K * margin
    return limit * (1 + _WEBBING_UNIT * margin)


def pool_margins(grid: Grid, margins: Floats) -> Floats:
    """Return a soft maximum of `margins` (..., N) over each node's neighbourhood, ignoring NaN.

    It equals the margin inside a large patch, and is lower at an isolated peak.
    """
    columns = margins.reshape(-1, len(grid)).T
    # Relative to the typical peak, so that the result does not depend on the limit.
    reference = np.nanquantile(columns, 0.99, axis=0)
    weights = np.nan_to_num(np.exp(np.clip(columns - reference, -_MAX_POOLED_MARGIN, _MAX_POOLED_MARGIN)))
    means = compute_neighbourhood_mean(grid, weights, compute_patch_radius_mm(grid))
    pooled = reference + np.log(np.maximum(means, np.exp(-_MAX_POOLED_MARGIN)))
    return np.asarray(pooled.T.reshape(margins.shape))
