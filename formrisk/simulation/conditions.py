"""Reads each entry of `forming.conditions` from a constant or a process channel, in a fixed unit."""

import math
import re
from collections.abc import Collection, Sequence

from formrisk.core.errors import InputError, build_suggestion
from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message, Text
from formrisk.core.records import record
from formrisk.intake.tables.name_normalization import fold
from formrisk.intake.tables.number_parsing import AmbiguousNumberError, Quantity, parse_number
from formrisk.intake.tables.units import convert, is_same_unit, is_unit, split_unit
from formrisk.simulation.assumptions import Assumption

_ATMOSPHERE_KPA = 101.325
MAX_VACUUM_KPA = 104  # the atmospheric pressure in high-pressure weather
# A positive reading below this is as plausible an absolute pressure as a pressure difference.
_MIN_UNAMBIGUOUS_KPA = 50
_ABSOLUTE_PRESSURE_PATTERN = re.compile(r"(?<![a-z])abs(olute?)?(?![a-z])|절대", re.IGNORECASE)


class MissingConditionError(InputError):
    """A run lacks a value that cannot be assumed, so its simulation is unknown. Other runs are unaffected."""


@record
class ConditionDefinition:
    units: tuple[str, ...]  # the unit of the result, then others that a channel without a unit may be in
    limits: tuple[float, float]  # of the values that a forming process can have


CONDITIONS = {
    "sheet_thickness": ConditionDefinition(("mm", "inch", "um"), (0.02, 25)),
    "heating_time": ConditionDefinition(("s", "min"), (0.5, 1800)),
    "pressure": ConditionDefinition(("kPa", "bar", "MPa", "mbar", "mmHg", "cmHg", "psi"), (0.5, 3000)),
    "mould_temperature": ConditionDefinition(("°C", "°F"), (0, 250)),
    "ambient_temperature": ConditionDefinition(("°C", "°F"), (-5, 60)),
    "transfer_time": ConditionDefinition(("s",), (0, 120)),
    "sheet_temperature": ConditionDefinition(("°C", "°F"), (30, 450)),
}


@record
class ConditionValue:
    value: float
    assumptions: tuple[Assumption, ...]


def parse_constant(name: str, text: str) -> Quantity | None:
    """Return the constant that the condition `name` is set to, or None if `text` names a channel."""
    try:
        quantity = parse_number(text.strip(), {".": "."})
    except AmbiguousNumberError as error:
        raise InputError(Message("forming.invalid_constant", name=name, reason=error.args[0])) from error
    return quantity if quantity and (not quantity.unit or is_unit(quantity.unit)) else None


def find_channel(text: str, channels: Collection[str]) -> str | None:
    """Return the channel that `text` names. `text` may end in a unit in brackets."""
    keys = (fold(text), fold(split_unit(text)[0]))
    return next((channel for key in keys for channel in channels if fold(channel) == key), None)


def check_condition_source(name: str, forming: Forming, runs: Sequence[Inputs]) -> None:
    """Raise unless the condition `name` is a valid constant, or a pre-process channel of one of `runs`."""
    text = forming.conditions[name]
    if parse_constant(name, text):
        read_condition(name, forming, Inputs())
        return
    channels = sorted({channel for inputs in runs for channel in inputs.process})
    channel = find_channel(text, channels)
    if channel is None:
        raise InputError(
            Message(
                "forming.unknown_channel",
                name=name,
                text=text,
                unit=CONDITIONS[name].units[0],
                suggestion=build_suggestion(text, channels),
            )
        )
    if any(inputs.process[channel].timing == "post_process" for inputs in runs if channel in inputs.process):
        raise InputError(Message("forming.post_process_channel", name=name, channel=channel))


def read_condition(name: str, forming: Forming, inputs: Inputs) -> ConditionValue | None:
    """Return the value of the condition `name`, or None if it is not set or its reading is blank."""
    if (text := forming.conditions.get(name)) is None:
        return None
    definition, assumptions = CONDITIONS[name], []
    if constant := parse_constant(name, text):
        if not constant.unit:
            raise InputError(Message("forming.missing_unit", name=name, text=text, unit=definition.units[0]))
        quantity, subject = constant, Message("forming.constant_subject", name=name, text=text)
    elif reading := _read_channel(name, text, inputs):
        quantity = reading
        subject = Message(
            "forming.reading_subject",
            name=name,
            channel=text,
            value=f"{reading.value:g} {reading.unit}".strip(),
        )
        if not quantity.unit:
            quantity = Quantity(quantity.value, _infer_unit(name, text, quantity.value, subject))
            basis = Message("forming.inferred_unit", channel=text)
            assumptions.append(Assumption(f"conditions.{name}", quantity.value, quantity.unit, basis))
    else:
        return None

    unit, (low, high) = definition.units[0], definition.limits
    value = convert(quantity.value, quantity.unit, unit)
    if value is None:
        raise InputError(Message("forming.wrong_dimension", subject=subject, units=definition.units))
    if name == "pressure":
        if forming.pressure_reference is None and value > 0:
            is_ambiguous = is_same_unit(quantity.unit, "Torr") or _ABSOLUTE_PRESSURE_PATTERN.search(text)
            if is_ambiguous or (not constant and value < _MIN_UNAMBIGUOUS_KPA):
                raise InputError(Message("forming.ambiguous_pressure", subject=subject))
            assumptions.append(
                Assumption("pressure_reference", "gauge", "", Message("forming.gauge_pressure"))
            )
        value = _compute_pressure_difference(value, forming.pressure_reference == "absolute", subject)
    if not low <= value <= high:
        raise InputError(Message("forming.implausible_value", subject=subject, low=low, high=high, unit=unit))
    return ConditionValue(value, tuple(assumptions))


def to_source_quantity(name: str, forming: Forming, inputs: Inputs, value: float) -> Quantity:
    """Invert `read_condition`: return the reading or constant that gives the condition `name` this `value`.

    A pressure stays on the side of the atmosphere that the run has. The condition must have a valid value.
    """
    text, base_unit = forming.conditions[name], CONDITIONS[name].units[0]
    quantity = parse_constant(name, text) or _read_channel(name, text, inputs)
    assert quantity is not None
    unit = quantity.unit or _infer_unit(name, text, quantity.value, text)
    if name == "pressure":
        zero_kpa = _ATMOSPHERE_KPA if forming.pressure_reference == "absolute" else 0.0
        value = zero_kpa + math.copysign(value, (convert(quantity.value, unit, base_unit) or 0) - zero_kpa)
    return Quantity(convert(value, base_unit, unit) or 0.0, unit)


def _read_channel(name: str, text: str, inputs: Inputs) -> Quantity | None:
    channel = find_channel(text, inputs.process)
    if channel is None or (reading := inputs.process[channel]).value is None:
        return None
    if reading.timing == "post_process":
        raise InputError(Message("forming.post_process_channel", name=name, channel=channel))
    if isinstance(reading.value, str):
        raise InputError(
            Message("forming.non_numeric_channel", name=name, channel=channel, value=reading.value)
        )
    return Quantity(float(reading.value), reading.unit or split_unit(text)[1])


def _infer_unit(name: str, channel: str, value: float, subject: Text) -> str:
    """Return the only usual unit in which `value` is plausible."""
    units, (low, high) = CONDITIONS[name].units, CONDITIONS[name].limits
    magnitude = abs(value) if name == "pressure" else value
    plausible_units = [unit for unit in units if low <= (convert(magnitude, unit, units[0]) or 0) <= high]
    if len(plausible_units) > 1:
        raise InputError(
            Message(
                "forming.ambiguous_unit",
                subject=subject,
                units=plausible_units,
                example=f"{channel} ({plausible_units[0]})",
            )
        )
    return (plausible_units or units)[0]


def _compute_pressure_difference(pressure_kpa: float, is_absolute: bool, subject: Text) -> float:
    gauge_kpa = pressure_kpa - _ATMOSPHERE_KPA if is_absolute else pressure_kpa
    if gauge_kpa < -(_ATMOSPHERE_KPA if is_absolute else MAX_VACUUM_KPA):
        raise InputError(Message("forming.impossible_vacuum", subject=subject))
    return abs(gauge_kpa)
