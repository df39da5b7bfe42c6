from dataclasses import replace

import jax
import numpy as np
import pytest
from pydantic import ValidationError

from formrisk.core.inputs import Inputs
from formrisk.core.labels import Output
from formrisk.core.messages import Message
from formrisk.physics.residual_inputs import prepare_case
from formrisk.training.physics_membrane import Membrane
from formrisk.training.residual_tensors import build_residual_tensors, compute_residual_cost
from tests.physics.analytic import (
    PLASTIC,
    VECTOR_OUTPUT,
    AnalyticProblem,
    build_inflation_problem,
    compute_rms,
    compute_stretches,
)
from tests.support.messages import expect_error
from tests.support.shapes import build_rigid_pose, build_shape_design

PLATE_PARAMETERS = PLASTIC | {"expansion_per_k": 0, "modes": 12}


@pytest.mark.parametrize("shape", ["sphere", "cylinder"])
def test_inflated_membrane_converges_and_error_of_half_pressure_is_estimated(shape):
    coarse, fine = build_inflation_problem(shape, 250), build_inflation_problem(shape, 4000)
    assert fine.compute_relative_error(fine.exact) < min(
        coarse.compute_relative_error(coarse.exact) / 3, 0.01
    )
    assert compute_rms(fine.compute_error(fine.incorrect)) == pytest.approx(
        compute_rms(fine.incorrect - fine.exact), rel=0.25
    )


def test_tool_supports_the_pressure_with_coulomb_friction():
    design = build_shape_design("plate", 250)
    tool = {
        "pushes": "against_normal",
        "contact": "tool",
        "gap_mm": 3,
        "contact_mpa_mm": 0.1,
        "friction": 0.5,
    }
    equilibrium = np.tile([0, 0, -3 - 0.06 / 0.1], (len(design.grid), 1))
    problem = AnalyticProblem(Membrane(**PLATE_PARAMETERS | tool), design, VECTOR_OUTPUT, equilibrium)
    assert compute_rms(problem.compute_error(equilibrium)) < 1e-3
    np.testing.assert_allclose(problem.compute_error(equilibrium - (0, 0, 1))[:, 2], -1, atol=0.03)
    # The sheet sticks up to a slip of 0.5 x 0.6 mm. Beyond that, the friction force is constant.
    friction_errors = [
        problem.compute_error(equilibrium + np.array([slip_mm, 0, 0]))[:, 0].mean()
        for slip_mm in (0.1, 0.3, 2)
    ]
    assert friction_errors[0] > 0
    np.testing.assert_allclose(friction_errors, np.array([1, 3, 3]) * friction_errors[0], rtol=0.01)


def test_clamp_absorbs_any_force_and_penalizes_displacement():
    design = build_shape_design("plate", 250)
    zero_displacement, cooled = (
        np.zeros((len(design.grid), 3)),
        PLASTIC | {"pressure_kpa": 0, "unstrained_c": 230},
    )
    free, clamped = (
        AnalyticProblem(
            Membrane(**cooled | {"clamped": clamp_mode}), design, VECTOR_OUTPUT, zero_displacement
        )
        for clamp_mode in ("none", "rim")
    )
    assert (
        compute_rms(clamped.compute_error(zero_displacement))
        < 1e-3
        < 0.1
        < compute_rms(free.compute_error(zero_displacement))
    )
    clamped.std = 1.0
    assert clamped.compute_cost(zero_displacement + 2) == pytest.approx(2 - 0.125, rel=0.01)
    with expect_error("physics.no_rim"):
        AnalyticProblem(clamped.residual, build_shape_design("sphere", 250), VECTOR_OUTPUT, None)


def test_cost_uses_predicted_temperature_units_pose_and_pressure_history():
    design, pose = build_shape_design("sphere", 250), build_rigid_pose(0)
    coupled = {"temperature": "heat", "temperature_c": None, "pressure_history": [[0, 0], [20, 1]]}
    residual = Membrane(**PLASTIC | coupled)
    outputs = {
        "field": replace(VECTOR_OUTPUT, unit="cm", times=(10.0, 20.0)),
        "heat": Output("continuous", "K", times=(10.0, 20.0)),
    }
    tensors = build_residual_tensors(
        prepare_case(residual, design.moved(pose), Inputs(), outputs, pose[:3, :3])
    )
    displacement_cm = np.stack(
        [
            design.grid.xyz * (compute_stretches("sphere", pressure_mpa)[0] - 1) / 10
            for pressure_mpa in (0.03, 0.06)
        ],
        axis=1,
    )

    @jax.jit
    def compute_cost(displacement_cm, kelvin):
        fields = {"field": displacement_cm, "heat": kelvin * np.ones(displacement_cm.shape[:2])}
        return compute_residual_cost(residual, fields, {"field": displacement_cm.std(), "heat": 1}, tensors)

    exact_cost = compute_cost(displacement_cm, 403.15)
    assert exact_cost < 1e-3
    assert (
        min(
            compute_cost(displacement_cm, 393.15),
            compute_cost(displacement_cm, 413.15),
            compute_cost(displacement_cm[:, ::-1], 403.15),
        )
        > 100 * exact_cost
    )


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"temperature": "heat"}, Message("physics.conflicting_temperatures")),
        (
            {"modulus_mpa": [[160, 4], [100, 100]]},
            Message("physics.rows_not_increasing", parameter="modulus_mpa"),
        ),
    ],
)
def test_rejects_ambiguous_parameters(change, expected):
    with pytest.raises(ValidationError) as raised:
        Membrane(**PLASTIC | change)
    (error,) = raised.value.errors()
    assert error["ctx"]["error"].args == (expected,)
