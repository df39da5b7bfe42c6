"""How one run's forming simulation responds to the unknown constants. It depends on no evidence."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from formrisk.core.arrays import Array, Bools, Floats
from formrisk.core.forming_constants import Scale
from formrisk.core.records import digest, record, value_record
from formrisk.core.surface import Grid
from formrisk.core.zone_heating import ZoneHeating

# The simulated causes of a defect, each with the key of `forming.limits` that bounds it.
MECHANISM_LIMITS = {
    "thinning": "min_thickness_mm",
    "bridging": "max_gap_mm",
    "overheating": "max_temperature_c",
    "webbing": "max_webbing",
}
MECHANISMS = tuple(MECHANISM_LIMITS)
THINNING, BRIDGING, OVERHEATING, WEBBING = range(len(MECHANISMS))

# The roles of the calibrated constants. The first six are also the axes of the ensemble.
CONSTANT_ROLES = ("stiffness", "softening", "distance", "edge_loss", "hardening", "friction", "heat")
STIFFNESS, SOFTENING, HEAT = 0, 1, 6
AXIS_COUNT = 6
# The change in the natural logarithm of the modulus and of `softening_k`, per unit of the first two axes.
STIFFNESS_STEP, SOFTENING_STEP = 0.76, 0.35
RANGE_IN_STDS = 2.0  # from the default value to either end of a plausible range


@value_record
class ConstantPrior:
    """A prior in which a standard normal coordinate of -2, 0 and 2 gives `low`, `value` and `high`."""

    name: str  # a field of `FormingConstants`
    value: float
    low: float
    high: float
    scale: Scale = "linear"

    @property
    def is_fixed(self) -> bool:
        return self.low == self.high

    def get_coefficients(self) -> tuple[float, float, float]:
        """Return the arguments of `map_coordinate`, which gives the logarithm if `scale` is "log"."""
        low, value, high = (np.log if self.scale == "log" else np.array)([self.low, self.value, self.high])
        if self.is_fixed:
            return float(value), 0.0, 1.0
        below, above = np.maximum([value - low, high - value], 0.01 * (high - low))
        skew = float(np.log(above / below) / RANGE_IN_STDS)
        skew = skew if abs(skew) > 1e-3 else 1e-3
        return float(value), float(above / np.expm1(RANGE_IN_STDS * skew)), skew

    def to_value(self, coordinate: Floats | float) -> Floats:
        if self.is_fixed:
            return np.full(np.shape(coordinate), self.value)
        mapped = map_coordinate(np, coordinate, *self.get_coefficients())
        return np.asarray(np.exp(mapped) if self.scale == "log" else np.maximum(mapped, 0))


def map_coordinate(xp: ModuleType, coordinate: Any, centre: Any, gain: Any, skew: Any) -> Any:
    """Return a smooth, increasing function of `coordinate`. `xp` is NumPy or `jax.numpy`."""
    return centre + gain * xp.expm1(skew * coordinate)


@record
class FormingResponse:
    """M simulations of one run, on the N nodes of its grid.

    A margin is the excess of a mechanism's quantity over its limit, in the units of `simulation.margins`.
    Each member's sheet is scaled to a mean of the forming temperature, so that none is too cold to form. A
    hotter sheet is equivalent to a member with a lower modulus.
    """

    grid: Grid
    # (M, 2, mechanisms, N) float16: the margin at each node, then that of its neighbourhood. For overheating,
    # it is relative to the mean temperature of the sheet instead of the limit.
    margins: Array
    coordinates: Floats  # (M, AXIS_COUNT); zero on an axis that is not varied
    # (M, terms) polynomial in the heat coordinate, for the logarithm of the mean rise above `ambient_c`
    log_rise: Floats
    ambient_c: float
    window_c: tuple[float, float, float]  # the minimum, normal and maximum forming temperature
    priors: tuple[ConstantPrior, ...]  # in the order of `CONSTANT_ROLES`
    limits: Floats  # (mechanisms,) in the units of `forming.limits`
    is_limit_set: Bools  # (mechanisms,) whether the manifest sets it
    is_reached: Bools  # (N,) the margins of other nodes are placeholders
    gap_sign: Floats  # (N,) the cosine between the node's normal and the direction in which a gap opens
    nominal_risk: Floats | None = None  # (N,) `risk` with the default constants, if that simulation succeeded
    zone_heating: ZoneHeating | None = None  # if the zones have no layout, so that the sheet is uniform

    @property
    def setup_id(self) -> int:
        return compute_setup_id(self.priors, self.window_c)


def compute_setup_id(priors: Sequence[ConstantPrior], window_c: Sequence[float]) -> int:
    """Return an ID of the material and the default constants. Runs with one ID share calibrated constants."""
    values = [(prior.name, prior.value) for prior in priors]
    return int(digest(values, tuple(window_c))[:12], 16)
