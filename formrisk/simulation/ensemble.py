"""Simulates one recipe with a fixed design of constants, so that a fold can calibrate by interpolation."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.stats import qmc

from formrisk.core.arrays import Floats
from formrisk.core.forming_response import (
    AXIS_COUNT,
    HEAT,
    MECHANISM_LIMITS,
    OVERHEATING,
    RANGE_IN_STDS,
    SOFTENING,
    SOFTENING_STEP,
    STIFFNESS,
    STIFFNESS_STEP,
    THINNING,
    ConstantPrior,
    FormingResponse,
    compute_setup_id,
)
from formrisk.core.forming_settings import Forming
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.core.surface import Design
from formrisk.geometry.topology import dots
from formrisk.simulation.checks.limits import resolve_limits
from formrisk.simulation.constants import list_calibration_priors, resolve_constants
from formrisk.simulation.forming_result import FormingResult, form_heated_sheet, get_machine_xy
from formrisk.simulation.heating import check_sheet_orientation, compute_sheet_temperatures
from formrisk.simulation.margins import (
    TEMPERATURE_UNIT_K,
    compute_margins,
    get_mechanism_limits,
    pool_margins,
    to_quantity,
)
from formrisk.simulation.recipe import DEFAULT_AMBIENT_C, FormingConstants, Oven, Recipe
from formrisk.simulation.solver.relaxation import SimulationError
from formrisk.simulation.tool.tooling import Tooling, check_sheet_thickness
from formrisk.simulation.zone_sensitivity import build_zone_heating

_DESIGN_RANGE = 2.2  # of each coordinate
_MIN_MEMBER_FRACTION = 0.6  # that must converge
_HEAT_COORDINATES = RANGE_IN_STDS * np.array([0, -1, -0.5, 0.5, 1])  # the default comes first
_HEAT_POLYNOMIAL_DEGREE = 3
_MIN_RISE_K = 1.0


@record
class _Member:
    coordinates: Floats
    margins: Floats  # (mechanisms, N), as in `FormingResponse`
    log_rise: Floats
    source_xy: Floats  # (N, 2)


def simulate_response(design: Design, tooling: Tooling, forming: Forming, recipe: Recipe) -> FormingResponse:
    """Return the ensemble of one run, or raise `FormriskError`. `design` is in the machine frame."""
    builder = _ResponseBuilder(design, tooling, forming, recipe)
    coordinates = select_member_coordinates(forming, recipe)
    members = []
    for member_coordinates in coordinates:
        with suppress(SimulationError):
            members.append(builder.simulate_member(member_coordinates))
    if len(members) < _MIN_MEMBER_FRACTION * len(coordinates):
        failure_count = len(coordinates) - len(members)
        raise SimulationError(
            Message("simulation.ensemble_failed", failure_count=failure_count, member_count=len(coordinates))
        )
    return builder.build_response(members)


def simulate_point_response(
    design: Design, tooling: Tooling, forming: Forming, recipe: Recipe, coordinates: Mapping[int, Floats]
) -> tuple[FormingResponse, FormingResult]:
    """Simulate once, with calibrated constants, or raise `FormriskError`.

    `coordinates` has the prior coordinates of the constants, by setup ID. A calibrated model accepts the
    response in place of the ensemble. Its limits were calibrated for the tool of `get_ensemble_node_count`.
    """
    builder = _ResponseBuilder(design, tooling, forming, recipe)
    point = coordinates.get(compute_setup_id(builder.priors, builder.window_c), np.zeros(len(builder.priors)))
    values = {
        prior.name: float(prior.to_value(value)) for prior, value in zip(builder.priors, point, strict=True)
    }
    constants = replace(builder.constants, **values)
    temperature_c = compute_sheet_temperatures(builder.machine_xy, recipe, constants)
    rise_k = builder.compute_mean_rise_k(temperature_c)
    # The constants were calibrated on members that stand for a hotter or colder sheet, so this is one too.
    rise_ratio = rise_k / builder.normal_rise_k
    log_softening = (rise_k - builder.normal_rise_k) / constants.softening_k
    member_constants = replace(
        constants,
        shear_modulus_mpa=constants.shear_modulus_mpa * float(np.exp(-log_softening)),
        softening_k=constants.softening_k / rise_ratio,
    )
    scaled_c = builder.scale_temperatures(temperature_c, 1 / rise_ratio)
    result = form_heated_sheet(tooling, recipe, member_constants, scaled_c)
    member = _Member(
        np.zeros(AXIS_COUNT), builder.compute_member_margins(result), np.log([rise_k]), result.source_xy
    )
    result = replace(result, temperature_c=builder.scale_temperatures(result.temperature_c, rise_ratio))
    return builder.build_response([member]), result


def select_member_coordinates(forming: Forming, recipe: Recipe) -> Floats:
    """Return the coordinates (M, axes) of the simulations in the ensemble of one run."""
    is_varied = [not prior.is_fixed for prior in _select_priors(forming, recipe)[:AXIS_COUNT]]
    # An unknown oven changes the sheet's stiffness and its variation, even if the material is known.
    is_varied[STIFFNESS], is_varied[SOFTENING] = True, _has_layout(recipe)
    return build_member_coordinates(tuple(is_varied))


@cache
def build_member_coordinates(is_varied: tuple[bool, ...]) -> Floats:
    """Return a Latin hypercube (M, axes) over the varied axes. It is the same for every run."""
    axis_count = sum(is_varied)
    member_count = 4 + axis_count * (axis_count + 6) // 2  # 40 for six axes, and 17 for three
    sampler = qmc.LatinHypercube(axis_count, scramble=False, optimization="random-cd", seed=0)
    coordinates = np.zeros((member_count, len(is_varied)))
    coordinates[:, list(is_varied)] = _DESIGN_RANGE * (2 * sampler.random(member_count) - 1)
    return coordinates


def _has_layout(recipe: Recipe) -> bool:
    oven = recipe.heating
    return isinstance(oven, Oven) and any(bank.footprints_mm is not None for bank in oven.banks)


def _select_priors(forming: Forming, recipe: Recipe) -> tuple[ConstantPrior, ...]:
    oven = recipe.heating if isinstance(recipe.heating, Oven) else None
    is_power = bool(oven and any(bank.unit == "%" for bank in oven.banks))
    heat_name = "rated_flux_kw_m2" if is_power else "emissivity"
    unused_names = [] if _has_layout(recipe) else ["heater_distance_mm", "edge_loss"]
    # A heating time that was derived from the constants says nothing about them.
    if not oven or oven.is_heating_time_derived:
        unused_names.append(heat_name)
    return list_calibration_priors(forming, heat_name, unused_names)


class _ResponseBuilder:
    def __init__(self, design: Design, tooling: Tooling, forming: Forming, recipe: Recipe) -> None:
        check_sheet_thickness(tooling, recipe.sheet_thickness_mm)
        check_sheet_orientation(tooling.machine_to_clamp, recipe)
        self.design, self.tooling, self.forming, self.recipe = design, tooling, forming, recipe
        self.constants = resolve_constants(forming).constants
        self.window_c = (
            self.constants.min_forming_temperature_c,
            self.constants.forming_temperature_c,
            self.constants.max_forming_temperature_c,
        )
        self.priors = _select_priors(forming, recipe)
        self.limits = get_mechanism_limits(
            resolve_limits(forming, tooling, recipe.sheet_thickness_mm, self.constants)
        )
        self.machine_xy = get_machine_xy(tooling)
        self.node_area = tooling.mesh.sum_at_nodes(tooling.mesh.compute_triangle_areas())
        self.ambient_c = (
            recipe.heating.ambient_temperature_c if isinstance(recipe.heating, Oven) else DEFAULT_AMBIENT_C
        )
        self.normal_rise_k = max(self.constants.forming_temperature_c - self.ambient_c, _MIN_RISE_K)

    def compute_mean_rise_k(self, temperature_c: Floats) -> float:
        return max(float(np.average(temperature_c, weights=self.node_area)) - self.ambient_c, _MIN_RISE_K)

    def scale_temperatures(self, temperature_c: Floats, rise_ratio: float) -> Floats:
        return self.ambient_c + (temperature_c - self.ambient_c) * rise_ratio

    def simulate_member(self, coordinates: Floats) -> _Member:
        constants, heat = self._build_member_constants(coordinates), self.priors[HEAT]
        temperatures_c = [
            compute_sheet_temperatures(
                self.machine_xy, self.recipe, replace(constants, **{heat.name: float(value)})
            )
            for value in heat.to_value(_HEAT_COORDINATES)
        ]
        rises_k = [self.compute_mean_rise_k(temperature_c) for temperature_c in temperatures_c]
        scaled_c = self.scale_temperatures(temperatures_c[0], self.normal_rise_k / rises_k[0])
        result = form_heated_sheet(self.tooling, self.recipe, constants, scaled_c)
        log_rise = np.polynomial.polynomial.polyfit(
            _HEAT_COORDINATES, np.log(rises_k), _HEAT_POLYNOMIAL_DEGREE
        )
        return _Member(coordinates, self.compute_member_margins(result), log_rise, result.source_xy)

    def _build_member_constants(self, coordinates: Floats) -> FormingConstants:
        values = {
            prior.name: float(prior.to_value(coordinate))
            for prior, coordinate in zip(self.priors, coordinates, strict=False)
        }
        for axis, step in (STIFFNESS, STIFFNESS_STEP), (SOFTENING, SOFTENING_STEP):
            values[self.priors[axis].name] = self.priors[axis].value * float(np.exp(step * coordinates[axis]))
        # The sheet is rescaled afterwards, so it cannot degrade.
        return replace(self.constants, **values, degradation_temperature_c=np.inf)

    def compute_member_margins(self, result: FormingResult) -> Floats:
        margins = compute_margins(result, self.limits)
        excess_k = result.temperature_c - self.ambient_c - self.normal_rise_k
        margins[OVERHEATING] = excess_k / TEMPERATURE_UNIT_K
        return margins

    def build_response(self, members: Sequence[_Member]) -> FormingResponse:
        grid = self.design.grid
        margins = np.array([member.margins for member in members])
        pooled = pool_margins(grid, margins)
        pooled[:, OVERHEATING] = margins[:, OVERHEATING]  # the temperature is smooth already
        clamp_normal = grid.normal @ self.tooling.machine_to_clamp[:3, :3].T
        return FormingResponse(
            grid=grid,
            margins=np.nan_to_num(np.stack([margins, pooled], axis=1)).astype(np.float16),
            coordinates=np.array([member.coordinates for member in members]),
            log_rise=np.array([member.log_rise for member in members]),
            ambient_c=self.ambient_c,
            window_c=self.window_c,
            priors=self.priors,
            limits=self.limits,
            is_limit_set=np.array(
                [getattr(self.forming.limits, key) is not None for key in MECHANISM_LIMITS.values()]
            ),
            is_reached=np.isfinite(margins).all(axis=(0, 1)),
            gap_sign=np.nan_to_num(dots(clamp_normal, self.tooling.part_normal)).astype(np.float32),
            zone_heating=build_zone_heating(
                self.recipe,
                self.constants,
                self.machine_xy,
                np.mean([member.source_xy for member in members], axis=0),
                to_quantity(np, THINNING, margins[:, THINNING].mean(axis=0), self.limits[THINNING]),
            ),
        )
