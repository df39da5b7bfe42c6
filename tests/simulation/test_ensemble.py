from dataclasses import replace

import numpy as np
import pytest

from formrisk.core.forming_response import BRIDGING, MECHANISMS, OVERHEATING, THINNING
from formrisk.core.forming_settings import Forming
from formrisk.models.calibration.defect_link import restore_temperature
from formrisk.models.calibration.emulator import build_emulator, compute_sheet_state
from formrisk.simulation import ensemble
from formrisk.simulation.ensemble import simulate_point_response, simulate_response
from formrisk.simulation.margins import compute_margins, pool_margins, to_quantity
from formrisk.simulation.recipe import HeaterBank, Oven, Recipe
from formrisk.simulation.solver.relaxation import SimulationError
from tests.support.messages import assert_message
from tests.support.tools import build_tool, revolve_profile

FORMING = Forming(material="abs", nodes=1000)
FOOTPRINTS_MM = np.array([(x, x + 200, -300, 300) for x in (-400, -200, 0, 200)], float)
BANK = HeaterBank(FOOTPRINTS_MM, np.array([370.0, 350, 400, 370]), "°C")
RECIPE = Recipe(2.5, 75.0, 60.0, Oven((BANK, BANK), 52.0, 3.0, 23.0))
UNIFORM_RECIPE = replace(RECIPE, heating=150.0)


@pytest.fixture(scope="module")
def design():
    return revolve_profile((0, -90), (130, -90), (150, 0), (180, 0))


@pytest.fixture(scope="module")
def tooling(design):
    return build_tool(design, nodes=FORMING.nodes)


@pytest.fixture(scope="module")
def response(design, tooling):
    return simulate_response(design, tooling, FORMING, RECIPE)


def interpolate_quantities(response, constants):
    emulator = build_emulator(response)
    state = compute_sheet_state(np, emulator, constants)
    margins = np.tensordot(state.weights, response.margins.astype(float), 1)
    margins = restore_temperature(np, margins, emulator, state)[0]
    return [to_quantity(np, index, margins[index], limit) for index, limit in enumerate(response.limits)]


@pytest.mark.parametrize("seed", range(4))
def test_the_interpolated_ensemble_matches_a_direct_simulation(design, tooling, response, seed):
    constants = np.random.default_rng(seed).uniform(-1, 1, 7) * [1, 1, 1, 1, 1, 1, 0.4]
    point_response, result = simulate_point_response(
        design, tooling, FORMING, RECIPE, {response.setup_id: constants}
    )
    quantities, is_reached = interpolate_quantities(response, constants), response.is_reached
    assert np.abs(quantities[THINNING] / result.thickness_mm - 1)[is_reached].mean() < 0.02
    assert np.abs(quantities[OVERHEATING] - result.temperature_c)[is_reached].mean() < 1.5
    assert np.abs(np.maximum(quantities[BRIDGING], 0) - result.gap_mm)[is_reached].mean() < 0.1
    point_quantities = interpolate_quantities(point_response, -constants)  # one member ignores the constants
    for mechanism, expected in (THINNING, result.thickness_mm), (OVERHEATING, result.temperature_c):
        np.testing.assert_allclose(point_quantities[mechanism][is_reached], expected[is_reached], rtol=2e-3)


def test_a_constant_that_is_set_or_has_no_effect_is_not_varied(design, tooling):
    forming = Forming(material="abs", constants={"friction": 0.5}, limits={"max_gap_mm": 2})
    response = simulate_response(design, tooling, forming, UNIFORM_RECIPE)
    free_names = [prior.name for prior in response.priors if not prior.is_fixed]
    assert free_names == ["shear_modulus_mpa", "softening_k", "hardening"]
    assert response.coordinates.any(axis=0).tolist() == [True, False, False, False, True, False]
    assert (response.limits[BRIDGING], response.is_limit_set.tolist()) == (2, [False, True, False, False])
    assert (response.gap_sign[response.is_reached] > 0.99).all()


@pytest.mark.parametrize(("max_modulus_mpa", "member_count"), [(0.9, 15), (0.25, None)])
def test_failed_members_are_omitted_unless_too_many_fail(
    design, tooling, monkeypatch, max_modulus_mpa, member_count
):
    result = simulate_point_response(design, tooling, FORMING, UNIFORM_RECIPE, {})[1]

    def form_soft_sheet(_tooling, _recipe, constants, _temperature_c):
        if constants.shear_modulus_mpa > max_modulus_mpa:
            raise SimulationError("diverged")
        return result

    monkeypatch.setattr(ensemble, "form_heated_sheet", form_soft_sheet)
    if member_count:
        assert len(simulate_response(design, tooling, FORMING, UNIFORM_RECIPE).coordinates) == member_count
    else:
        with pytest.raises(SimulationError) as error:
            simulate_response(design, tooling, FORMING, UNIFORM_RECIPE)
        assert_message(error.value.message, "simulation.ensemble_failed", member_count=17)


def test_a_margin_is_zero_at_the_limit_and_inverts_to_its_quantity(design, tooling, response):
    result = simulate_point_response(design, tooling, FORMING, replace(RECIPE, pressure_kpa=30), {})[1]
    margins = compute_margins(result, response.limits)
    is_free = result.contact_pressure_fraction > 1 - 1e-9
    expected = result.thickness_mm, result.gap_mm, result.temperature_c, result.excess_width
    for index, limit in enumerate(response.limits):
        assert to_quantity(np, index, 0.0, limit) == pytest.approx(limit), MECHANISMS[index]
        actual = to_quantity(np, index, margins[index], limit)
        np.testing.assert_allclose(actual[is_free], expected[index][is_free], atol=1e-6)


def test_pooling_keeps_a_large_patch_and_lowers_an_isolated_peak(design):
    radius_mm = np.hypot(*design.grid.xyz[:, :2].T)
    margins = np.where(radius_mm < 80, 3.0, -5.0)
    margins[peak := np.abs(radius_mm - 140).argmin()] = 3
    pooled = pool_margins(design.grid, margins)
    assert pooled[radius_mm.argmin()] == pytest.approx(3, abs=0.01)
    assert pooled[peak] < 2.5
    np.testing.assert_allclose(pool_margins(design.grid, margins + 7), pooled + 7)
