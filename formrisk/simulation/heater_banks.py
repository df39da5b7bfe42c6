"""Reads the setting of every heater zone of one run, and fills in missing zones."""

from collections.abc import Iterator

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.errors import InputError
from formrisk.core.inputs import MAX_POWER_PERCENT, HeaterLayer, Inputs, Reading
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.simulation.assumptions import Assumption
from formrisk.simulation.conditions import MissingConditionError
from formrisk.simulation.missing_zones import LayerSettings, fill_missing_zones
from formrisk.simulation.radiation import STEFAN_BOLTZMANN, ZERO_C, compute_emitted_energy
from formrisk.simulation.recipe import HeaterBank, ZoneUnit

MAX_ZONE_SETTINGS = {"°C": 2500, "%": MAX_POWER_PERCENT}  # halogen filaments reach about 2,200 °C


@record
class ResolvedBanks:
    banks: tuple[HeaterBank, ...]
    assumptions: tuple[Assumption, ...]


def resolve_heater_banks(inputs: Inputs, heating_time_s: float | None) -> ResolvedBanks:
    """Return one bank for each heater layer. With `heating_time_s`, a zone's history replaces its setting."""
    settings_by_layer = {name: _read_settings(layer, inputs) for name, layer in inputs.heaters.items()}
    sheet_unit = _resolve_unit(inputs.heater_unit, np.concatenate(list(settings_by_layer.values())))
    layers: dict[str, LayerSettings] = {}
    units: dict[str, ZoneUnit] = {}
    assumptions = []
    if not inputs.heater_unit:
        assumptions.append(Assumption("heaters.unit", sheet_unit, "", Message("forming.inferred_zone_unit")))
    for name, layer in inputs.heaters.items():
        settings, unit = settings_by_layer[name], sheet_unit
        is_imputed = np.array(
            [inputs.process.get(zone, Reading(None)).imputed for zone in layer.zone_channels]
        )
        recorded_c = _average_history(layer, heating_time_s)
        is_recorded = np.isfinite(recorded_c)
        # A bank has one unit, so percentages are replaced only by a history of every zone.
        if is_recorded.all() or (is_recorded.any() and unit == "°C"):
            settings, unit = np.where(is_recorded, recorded_c, settings), "°C"
            is_imputed &= ~is_recorded
            assumptions.append(
                Assumption(f"heaters.{name}.history_start", 0.0, "s", Message("forming.history_start"))
            )
        _check_settings(name, layer, settings, unit)
        layers[name], units[name] = LayerSettings(settings, is_imputed, layer.layout_mm), unit
    banks = []
    for name, layer in inputs.heaters.items():
        opposite = next((layers[other] for other in layers if other != name), None)
        filled = fill_missing_zones(layers[name], opposite)
        bank = HeaterBank(layer.layout_mm, filled.values.clip(0, MAX_ZONE_SETTINGS[units[name]]), units[name])
        banks.append(bank)
        assumptions += _list_layout_assumptions(name, layer)
        for zone in np.flatnonzero(~layers[name].is_measured):
            channel = layer.zone_channels[zone]
            basis = (
                Message("forming.regressed_zone", channel=channel)
                if filled.uses_opposite_layer[zone]
                else Message("forming.filled_zone", channel=channel)
            )
            assumptions.append(
                Assumption(f"heaters.{name}.{zone + 1}", float(bank.settings[zone]), bank.unit, basis)
            )
    return ResolvedBanks(tuple(banks), tuple(assumptions))


def _read_settings(layer: HeaterLayer, inputs: Inputs) -> Floats:
    """Return each zone's setting, or NaN if it has none from before forming."""
    settings = np.full(len(layer.zone_channels), np.nan)
    for zone, reading in enumerate(map(inputs.process.get, layer.zone_channels)):
        if reading and reading.timing == "pre_process" and isinstance(reading.value, int | float):
            settings[zone] = reading.value
    return settings


def _resolve_unit(unit: str, settings: Floats) -> ZoneUnit:
    if unit not in ("", "°C", "%"):
        raise InputError(Message("forming.unsupported_zone_unit", unit=unit))
    # Zones at 100 °C or less could not soften a sheet.
    return "°C" if unit == "°C" or (not unit and (settings > MAX_POWER_PERCENT).any()) else "%"


def _average_history(layer: HeaterLayer, heating_time_s: float | None) -> Floats:
    """Return the constant temperature that emits as much as each zone's history; NaN without a history."""
    temperatures_c = np.full(len(layer.zone_channels), np.nan)
    if heating_time_s and layer.history_s is not None and layer.history_c is not None:
        is_recorded = np.isfinite(layer.history_c).any(axis=0)
        times = np.array([0, heating_time_s])
        (energy,) = compute_emitted_energy(layer.history_s, layer.history_c[:, is_recorded], times)
        temperatures_c[is_recorded] = (energy / heating_time_s / STEFAN_BOLTZMANN) ** 0.25 - ZERO_C
    return temperatures_c


def _check_settings(name: str, layer: HeaterLayer, settings: Floats, unit: ZoneUnit) -> None:
    limit = MAX_ZONE_SETTINGS[unit]
    for channel, setting in zip(layer.zone_channels, settings, strict=True):
        if setting < 0 or setting > limit:
            subject = Message("forming.zone_subject", channel=channel, value=setting, unit=unit)
            raise InputError(
                Message("forming.implausible_value", subject=subject, low=0, high=limit, unit=unit)
            )
    missing_count = int(np.isnan(settings).sum())
    if 2 * missing_count > len(settings):
        raise MissingConditionError(
            Message(
                "forming.missing_zones", layer=name, missing_count=missing_count, zone_count=len(settings)
            )
        )


def _list_layout_assumptions(name: str, layer: HeaterLayer) -> Iterator[Assumption]:
    if layer.layout_status is None:
        yield Assumption(f"heaters.{name}.footprints", "uniform", "", Message("forming.uniform_layer"))
    elif layer.layout_status == "assumed":
        yield Assumption(f"heaters.{name}.footprints", "assumed", "", Message("forming.assumed_layout"))
