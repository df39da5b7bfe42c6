"""Builds the recipe of one run from the `forming` block and the run's inputs."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from formrisk.core.errors import ErrorCollector, InputError
from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message, Text, add_prefix, get_code
from formrisk.core.records import record
from formrisk.simulation.assumptions import Assumption
from formrisk.simulation.conditions import (
    CONDITIONS,
    MissingConditionError,
    check_condition_source,
    read_condition,
)
from formrisk.simulation.constants import resolve_constants
from formrisk.simulation.heater_banks import resolve_heater_banks
from formrisk.simulation.heating import find_heating_time
from formrisk.simulation.recipe import DEFAULT_AMBIENT_C, Oven, Recipe

# The value and the plausible range of each condition that has a fixed default.
_DEFAULTS = {
    "pressure": (80.0, (60.0, 95.0)),
    "ambient_temperature": (DEFAULT_AMBIENT_C, (10.0, 35.0)),
    "transfer_time": (3.0, (1.0, 8.0)),
}
_MOULD_UNDERCOOLING_K = 45  # of the default mould temperature, below the material's freeze temperature
# A blank reading of these is assumed. They change the result much less than the other conditions do.
_MINOR_CONDITIONS = ("mould_temperature", "ambient_temperature", "transfer_time")


@record
class ResolvedRecipe:
    recipe: Recipe
    assumptions: tuple[Assumption, ...]


def resolve_recipe(
    forming: Forming, inputs: Inputs, assumed_conditions: Mapping[str, Assumption] | None = None
) -> ResolvedRecipe:
    """Return the recipe of one run. `assumed_conditions` replaces blank readings, by condition name.

    Raises `MissingConditionError` if the run lacks a value that cannot be assumed, and `InputError` if a
    value is invalid. A channel that `inputs` lacks counts as blank: `check_conditions` rejects unknown names.
    """
    return _RecipeResolver(forming, inputs, assumed_conditions or {}).resolve()


def check_conditions(
    forming: Forming, inputs_by_run: Mapping[str, Inputs], get_location: Callable[[str], str]
) -> None:
    """Raise an `InputError` that lists every invalid condition and reading. Blank readings are valid.

    `get_location` maps a key below `forming`, such as `conditions.pressure`, to its file and line.
    """
    errors = ErrorCollector()
    for name in forming.conditions:
        try:
            check_condition_source(name, forming, list(inputs_by_run.values()))
        except InputError as error:
            errors.add(add_prefix(get_location(f"conditions.{name}"), error.message))
    errors.raise_errors()

    def check_runs(key: str, read: Callable[[Inputs], object]) -> None:
        # One cause usually affects many runs, so each kind of error is reported once, for its first run.
        reasons_by_code: dict[str, dict[str, Text]] = {}
        for run, inputs in inputs_by_run.items():
            try:
                with suppress(MissingConditionError):
                    read(inputs)
            except InputError as error:
                reasons_by_code.setdefault(get_code(error.messages[0]), {})[run] = error.message
        for reasons in reasons_by_code.values():
            run, *other_runs = reasons
            message = add_prefix(get_location(key), add_prefix(run, reasons[run]))
            errors.add(
                Message("forming.repeated_error", error=message, runs=other_runs) if other_runs else message
            )

    for name in forming.conditions:
        check_runs(f"conditions.{name}", partial(read_condition, name, forming))
    errors.raise_errors()
    check_runs("conditions", partial(resolve_recipe, forming))
    errors.raise_errors()


class _RecipeResolver:
    def __init__(
        self, forming: Forming, inputs: Inputs, assumed_conditions: Mapping[str, Assumption]
    ) -> None:
        self.forming, self.inputs, self.assumed_conditions = forming, inputs, assumed_conditions
        self.constants = resolve_constants(forming).constants
        self.assumptions: list[Assumption] = []

    def resolve(self) -> ResolvedRecipe:
        thickness_mm = self.read("sheet_thickness")
        if thickness_mm is None:
            raise MissingConditionError(Message("forming.missing_thickness"))
        mould_c = max(self.constants.freeze_temperature_c - _MOULD_UNDERCOOLING_K, 20)
        recipe = Recipe(
            thickness_mm,
            self.read_or_assume("pressure", *_DEFAULTS["pressure"]),
            self.read_or_assume("mould_temperature", mould_c, (max(mould_c - 35, 10), mould_c + 25)),
            self.resolve_heating(thickness_mm),
        )
        return ResolvedRecipe(recipe, tuple(self.assumptions))

    def resolve_heating(self, thickness_mm: float) -> Oven | float:
        if (temperature_c := self.read("sheet_temperature")) is not None:
            return temperature_c
        if not self.inputs.heaters:
            return self.assume(
                "sheet_temperature",
                self.constants.forming_temperature_c,
                Message("forming.no_heater_zones"),
                (self.constants.min_forming_temperature_c, self.constants.max_forming_temperature_c),
            )
        heating_time_s = self.read("heating_time")
        resolved = resolve_heater_banks(self.inputs, heating_time_s)
        self.assumptions += resolved.assumptions
        transfer_time_s = self.read_or_assume("transfer_time", *_DEFAULTS["transfer_time"])
        ambient_c = self.read_or_assume("ambient_temperature", *_DEFAULTS["ambient_temperature"])
        is_derived = heating_time_s is None
        if heating_time_s is None:
            heating_time_s = self.assume(
                "heating_time",
                find_heating_time(resolved.banks, transfer_time_s, ambient_c, thickness_mm, self.constants),
                Message("forming.derived_heating_time"),
            )
        return Oven(resolved.banks, heating_time_s, transfer_time_s, ambient_c, is_derived)

    def read(self, name: str) -> float | None:
        """Return the condition's value, or None if it is not set, or is minor and blank."""
        if condition := read_condition(name, self.forming, self.inputs):
            self.assumptions += condition.assumptions
            return condition.value
        if assumption := self.assumed_conditions.get(name):
            self.assumptions.append(assumption)
            return float(assumption.value)
        if name in self.forming.conditions and name not in _MINOR_CONDITIONS:
            raise MissingConditionError(
                Message("forming.blank_condition", name=name, channel=self.forming.conditions[name])
            )
        return None

    def read_or_assume(self, name: str, default: float, plausible_range: tuple[float, float]) -> float:
        if (value := self.read(name)) is not None:
            return value
        channel = self.forming.conditions.get(name)
        basis = (
            Message("forming.blank_minor_condition", channel=channel)
            if channel
            else Message("forming.typical_condition")
        )
        return self.assume(name, default, basis, plausible_range)

    def assume(
        self, name: str, value: float, basis: Message, plausible_range: tuple[float, float] | None = None
    ) -> float:
        self.assumptions.append(
            Assumption(f"conditions.{name}", value, CONDITIONS[name].units[0], basis, plausible_range)
        )
        return value
