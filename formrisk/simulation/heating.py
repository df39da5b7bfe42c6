"""The sheet's temperature at the start of forming, as a mean through its thickness."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq

from formrisk.core.arrays import Floats
from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.simulation.conditions import CONDITIONS
from formrisk.simulation.irradiance import compute_irradiance, compute_zone_fluxes, get_bank_bounds
from formrisk.simulation.radiation import STEFAN_BOLTZMANN, ZERO_C
from formrisk.simulation.recipe import FormingConstants, HeaterBank, Oven, Recipe

_STEP_COUNT = 40  # for each of heating and transfer
_IRRADIANCE_LEVEL_COUNT = 256
_LOG_FLUX_STEP = 0.1
_MAX_TILT_DEG = 45
_MAX_OUTSIDE_FRACTION = 0.5


class SheetTemperatureError(InputError):
    """The recipe of one run does not leave a sheet that can be simulated."""


def compute_sheet_temperatures(machine_xy: Floats, recipe: Recipe, constants: FormingConstants) -> Floats:
    """Return the temperature in °C at each of `machine_xy` (n, 2), after heating and transfer.

    Raises `SheetTemperatureError` if most points degrade or lie outside the heaters. A sheet that is merely
    outside its forming window is returned, and the design checks report it.
    """
    if isinstance(recipe.heating, Oven):
        temperature_c = _simulate_oven(machine_xy, recipe.heating, recipe.sheet_thickness_mm, constants)
    else:
        temperature_c = np.full(len(machine_xy), float(recipe.heating))
    median_c, limit_c = float(np.median(temperature_c)), constants.degradation_temperature_c
    if median_c > limit_c:
        raise SheetTemperatureError(
            Message("forming.degraded_sheet", temperature_c=median_c, limit_c=limit_c)
        )
    return temperature_c


def check_sheet_orientation(machine_to_clamp: Floats, recipe: Recipe) -> None:
    """Raise if `recipe` has footprints, and the clamp plane is too steep to project them along Z."""
    angle_deg = float(np.degrees(np.arccos(min(abs(machine_to_clamp[2, 2]), 1))))
    if angle_deg > _MAX_TILT_DEG and isinstance(recipe.heating, Oven) and _list_footprints(recipe.heating):
        raise SheetTemperatureError(
            Message("forming.tilted_sheet", angle_deg=angle_deg, limit_deg=_MAX_TILT_DEG)
        )


def _list_footprints(oven: Oven) -> list[Floats]:
    return [bank.footprints_mm for bank in oven.banks if bank.footprints_mm is not None]


def _check_sheet_position(machine_xy: Floats, footprints_mm: Floats) -> None:
    low, high = get_bank_bounds(footprints_mm)
    outside_fraction = float(((machine_xy < low) | (machine_xy > high)).any(axis=1).mean())
    if outside_fraction > _MAX_OUTSIDE_FRACTION:
        x, y = (machine_xy.min(axis=0) + machine_xy.max(axis=0)) / 2
        raise SheetTemperatureError(
            Message(
                "forming.sheet_outside_heaters",
                fraction=outside_fraction,
                x_min=low[0],
                x_max=high[0],
                y_min=low[1],
                y_max=high[1],
                x=x,
                y=y,
            )
        )


def _simulate_oven(
    machine_xy: Floats, oven: Oven, thickness_mm: float, constants: FormingConstants
) -> Floats:
    if footprints := _list_footprints(oven):
        _check_sheet_position(machine_xy, np.concatenate(footprints))
    irradiance = np.zeros(len(machine_xy))
    for bank in oven.banks:
        irradiance += compute_irradiance(machine_xy, bank, oven.ambient_temperature_c, constants)
    # Points differ only in their irradiance, so the heat balance is integrated for a table of levels.
    levels = np.linspace(irradiance.min(), irradiance.max(), _IRRADIANCE_LEVEL_COUNT)
    return np.interp(irradiance, levels, _integrate_cycle(levels, oven, thickness_mm, constants))


def compute_zone_anomalies(oven: Oven, thickness_mm: float, constants: FormingConstants) -> Floats:
    """Return the temperature rise (Z,) under each zone alone, relative to that under their mean, minus 1.

    It is linearised in the flux, so that the anomaly under several zones is a weighted mean.
    """
    ambient_c = oven.ambient_temperature_c
    fluxes = np.sum([compute_zone_fluxes(bank, ambient_c, constants) for bank in oven.banks], axis=0)
    if not fluxes.any():
        return np.zeros(len(fluxes))
    levels = fluxes.mean() * np.exp([-_LOG_FLUX_STEP, _LOG_FLUX_STEP])
    low_k, high_k = np.maximum(_integrate_cycle(levels, oven, thickness_mm, constants) - ambient_c, 1e-6)
    return np.asarray(np.log(high_k / low_k) / (2 * _LOG_FLUX_STEP) * (fluxes / fluxes.mean() - 1))


def find_heating_time(
    banks: Sequence[HeaterBank],
    transfer_time_s: float,
    ambient_c: float,
    thickness_mm: float,
    constants: FormingConstants,
) -> float:
    """Return the time in s after which the zones' mean flux leaves the sheet at its forming temperature."""
    irradiance = np.array([sum(compute_zone_fluxes(bank, ambient_c, constants).mean() for bank in banks)])

    def compute_excess_k(heating_time_s: float) -> float:
        oven = Oven((), heating_time_s, transfer_time_s, ambient_c)
        temperature_c = _integrate_cycle(irradiance, oven, thickness_mm, constants)[0]
        return float(temperature_c - constants.forming_temperature_c)

    max_time_s = CONDITIONS["heating_time"].limits[1]
    if compute_excess_k(0) * compute_excess_k(max_time_s) > 0:
        raise SheetTemperatureError(
            Message("forming.unreachable_temperature", temperature_c=constants.forming_temperature_c)
        )
    return float(brentq(compute_excess_k, 0, max_time_s, rtol=1e-4))


def _integrate_cycle(
    irradiance: Floats, oven: Oven, thickness_mm: float, constants: FormingConstants
) -> Floats:
    """Return the temperature in °C after heating at `irradiance`, the sum over both faces, and transfer.

    Each step solves the linearised heat balance exactly, which is of second order and stable for any step.
    """
    capacity = constants.density_kg_m3 * constants.specific_heat_j_kg_k * thickness_mm / 1000
    radiation, convection = 2 * constants.emissivity * STEFAN_BOLTZMANN, 2 * constants.convection_w_m2_k
    ambient_k = oven.ambient_temperature_c + ZERO_C
    kelvin = np.full(len(irradiance), ambient_k)
    # Early steps are shorter, because a thin sheet reaches equilibrium in a small part of the duration.
    step_fractions = np.diff(np.linspace(0, 1, _STEP_COUNT + 1) ** 2)
    for duration_s, absorbed in (
        (oven.heating_time_s, constants.emissivity * irradiance),
        (oven.transfer_time_s, 0.0),
    ):
        for step_s in duration_s * step_fractions:
            net_flux = absorbed - radiation * (kelvin**4 - ambient_k**4) - convection * (kelvin - ambient_k)
            conductance = 4 * radiation * kelvin**3 + convection
            kelvin = kelvin - net_flux / conductance * np.expm1(-conductance * step_s / capacity)
    return kelvin - ZERO_C
