"""The `membrane` residual."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from formrisk.core.arrays import Arrays
from formrisk.core.residual_contract import Predicted
from formrisk.physics.membrane import LoadedSheet
from formrisk.training.losses import error_cost

_MIN_STRAIN = 1e-3


class Membrane(LoadedSheet):
    """Penalises the force imbalance of a heated elastic membrane under pressure."""

    example: ClassVar[Mapping[str, Any]] = {
        **{"displacement": "displacement", "temperature": "temperature", "thickness_mm": "thickness_mm"},
        **{"modulus_mpa": [[0, 400], [160, 5]], "poisson": 0.4, "expansion_per_k": 1e-4, "unstrained_c": 20},
        **{"pressure_kpa": "vacuum", "pushes": "along_normal", "clamped": "rim", "contact": "tool"},
        **{"gap_mm": 1, "contact_mpa_mm": 0.1, "friction": 0.3},
    }

    def cost(self, fields: Mapping[str, Predicted], operators: Arrays) -> Any:
        displacement, temperature = fields["displacement"], fields.get("temperature")
        error = self.compute_error(
            displacement.values, temperature.values if temperature else operators["temperature"], operators
        )
        clamp_error = _apply_sparse_operator("to_clamp", displacement.values, operators)
        return error_cost(error, displacement.spread, operators["share"]) + error_cost(
            clamp_error, displacement.spread, operators["clamp_share"]
        )

    def compute_error(self, displacement_mm: Any, temperature_c: Any, operators: Arrays) -> Any:
        """Return the displacement error in mm that the force imbalance would cause, by node and time."""
        pressure_fractions = operators["pressure_shares"][0]
        if displacement_mm.ndim == 3:
            in_axes = 1, 1 if temperature_c.ndim == 2 else None, 0, None
            return jax.vmap(self._compute_step_error, in_axes, 1)(
                displacement_mm, temperature_c, pressure_fractions, operators
            )
        final_temperature_c = temperature_c.reshape(len(temperature_c), -1)[:, -1]
        return self._compute_step_error(
            displacement_mm, final_temperature_c, pressure_fractions[-1], operators
        )

    def _compute_step_error(
        self, displacement_mm: Any, temperature_c: Any, pressure_fraction: Any, operators: Arrays
    ) -> Any:
        corners, basis, volume = operators["corners"], operators["shapes"], operators["volume"]
        facet_c = temperature_c[corners].mean(axis=1)
        table_c, table_mpa = np.transpose(self.modulus_mpa or ())
        # The modulus falls by orders of magnitude as the sheet softens, so its logarithm is interpolated.
        modulus = jnp.exp(jnp.interp(facet_c, table_c, np.log(table_mpa)))
        force = _compute_force_imbalance(
            _apply_sparse_operator("to_facets", displacement_mm, operators),
            facet_c,
            modulus,
            pressure_fraction,
            operators,
        )

        # One Newton step in the reduced basis. The stiffness only needs the right order of magnitude.
        # A flat sheet resists pressure only through tension, whose strain grows as load^(2/3).
        mean_modulus = volume @ modulus / volume.sum()
        strain = (operators["load_mpa"][0] / mean_modulus / 4 + _MIN_STRAIN**1.5) ** (2 / 3)
        stiffness = mean_modulus * (operators["stretching"][0] + strain * operators["tension"][0])
        if self.contact == "tool":
            contact_force, contact_stiffness = _compute_tool_force(displacement_mm, operators)
            normal_basis = (operators["towards_tool"][:, :, None] * basis[:, None]).reshape(len(basis), -1)
            force, stiffness = (
                force - contact_force,
                stiffness + normal_basis.T @ (contact_stiffness[:, None] * normal_basis),
            )
        return basis @ jnp.linalg.solve(stiffness, (force.T @ basis).ravel()).reshape(3, -1).T


def _apply_sparse_operator(name: str, values: Any, operators: Arrays) -> Any:
    row, column = operators[f"{name}_places"].T
    return (
        jnp.zeros_like(values)
        .at[row]
        .add(jnp.einsum("e,e...->e...", operators[f"{name}_weights"], values[column]))
    )


def _compute_force_imbalance(
    displacement_mm: Any, facet_c: Any, modulus: Any, pressure_fraction: Any, operators: Arrays
) -> Any:
    """Return (N, 3) internal force minus pressure load, for St Venant-Kirchhoff plane stress."""
    corners, shape_gradients, normal = operators["corners"], operators["slopes"], operators["normal"]
    tangent_projector = jnp.eye(3)[None] - normal[:, :, None] * normal[:, None]
    # Green's strain from the displacement gradient, not the position gradient, which avoids cancellation at
    # small strains.
    gradient = _multiply_batched(displacement_mm[corners].swapaxes(1, 2), shape_gradients)
    tangent_gradient = _multiply_batched(tangent_projector, gradient)
    strain = (
        tangent_gradient
        + tangent_gradient.swapaxes(1, 2)
        + _multiply_batched(gradient.swapaxes(1, 2), gradient)
    ) / 2
    strain -= (operators["expansion"] * (facet_c - operators["unstrained"]))[
        :, None, None
    ] * tangent_projector
    poisson = operators["poisson"]
    volumetric_term = (poisson / (1 - poisson) * jnp.trace(strain, axis1=1, axis2=2))[
        :, None, None
    ] * tangent_projector
    stress = (operators["volume"] * modulus / (1 + poisson))[:, None, None] * (strain + volumetric_term)
    internal = _multiply_batched(
        shape_gradients, _multiply_batched(stress, (tangent_projector + gradient).swapaxes(1, 2))
    )

    # Follower load: the pressure acts on the rotated and stretched facet.
    first_tangent = shape_gradients[:, 0] / jnp.sqrt(
        jnp.square(shape_gradients[:, 0]).sum(axis=1, keepdims=True) + 1e-30
    )
    deformed_tangents = (
        ((tangent_projector + gradient) * tangent[:, None]).sum(axis=2)
        for tangent in (first_tangent, jnp.cross(normal, first_tangent))
    )
    load = pressure_fraction * operators["pressure"][:, None] * jnp.cross(*deformed_tangents) / 3
    return jnp.zeros_like(displacement_mm).at[corners].add(internal - load[:, None])


def _multiply_batched(a: Any, b: Any) -> Any:
    """Multiply batches of 3x3 matrices. XLA fuses this explicit form, but not a batched matmul."""
    return (a[:, :, :, None] * b[:, None]).sum(axis=2)


def _compute_tool_force(displacement_mm: Any, operators: Arrays) -> tuple[Any, Any]:
    """Return the tool's penalty contact force (N, 3) with Coulomb friction, and its stiffness (N,)."""
    tool_direction, penalty_stiffness = operators["towards_tool"], operators["contact"]
    normal_displacement = (displacement_mm * tool_direction).sum(axis=1)
    penetration = jax.nn.relu(normal_displacement - operators["gap"])
    slip = displacement_mm - normal_displacement[:, None] * tool_direction
    slip_mm = jnp.sqrt(jnp.square(slip).sum(axis=1) + 1e-12)
    friction_scale = jnp.minimum(operators["friction"] * penetration / slip_mm, 1)
    return -penalty_stiffness[:, None] * (
        penetration[:, None] * tool_direction + friction_scale[:, None] * slip
    ), penalty_stiffness * (penetration > 0)
