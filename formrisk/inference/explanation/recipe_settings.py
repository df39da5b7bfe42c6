"""The settings of one recipe that a remedy can change, each with its step, limits and tested range."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from formrisk.core.inputs import MAX_POWER_PERCENT, Inputs, Reading
from formrisk.inference.diagnostics.process_novelty import TrainingRuns
from formrisk.inference.explanation.explanation_records import SettingChange
from formrisk.intake.tables.number_parsing import Quantity
from formrisk.intake.tables.units import convert
from formrisk.simulation.conditions import (
    CONDITIONS,
    MAX_VACUUM_KPA,
    find_channel,
    parse_constant,
    read_condition,
    to_source_quantity,
)
from formrisk.simulation.heater_banks import MAX_ZONE_SETTINGS
from formrisk.simulation.radiation import ZERO_C
from formrisk.simulation.recipe import DEFAULT_AMBIENT_C, FormingConstants, Oven, Recipe

WINDOW_STEP_FRACTION = 0.15  # of the material's forming window: the change in sheet temperature of one step
_RELATIVE_STEPS = {"pressure": 0.15, "sheet_thickness": 0.1}
_ZONE_FLUX_GAIN = 3  # a zone fills only part of the view, so its flux must change more than the sheet's heat
_MAX_PUMP_VACUUM_KPA = 95.0
_MIN_STEP_FRACTION = 1 / 3  # a step ends at the tested range if at least this much of it remains


@dataclass(frozen=True)
class Setting:
    """One process channel or constant condition. Its numbers are in `unit`, that of the user's sheet."""

    channel: str
    value: float
    unit: str
    step: float  # towards more heat, pressure or thickness; negative for a vacuum that is read as negative
    limits: tuple[float, float]  # physical
    tested_range: tuple[float, float] | None = None
    usual_value: float | None = None  # the median of the training runs
    model_unit: str = ""  # of the channel in the bundle
    condition: str = ""  # the key of `forming.conditions`, if the manifest sets it to a constant

    def apply_step(self, direction: int) -> SettingChange | None:
        """Return the change of one step. It stops at the tested range, unless too little would remain."""
        step = direction * self.step
        if self.tested_range:
            range_end = self.tested_range[step > 0]
            if _MIN_STEP_FRACTION <= (range_end - self.value) / step < 1:
                step = range_end - self.value
        return self.change_to(self.value + step)

    def change_to(self, value: float) -> SettingChange | None:
        """Return the change to `value`, rounded and within `limits`, or None if that changes nothing."""
        decimals = -math.floor(math.log10(abs(self.step) / 5))
        after = round(value, decimals)
        if self.tested_range and self.tested_range[0] - 1e-9 <= value <= self.tested_range[1] + 1e-9:
            after = min(max(after, self.tested_range[0]), self.tested_range[1])
        # A limit is rounded towards the current value, which may already be past it.
        scale = 10.0**decimals
        low, high = math.ceil(self.limits[0] * scale) / scale, math.floor(self.limits[1] * scale) / scale
        after = min(max(after, min(low, self.value)), max(high, self.value))
        if abs(after - self.value) < 0.5 / scale:
            return None
        return SettingChange(self.channel, self.value, round(after, 10), self.unit, self.tested_range)


class RecipeSettings:
    def __init__(
        self, inputs: Inputs, recipe: Recipe, constants: FormingConstants, runs: TrainingRuns
    ) -> None:
        """`recipe` is the one that the simulation resolved from `inputs`."""
        self._inputs, self._runs = inputs, runs
        self.sheet_thickness_mm = recipe.sheet_thickness_mm
        self._step_k = WINDOW_STEP_FRACTION * (
            constants.max_forming_temperature_c - constants.min_forming_temperature_c
        )
        self._heat_fraction = self._step_k / max(
            constants.forming_temperature_c - DEFAULT_AMBIENT_C, self._step_k
        )
        oven = recipe.heating if isinstance(recipe.heating, Oven) else None
        names = ["heating_time" if oven else "sheet_temperature", *_RELATIVE_STEPS]
        self.conditions = {name: setting for name in names if (setting := self._build_condition(name))}
        self.zones = {setting.channel: setting for setting in self._iter_zones(oven)} if oven else {}
        self.by_channel = self.zones | {setting.channel: setting for setting in self.conditions.values()}

    def get_process_values(self, changes: Sequence[SettingChange]) -> dict[str, float]:
        """Return the new value of each changed process channel, in the bundle's unit."""
        return {
            change.channel: _convert_unit(change.after, setting.unit, setting.model_unit)
            for change in changes
            if not (setting := self.by_channel[change.channel]).condition
        }

    def get_constant_conditions(self, changes: Sequence[SettingChange]) -> dict[str, str]:
        """Return the new text of each changed constant of `forming.conditions`."""
        return {
            condition: f"{change.after:.10g} {change.unit}"
            for change in changes
            if (condition := self.by_channel[change.channel].condition)
        }

    def _build_condition(self, name: str) -> Setting | None:
        """Return None for an assumed condition: the machine's actual setting is unknown."""
        inputs, forming = self._inputs, self._inputs.forming
        if forming is None or (condition := read_condition(name, forming, inputs)) is None:
            return None
        value, (low, high) = condition.value, CONDITIONS[name].limits
        relative_step = _RELATIVE_STEPS.get(name, self._heat_fraction)
        step = self._step_k if name == "sheet_temperature" else relative_step * value
        # A positive reading below one atmosphere can be a vacuum too.
        if name == "pressure" and value <= MAX_VACUUM_KPA:
            high = _MAX_PUMP_VACUUM_KPA
        current, stepped, *limits = (
            to_source_quantity(name, forming, inputs, number) for number in (value, value + step, low, high)
        )
        numbers = [quantity.value for quantity in (current, stepped, *limits)]
        text = forming.conditions[name]
        if channel := None if parse_constant(name, text) else find_channel(text, inputs.process):
            return self._build_setting(channel, current.unit, numbers)
        return Setting(
            f"forming.conditions.{name}",
            round(current.value, 10),
            current.unit,
            stepped.value - current.value,
            _sort_pair(numbers[2:]),
            condition=name,
        )

    def _iter_zones(self, oven: Oven) -> Iterator[Setting]:
        """Yield the zones that have a reading. A heater history replaces the readings of its layer."""
        flux_fraction = _ZONE_FLUX_GAIN * self._heat_fraction
        for layer, bank in zip(self._inputs.heaters.values(), oven.banks, strict=True):
            if layer.history_c is not None and not oven.is_heating_time_derived:
                continue
            for channel, value in zip(layer.zone_channels, bank.settings.tolist(), strict=True):
                if not self._inputs.process.get(channel, Reading(None)).observed:
                    continue
                # The flux is proportional to the power, and to the fourth power of the temperature.
                scale = max(value, MAX_POWER_PERCENT / 4) if bank.unit == "%" else (value + ZERO_C) / 4
                numbers = [value, value + flux_fraction * scale, 0, MAX_ZONE_SETTINGS[bank.unit]]
                yield self._build_setting(channel, bank.unit, numbers)

    def _build_setting(self, channel: str, model_unit: str, numbers: Sequence[float]) -> Setting:
        """`numbers` are the value, the value after one step and both limits, in `model_unit`."""
        reading = self._inputs.process[channel]

        def to_sheet_unit(number: float) -> float:
            return to_sheet_quantity(number, model_unit, reading).value

        value, stepped, *limits = map(to_sheet_unit, numbers)
        column = self._runs.numeric_columns.get(channel)
        return Setting(
            channel,
            value,
            to_sheet_quantity(0.0, model_unit, reading).unit,
            stepped - value,
            _sort_pair(limits),
            None if column is None else _sort_pair(map(to_sheet_unit, self._runs.get_range(channel))),
            None if column is None else to_sheet_unit(float(np.nanmedian(column))),
            model_unit,
        )


def to_sheet_quantity(value: float, unit: str, reading: Reading) -> Quantity:
    """Convert `value` from `unit` to the unit in which the user's sheet gives `reading`, if it has one."""
    if reading.raw_unit and (converted := convert(value, unit, reading.raw_unit)) is not None:
        return Quantity(round(converted, 10), reading.raw_unit)
    return Quantity(round(value, 10), unit)


def _convert_unit(value: float, unit: str, target_unit: str) -> float:
    converted = convert(value, unit, target_unit)
    return round(value if converted is None else converted, 10)


def _sort_pair(values: Iterable[float]) -> tuple[float, float]:
    low, high = sorted(values)
    return low, high
