from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.spatial.transform import Rotation

from formrisk.core.forming_settings import Forming
from formrisk.simulation import irradiance
from formrisk.simulation.constants import resolve_constants
from formrisk.simulation.heating import (
    SheetTemperatureError,
    check_sheet_orientation,
    compute_sheet_temperatures,
)
from formrisk.simulation.irradiance import compute_irradiance
from formrisk.simulation.radiation import STEFAN_BOLTZMANN, ZERO_C
from formrisk.simulation.recipe import HeaterBank, Oven, Recipe
from tests.support.messages import expect_error

CONSTANTS = resolve_constants(Forming(material="abs")).constants
FOOTPRINTS = np.array([[x, x + 200, y, y + 300] for x in range(-400, 400, 200) for y in (-300, 0)], float)
POINTS = np.random.default_rng(0).uniform([-400, -300], [400, 300], (300, 2))
CENTRE = np.zeros((1, 2))
UNIFORM_BANK = HeaterBank(None, np.array([380.0]), "°C")
EVEN_BANK = HeaterBank(FOOTPRINTS, np.full(8, 380.0), "°C")


def build_recipe(*banks, thickness_mm=3.0, heating_time_s=60.0, transfer_time_s=4.0):
    return Recipe(thickness_mm, 80, 60, Oven(banks, heating_time_s, transfer_time_s, 20))


def compute_parallel_view_factors(xy, footprints_mm, distance_mm):
    """Superpose the closed form for a surface element below one corner of a parallel rectangle."""
    x = (footprints_mm[:, :2].T[:, None, None] - xy[:, :1]) / distance_mm
    y = (footprints_mm[:, 2:].T[None, :, None] - xy[:, 1:]) / distance_mm
    a, b = np.hypot(1, x), np.hypot(1, y)
    corner = (x / a * np.arctan(y / a) + y / b * np.arctan(x / b)) / (2 * np.pi)
    return corner[1, 1] - corner[0, 1] - corner[1, 0] + corner[0, 0]


def compute_loss(kelvin):
    """Return the flux in W/m2 from both faces to surroundings at 20 °C."""
    ambient_k = 20 + ZERO_C
    radiation = CONSTANTS.emissivity * STEFAN_BOLTZMANN * (kelvin**4 - ambient_k**4)
    return 2 * (radiation + CONSTANTS.convection_w_m2_k * (kelvin - ambient_k))


def compute_absorbed_flux(heater_c):
    return CONSTANTS.emissivity * STEFAN_BOLTZMANN * ((heater_c + ZERO_C) ** 4 - (20 + ZERO_C) ** 4)


@pytest.mark.parametrize("distance_mm", [40, 150, 600])
@pytest.mark.parametrize("gap_mm", [0, 60])
def test_irradiance_without_reflectors_matches_closed_form_view_factors(distance_mm, gap_mm):
    footprints_mm = FOOTPRINTS + gap_mm / 2 * np.array([1, -1, 1, -1])
    percent = np.random.default_rng(1).uniform(20, 100, 8)
    constants = replace(CONSTANTS, edge_loss=1, heater_distance_mm=distance_mm, rated_flux_kw_m2=10)
    xy = 0.89 * POINTS
    expected = compute_parallel_view_factors(xy, footprints_mm, distance_mm) @ (100 * percent)
    actual = compute_irradiance(xy, HeaterBank(footprints_mm, percent, "%"), 20, constants)
    np.testing.assert_allclose(actual, expected, rtol=3e-3)


@pytest.mark.parametrize(
    ("thickness_mm", "heating_time_s", "heater_c"),
    [(3, 60, 380), (0.3, 2, 550), (10, 900, 260), (0.02, 1800, 280)],
)
def test_temperature_matches_an_ode_solver(thickness_mm, heating_time_s, heater_c):
    capacity = CONSTANTS.density_kg_m3 * CONSTANTS.specific_heat_j_kg_k * thickness_mm / 1000
    kelvin = [20 + ZERO_C]
    for duration_s, absorbed in ((heating_time_s, 2 * compute_absorbed_flux(heater_c)), (1, 0)):
        kelvin = solve_ivp(
            lambda _, kelvin, absorbed: (absorbed - compute_loss(kelvin)) / capacity,
            (0, duration_s),
            kelvin,
            "LSODA",
            args=(absorbed,),
            rtol=1e-9,
        ).y[:, -1]
    bank = HeaterBank(None, np.array([float(heater_c)]), "°C")
    recipe = build_recipe(
        bank, bank, thickness_mm=thickness_mm, heating_time_s=heating_time_s, transfer_time_s=1
    )
    assert compute_sheet_temperatures(CENTRE, recipe, CONSTANTS) == pytest.approx(kelvin - ZERO_C, abs=0.05)


def test_stored_energy_equals_absorbed_energy_minus_losses():
    def compute_kelvin(time_s):
        recipe = build_recipe(UNIFORM_BANK, heating_time_s=time_s, transfer_time_s=0)
        return compute_sheet_temperatures(CENTRE, recipe, CONSTANTS)[0] + ZERO_C

    lost_energy, _ = quad(lambda time_s: compute_loss(compute_kelvin(time_s)), 0, 120, epsrel=1e-5)
    capacity = CONSTANTS.density_kg_m3 * CONSTANTS.specific_heat_j_kg_k * 0.003
    stored_energy = capacity * (compute_kelvin(120) - ZERO_C - 20)
    assert stored_energy == pytest.approx(120 * compute_absorbed_flux(380) - lost_energy, rel=1e-4)


def test_each_point_heats_as_a_uniform_sheet_with_its_irradiance():
    bank = HeaterBank(FOOTPRINTS, np.linspace(0, 100, 8), "%")
    temperature_c = compute_sheet_temperatures(POINTS, build_recipe(bank), CONSTANTS)
    for index, flux in enumerate(compute_irradiance(POINTS, bank, 20, CONSTANTS)[:5]):
        uniform_bank = HeaterBank(None, np.array([flux / CONSTANTS.rated_flux_kw_m2 / 10]), "%")
        expected = compute_sheet_temperatures(CENTRE, build_recipe(uniform_bank), CONSTANTS)[0]
        assert temperature_c[index] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("gap_mm", [0, 40])
def test_equal_zones_heat_evenly_unless_edge_loss_is_set(gap_mm):
    bank = replace(EVEN_BANK, footprints_mm=FOOTPRINTS + gap_mm / 2 * np.array([1, -1, 1, -1]))
    spans_k = [
        np.ptp(
            compute_sheet_temperatures(
                0.9 * POINTS, build_recipe(bank, bank), replace(CONSTANTS, edge_loss=loss)
            )
        )
        for loss in (0, CONSTANTS.edge_loss, 1)
    ]
    assert spans_k[0] < 0.01
    assert spans_k[1] < 7
    assert spans_k[2] > 40


def test_overlapping_footprints_do_not_heat_twice():
    doubled = HeaterBank(np.tile(FOOTPRINTS, (2, 1)), np.full(16, 380.0), "°C")
    expected = compute_irradiance(CENTRE, UNIFORM_BANK, 20, CONSTANTS)
    assert compute_irradiance(CENTRE, doubled, 20, CONSTANTS) == pytest.approx(expected)


def test_sheet_beyond_the_bank_is_cold():
    xy = np.vstack([POINTS, [[400, 0], [550, 0], [1500, 0]]])
    constants = replace(CONSTANTS, heater_distance_mm=150)
    *_, edge_c, near_c, far_c = compute_sheet_temperatures(xy, build_recipe(EVEN_BANK, EVEN_BANK), constants)
    assert edge_c > 135
    assert 50 < near_c < 70
    assert far_c < 22


def test_zones_that_are_switched_off_leave_the_sheet_at_ambient():
    for unit in ("°C", "%"):
        recipe = build_recipe(HeaterBank(FOOTPRINTS, np.zeros(8), unit))
        assert compute_sheet_temperatures(POINTS, recipe, CONSTANTS) == pytest.approx(20)


def test_view_factors_are_reused_across_recipes(monkeypatch):
    compute_sheet_temperatures(POINTS, build_recipe(EVEN_BANK), CONSTANTS)
    monkeypatch.delattr(irradiance, "view_factors")
    bank = HeaterBank(FOOTPRINTS.copy(), np.full(8, 60.0), "%")
    assert (
        compute_sheet_temperatures(POINTS / 2, build_recipe(bank), replace(CONSTANTS, edge_loss=0.5)).min()
        > 50
    )


def test_degraded_sheet_is_refused():
    with expect_error("forming.degraded_sheet", SheetTemperatureError, limit_c=260):
        compute_sheet_temperatures(POINTS, build_recipe(EVEN_BANK, EVEN_BANK, heating_time_s=300), CONSTANTS)
    with expect_error("forming.degraded_sheet", SheetTemperatureError, temperature_c=320):
        compute_sheet_temperatures(POINTS, Recipe(2, 80, 60, 320), CONSTANTS)


def test_sheet_outside_the_heaters_is_refused():
    with expect_error("forming.sheet_outside_heaters", SheetTemperatureError, fraction=1, x_max=400):
        compute_sheet_temperatures(POINTS + np.array([2000, 0]), build_recipe(EVEN_BANK), CONSTANTS)


def test_only_footprints_need_a_sheet_that_faces_them():
    def build_pose(tilt_deg):
        pose = np.eye(4)
        pose[:3, :3] = Rotation.from_euler("zx", [70, tilt_deg], degrees=True).as_matrix()
        return pose

    for tilt_deg in (0, 20, 180):
        check_sheet_orientation(build_pose(tilt_deg), build_recipe(EVEN_BANK))
    check_sheet_orientation(build_pose(90), build_recipe(UNIFORM_BANK))
    with expect_error("forming.tilted_sheet", SheetTemperatureError):
        check_sheet_orientation(build_pose(90), build_recipe(EVEN_BANK))
