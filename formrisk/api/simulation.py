"""The steps of the forming simulation, for plugins. Importing this module imports Numba."""

from formrisk.core.channel_values import SIMULATION_GROUP
from formrisk.core.forming_response import (
    AXIS_COUNT,
    BRIDGING,
    CONSTANT_ROLES,
    HEAT,
    MECHANISMS,
    OVERHEATING,
    SOFTENING,
    SOFTENING_STEP,
    STIFFNESS,
    STIFFNESS_STEP,
    THINNING,
    ConstantPrior,
    map_coordinate,
)
from formrisk.core.forming_settings import Forming
from formrisk.core.zone_heating import ZoneHeating
from formrisk.intake.process.heater_layout import HeaterLayout
from formrisk.simulation.assumptions import Assumption
from formrisk.simulation.checks.limits import resolve_limits
from formrisk.simulation.conditions import MissingConditionError
from formrisk.simulation.constants import resolve_constants
from formrisk.simulation.forming_result import simulate_forming
from formrisk.simulation.margins import LOG_THICKNESS_UNIT, TEMPERATURE_UNIT_K, to_quantity
from formrisk.simulation.recipe import FormingConstants, Recipe
from formrisk.simulation.recipe_resolution import resolve_recipe
from formrisk.simulation.risk import compute_risk
from formrisk.simulation.tool.tooling import Tooling, build_tooling, check_sheet_thickness

__all__ = [
    "AXIS_COUNT",
    "BRIDGING",
    "CONSTANT_ROLES",
    "HEAT",
    "LOG_THICKNESS_UNIT",
    "MECHANISMS",
    "OVERHEATING",
    "SIMULATION_GROUP",
    "SOFTENING",
    "SOFTENING_STEP",
    "STIFFNESS",
    "STIFFNESS_STEP",
    "TEMPERATURE_UNIT_K",
    "THINNING",
    "Assumption",
    "ConstantPrior",
    "Forming",
    "FormingConstants",
    "HeaterLayout",
    "MissingConditionError",
    "Recipe",
    "Tooling",
    "ZoneHeating",
    "build_tooling",
    "check_sheet_thickness",
    "compute_risk",
    "map_coordinate",
    "resolve_constants",
    "resolve_limits",
    "resolve_recipe",
    "simulate_forming",
    "to_quantity",
]
