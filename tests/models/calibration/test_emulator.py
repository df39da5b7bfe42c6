from dataclasses import replace

import numpy as np
import pytest

from formrisk.core.forming_response import CONSTANT_ROLES, HEAT, STIFFNESS_STEP, ConstantPrior
from formrisk.models.calibration.emulator import build_emulator, compute_sheet_state
from formrisk.simulation.ensemble import build_member_coordinates
from tests.models.calibration.analytic_plant import build_response, compute_true_margins


@pytest.mark.parametrize(
    ("value", "low", "high", "scale"),
    [(0.75, 0.4, 0.9, "linear"), (0.1, 0, 1, "linear"), (2, 1, 3, "linear"), (24, 14, 45, "log")],
)
def test_a_prior_maps_two_standard_deviations_to_its_range(value, low, high, scale):
    prior = ConstantPrior("name", value, low, high, scale)
    np.testing.assert_allclose(prior.to_value(np.array([-2, 0, 2])), [low, value, high], atol=3e-3)
    assert (np.diff(prior.to_value(np.linspace(-2, 4, 50))) > 0).all()


def test_a_fixed_prior_ignores_its_coordinate():
    assert ConstantPrior("friction", 0.2, 0.2, 0.2).to_value(np.array([-2, 3])).tolist() == [0.2, 0.2]


def test_the_members_stratify_each_varied_axis():
    coordinates = build_member_coordinates((True, False, True, True, True, True))
    assert not coordinates[:, 1].any()
    steps = np.diff(np.sort(np.delete(coordinates, 1, axis=1), axis=0), axis=0)
    np.testing.assert_allclose(steps, 4.4 / len(coordinates))


@pytest.mark.parametrize("padded_count", [0, 30])
def test_interpolated_margins_match_the_closed_form(padded_count):
    response = build_response(0)
    constants = np.random.default_rng(0).uniform(-1.5, 1.5, (20, len(CONSTANT_ROLES)))
    weights = compute_sheet_state(np, build_emulator(response, padded_count), constants).weights
    assert not weights[:, len(response.coordinates) :].any()
    margins = np.tensordot(weights[:, : len(response.coordinates)], response.margins[:, 0].astype(float), 1)
    modulus = response.priors[0]
    constants[:, 0] = np.log(modulus.to_value(constants[:, 0]) / modulus.value) / STIFFNESS_STEP
    np.testing.assert_allclose(margins, [compute_true_margins(0, point) for point in constants], atol=0.9)


def test_a_hotter_oven_is_equivalent_to_a_lower_modulus():
    response = build_response(0)
    modulus, softening, *others, _ = response.priors
    response = replace(
        response,
        priors=(modulus, softening, *others, ConstantPrior("emissivity", 0.75, 0.4, 0.9)),
        log_rise=response.log_rise + np.array([0, 0.1, 0]),
    )
    state = compute_sheet_state(np, build_emulator(response), np.eye(len(CONSTANT_ROLES))[HEAT])
    excess_k = 127 * np.expm1(0.1)
    assert state.mean_c == pytest.approx(150 + excess_k)
    stiffness = state.weights @ response.coordinates[:, 0]
    assert stiffness * STIFFNESS_STEP == pytest.approx(-excess_k / softening.value, abs=0.02)
