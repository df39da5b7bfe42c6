"""Interpolates a run's ensemble at any constants, with a Gaussian process that all nodes share.

`xp` is NumPy or `jax.numpy`. Leading axes broadcast: they are cases in training and samples in prediction.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from formrisk.core.arrays import Bools, Floats
from formrisk.core.forming_response import (
    AXIS_COUNT,
    HEAT,
    SOFTENING,
    SOFTENING_STEP,
    STIFFNESS,
    STIFFNESS_STEP,
    THINNING,
    FormingResponse,
    map_coordinate,
)

# By axis, rounded from the marginal likelihood of simulated ensembles. No label or measurement informs them.
_LENGTH_SCALES = np.array([1.2, 6, 2.5, 10, 20, 10])
_TREND_VARIANCES = np.array([1, 0.02, 0.05, 0.005, 0.002, 0.02])
_NOISE_VARIANCE = 0.02  # of the solver's discretisation, relative to the kernel
# The mean temperature depends on only two axes and has no noise, so it has its own process.
_OVEN_AXES = slice(2, 4)
_OVEN_LENGTH_SCALE, _OVEN_NOISE_VARIANCE = 2.0, 1e-4
_MAX_COORDINATE = 3.2  # the response is held constant beyond it


class Emulator(NamedTuple):
    """The arrays of one `FormingResponse` that do not depend on the node, padded to M members."""

    coordinates: Any  # (M, axes)
    inverse_kernel: Any  # (M, M)
    member_fraction: Any  # (M,) equal for all members, and zero for padding
    is_axis_varied: Any  # (axes,)
    is_constant_free: Any  # (roles,)
    mean_log_rise: Any  # (terms,)
    log_rise_coefficients: Any  # (M, terms) of the kernel over the oven's axes
    material_priors: Any  # (3, 2) `get_coefficients` of the modulus and the softening
    softening_k: Any  # () the default
    ambient_c: Any  # ()
    window_c: Any  # (3,)
    limits: Any  # (mechanisms,)
    is_limit_set: Any  # (mechanisms,)
    log_gauge_ratio: Any  # () see `compute_log_gauge_ratio`


class SheetState(NamedTuple):
    weights: Any  # (M,) of the members
    mean_c: Any  # () of the sheet
    rise_ratio: Any  # () of the sheet's temperature rise to that of the members


def compute_log_gauge_ratio(limits: Floats, is_limit_set: Bools, reference_limit_mm: float) -> float:
    """Return how far a run's gauge is from the training runs', or 0 if its thickness limit is not assumed."""
    is_assumed = reference_limit_mm and not is_limit_set[THINNING]
    return float(np.log(limits[THINNING] / reference_limit_mm)) if is_assumed else 0.0


def build_emulator(
    response: FormingResponse, padded_count: int = 0, reference_limit_mm: float = 0
) -> Emulator:
    coordinates = response.coordinates
    member_count = len(coordinates)
    padding = (0, max(padded_count - member_count, 0))
    kernel = _compute_kernel(np, coordinates, coordinates[None]) + _NOISE_VARIANCE * np.eye(member_count)
    oven_kernel = _compute_oven_kernel(np, coordinates, coordinates[None])
    oven_kernel += _OVEN_NOISE_VARIANCE * np.eye(member_count)
    mean_log_rise = response.log_rise.mean(axis=0)
    return Emulator(
        np.pad(coordinates, (padding, (0, 0))),
        np.pad(np.linalg.inv(kernel), padding),
        np.pad(np.full(member_count, 1 / member_count), padding),
        coordinates.any(axis=0),
        np.array([not prior.is_fixed for prior in response.priors]),
        mean_log_rise,
        np.pad(np.linalg.solve(oven_kernel, response.log_rise - mean_log_rise), (padding, (0, 0))),
        np.array([response.priors[role].get_coefficients() for role in (STIFFNESS, SOFTENING)]).T,
        np.array(response.priors[SOFTENING].value),
        np.array(response.ambient_c),
        np.array(response.window_c),
        response.limits,
        response.is_limit_set,
        np.array(compute_log_gauge_ratio(response.limits, response.is_limit_set, reference_limit_mm)),
    )


def compute_sheet_state(xp: ModuleType, emulator: Emulator, constants: Any) -> SheetState:
    """Return the state of the sheet at the prior coordinates `constants` (..., roles)."""
    constants = xp.clip(constants, -_MAX_COORDINATE, _MAX_COORDINATE) * emulator.is_constant_free
    _, gain, skew = (emulator.material_priors[..., index, :] for index in range(3))
    log_ratios = map_coordinate(xp, constants[..., : SOFTENING + 1], 0, gain, skew)
    other_axes = constants[..., SOFTENING + 1 : AXIS_COUNT]

    # The oven's constants set the mean temperature, which acts on the sheet through its modulus.
    kernel = _compute_oven_kernel(xp, constants, emulator.coordinates)
    coefficients = emulator.mean_log_rise + (kernel[..., None] * emulator.log_rise_coefficients).sum(axis=-2)
    rise_k = xp.exp(
        sum(coefficients[..., k] * constants[..., HEAT] ** k for k in range(coefficients.shape[-1]))
    )
    normal_rise_k = emulator.window_c[..., 1] - emulator.ambient_c
    softening_k = emulator.softening_k * xp.exp(log_ratios[..., SOFTENING])
    material_axes = [
        (log_ratios[..., STIFFNESS] - (rise_k - normal_rise_k) / softening_k) / STIFFNESS_STEP,
        (log_ratios[..., SOFTENING] - xp.log(rise_k / normal_rise_k)) / SOFTENING_STEP,
    ]
    point = xp.concatenate([xp.stack(material_axes, axis=-1), other_axes], axis=-1)
    return SheetState(
        _compute_weights(xp, emulator, point), emulator.ambient_c + rise_k, rise_k / normal_rise_k
    )


def _compute_weights(xp: ModuleType, emulator: Emulator, point: Any) -> Any:
    point = xp.clip(point, -_MAX_COORDINATE, _MAX_COORDINATE) * emulator.is_axis_varied
    kernel = _compute_kernel(xp, point, emulator.coordinates)
    weights = (kernel[..., None] * emulator.inverse_kernel).sum(axis=-2)
    # Weights that sum to one reproduce a field that is equal in all members.
    return weights + (1 - weights.sum(axis=-1, keepdims=True)) * emulator.member_fraction


def _compute_oven_kernel(xp: ModuleType, point: Any, coordinates: Any) -> Any:
    offsets = point[..., None, _OVEN_AXES] - coordinates[..., _OVEN_AXES]
    return xp.exp(-((offsets / _OVEN_LENGTH_SCALE) ** 2).sum(axis=-1) / 2)


def _compute_kernel(xp: ModuleType, point: Any, coordinates: Any) -> Any:
    """Return the covariance (..., M): a squared exponential, plus a linear trend for extrapolation."""
    point = point[..., None, :]
    squared_distance = (((point - coordinates) / _LENGTH_SCALES) ** 2).sum(axis=-1)
    return xp.exp(-squared_distance / 2) + 1 + (point * coordinates * _TREND_VARIANCES).sum(axis=-1)
