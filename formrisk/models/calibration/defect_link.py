"""Turns simulated margins into the probability of a defect, and assigns the mechanisms to defect types.

`xp` is NumPy or `jax.numpy`. Leading axes broadcast, as in the emulator.
"""

from types import ModuleType
from typing import Any

import numpy as np

from formrisk.core.forming_response import MECHANISMS, OVERHEATING, THINNING
from formrisk.models.calibration.emulator import Emulator, SheetState
from formrisk.models.calibration.parameters import Parameters
from formrisk.simulation.margins import LOG_THICKNESS_UNIT, TEMPERATURE_UNIT_K

# Prior standard deviations, in margins. For an assumed limit they are 25% of the thickness, a factor of 2 in
# the gap, 8 K, and 45% of the webbing.
_LIMIT_STDS = np.array([4.2, 2.5, 2.7, 3.0])
_SET_LIMIT_STD_FRACTION = 0.5  # a limit that the manifest sets still has to absorb the solver's bias
_PATCH_LIMIT_STD = 1.5
_LOG_SHARPNESS_STD = 0.3
_HEAT_EFFECT_STD = 0.3
_ACTIVITY_LOG_ODDS = (3.0, 1.5)  # mean and standard deviation
_GAUGE_EXPONENT_LOG_ODDS = (-2.0, 2.5)
_CLASS_AFFINITY_STD = 2.0
_IS_OVERHEATING = np.arange(len(MECHANISMS)) == OVERHEATING
_IS_THINNING = np.arange(len(MECHANISMS)) == THINNING
_MAX_LOG_ODDS = 40.0


def compute_limit_margins(
    xp: ModuleType, parameters: Parameters, is_limit_set: Any, log_gauge_ratio: Any
) -> Any:
    """Return each calibrated limit (..., mechanisms), as a margin over the limit of the manifest."""
    margins = parameters.limit * _LIMIT_STDS * xp.where(is_limit_set, _SET_LIMIT_STD_FRACTION, 1)
    # An assumed thickness limit is a fraction of the gauge, but most plants have one value in mm.
    exponent = _sigmoid(
        xp, _GAUGE_EXPONENT_LOG_ODDS[0] + _GAUGE_EXPONENT_LOG_ODDS[1] * parameters.gauge_exponent
    )
    return margins + ((1 - exponent) * log_gauge_ratio / LOG_THICKNESS_UNIT)[..., None] * _IS_THINNING


def restore_temperature(xp: ModuleType, margins: Any, emulator: Emulator, state: SheetState) -> Any:
    """Return `margins` (..., 2, mechanisms, n) with overheating relative to its limit, not to the mean."""
    mean_margin = (state.mean_c - emulator.limits[..., OVERHEATING]) / TEMPERATURE_UNIT_K
    absolute = margins * state.rise_ratio[..., None, None, None] + mean_margin[..., None, None, None]
    return xp.where(_IS_OVERHEATING[:, None], absolute, margins)


def compute_defect_probabilities(
    xp: ModuleType, parameters: Parameters, margins: Any, emulator: Emulator, state: SheetState
) -> Any:
    """Return the probability (..., mechanisms, n) of a defect from each mechanism.

    A node is defective if it is past the limit, and its patch is large or severe enough to be noticed.
    `margins` (..., 2, mechanisms, n) are interpolated with the weights of `state`.
    """
    relative_heat = margins[..., 0, OVERHEATING, None, :] * ~_IS_OVERHEATING[:, None]
    limit = compute_limit_margins(xp, parameters, emulator.is_limit_set, emulator.log_gauge_ratio)[
        ..., None, :, None
    ]
    excess = restore_temperature(xp, margins, emulator, state) - limit
    patch_excess = (
        excess[..., 1, :, :]
        - _PATCH_LIMIT_STD * parameters.patch_limit[..., None]
        + _HEAT_EFFECT_STD * parameters.heat_effect[..., None] * relative_heat
    )
    sharpness = xp.exp(_LOG_SHARPNESS_STD * parameters.sharpness)[..., None]
    activity = _sigmoid(xp, _ACTIVITY_LOG_ODDS[0] + _ACTIVITY_LOG_ODDS[1] * parameters.activity)[..., None]
    return activity * _sigmoid(xp, sharpness * excess[..., 0, :, :]) * _sigmoid(xp, sharpness * patch_excess)


def compute_class_fractions(xp: ModuleType, parameters: Parameters) -> Any:
    """Return the fraction (..., mechanisms, classes) of a mechanism's defects that have each type."""
    weights = xp.exp(_CLASS_AFFINITY_STD * parameters.class_affinity)
    return weights / weights.sum(axis=-1, keepdims=True)


def _sigmoid(xp: ModuleType, log_odds: Any) -> Any:
    return 1 / (1 + xp.exp(-xp.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)))
