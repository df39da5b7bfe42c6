"""Channels from the forming simulation. The solver imports Numba, so it is imported only to simulate."""

from typing import TYPE_CHECKING, ClassVar

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.channel_values import SIMULATION_GROUP, Channel, ChannelValues
from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.records import record
from formrisk.core.surface import Design, Grid, Locations
from formrisk.geometry.transfer import from_grid
from formrisk.simulation.assumptions import Assumption
from formrisk.simulation.conditions import MissingConditionError
from formrisk.simulation.constants import resolve_constants
from formrisk.simulation.recipe import FormingConstants, Recipe
from formrisk.simulation.recipe_resolution import resolve_recipe

if TYPE_CHECKING:
    from formrisk.simulation.tool.tooling import Tooling

_UNITS = {
    "thickness": "mm",
    "thickness_ratio": "",
    "gap": "mm",
    "temperature": "°C",
    "stretch": "",
    "webbing": "",
    "contact_pressure": "",
    "risk": "",
}
_RISK_LIMIT_KEYS = ("limits.min_thickness_mm", "limits.max_gap_mm", "limits.max_webbing")
_CHANNELS = tuple(Channel(f"simulated_{name}", unit, SIMULATION_GROUP) for name, unit in _UNITS.items())
SIMULATED_CHANNEL_NAMES = frozenset(channel.name for channel in _CHANNELS)


@record
class SimulatedFields:
    """One simulation on the design's grid."""

    values: ChannelValues  # one row per grid node; invalid where the sheet does not reach
    assumptions: tuple[Assumption, ...]  # of the tool, and of the limits that the risk uses

    def interpolate(self, design: Design, at: Locations) -> ChannelValues:
        """Return the values at `at`. A location is invalid if invalid nodes have over half of its weight."""
        sums = from_grid(design, np.stack([self.values.values, self.values.valid], axis=1), at)
        values, weight = sums[:, 0], sums[:, 1]
        return ChannelValues.of(self.values.channels, values / np.maximum(weight, 0.5), weight >= 0.5)


class Simulation(ChannelSet):
    """The simulated thickness, gap, temperature and risk, from the dataset's `forming` block."""

    per_case: ClassVar[bool] = True

    def channels(self) -> tuple[Channel, ...]:
        return _CHANNELS

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        """Generate the tool and simulate.

        The pipeline runs these steps as cached jobs instead, which also read mould and plug files.
        """
        if (forming := inputs.forming) is None:
            return ChannelValues.unknown(_CHANNELS, len(at))
        try:
            recipe = resolve_recipe(forming, inputs).recipe
        except MissingConditionError:
            return ChannelValues.unknown(_CHANNELS, len(at))
        from formrisk.simulation.tool.tooling import build_tooling

        tooling, constants = build_tooling(design, forming), resolve_constants(forming).constants
        return simulate_fields(design.grid, tooling, forming, recipe, constants).interpolate(design, at)


def simulate_fields(
    grid: Grid, tooling: "Tooling", forming: Forming, recipe: Recipe, constants: FormingConstants
) -> SimulatedFields:
    """Return the channels of one recipe on one tool, or raise `FormriskError` if there is no result."""
    from formrisk.simulation.checks.limits import resolve_limits
    from formrisk.simulation.forming_result import simulate_forming
    from formrisk.simulation.risk import compute_risk
    from formrisk.simulation.tool.tooling import check_sheet_thickness

    check_sheet_thickness(tooling, recipe.sheet_thickness_mm)
    limits = resolve_limits(forming, tooling, recipe.sheet_thickness_mm, constants)
    result = simulate_forming(tooling, recipe, constants)
    columns: dict[str, Floats] = {
        "thickness": result.thickness_mm,
        "thickness_ratio": result.thickness_mm / recipe.sheet_thickness_mm,
        "gap": result.gap_mm,
        "temperature": result.temperature_c,
        "stretch": result.major_stretch,
        "webbing": result.excess_width,
        "contact_pressure": result.contact_pressure_fraction,
        "risk": compute_risk(grid, result, limits).total,
    }
    return SimulatedFields(
        ChannelValues.of(_CHANNELS, np.column_stack([columns[name] for name in _UNITS])),
        (*tooling.assumptions, *(entry for entry in limits.assumptions if entry.key in _RISK_LIMIT_KEYS)),
    )
