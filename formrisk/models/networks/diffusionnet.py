"""DiffusionNet (Sharp et al. 2022)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveInt

from formrisk.core.arrays import Arrays
from formrisk.core.examples import Tensors
from formrisk.core.samples import SampleKind, Samples
from formrisk.geometry.laplacian import (
    build_stiffness_matrix,
    compute_lowest_eigenpairs,
    compute_tangent_gradients,
)
from formrisk.models.layers.basic_layers import dense, finish_mlp, norm
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner
from formrisk.models.layers.indexing import geometric_order


class DiffusionNet(ConditionedNetwork):
    """Diffuses each feature over the surface for a learned time, and uses its spatial gradients."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("graph",)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"width": 128, "layers": 4, "eigenpairs": 128}
    }
    example: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 1, "eigenpairs": 12}

    width: PositiveInt = Field(32, description="Features for each node.")
    layers: PositiveInt = Field(4, description="Diffusion blocks.")
    eigenpairs: int = Field(64, ge=1, le=1024, description="Laplacian eigenpairs. More give finer detail.")

    def prepare(self, samples: Samples) -> Arrays:
        """Compute operators on the part scaled to a unit sphere's area, so times do not depend on size."""
        assert samples.links is not None
        # With repeated eigenvalues, the node order determines which eigenvectors survive truncation.
        order = geometric_order(samples.xyz)
        inverse_order = np.argsort(order)
        scale = 4 * np.pi / samples.area.sum()
        xyz = samples.xyz[order].astype(float) * np.sqrt(scale)
        mass = np.maximum(samples.area[order], 1e-3 * samples.area.mean()).astype(float) * scale
        edges = np.unique(inverse_order[samples.links.edges], axis=0)
        faces = np.zeros((0, 3), int) if samples.links.faces is None else inverse_order[samples.links.faces]
        spectrum = compute_lowest_eigenpairs(
            build_stiffness_matrix(xyz, mass, edges, faces), mass, self.eigenpairs
        )
        gradients = compute_tangent_gradients(xyz, edges, faces, spectrum.vectors)[inverse_order]
        operators = {
            "mass": mass[inverse_order],
            "eigenvalues": spectrum.values[None],  # Only the first axis is padded.
            "eigenvectors": spectrum.vectors[inverse_order],
            "gradient_u": gradients[:, 0],
            "gradient_v": gradients[:, 1],
        }
        return {name: array.astype(np.float32) for name, array in operators.items()}

    def module(self) -> nn.Module:
        return DiffusionNetModule(self)


def diffuse_features(x: Array, time: Array, operators: Mapping[str, Array]) -> Array:
    """Return the spectral coefficients (k, C) of `x` (n, C) after diffusing each column for `time` (C,)."""
    coefficients = operators["eigenvectors"].T @ (x * operators["mass"][:, None])
    return coefficients * jnp.exp(-operators["eigenvalues"][0][:, None] * time[None])


def _initialize_log_times(_: Array, width: int) -> Array:
    """Space the times from a few cells to the whole part. Short training cannot reach them from zero."""
    return jnp.linspace(np.log(1e-3), 0, width, dtype=jnp.float32)


class DiffusionNetModule(nn.Module):
    settings: DiffusionNet

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        width, operators = self.settings.width, case.operators
        gradient_u, gradient_v = operators["gradient_u"], operators["gradient_v"]
        conditioner = Conditioner(self.settings, case.process)
        x = conditioner.lift(case.features, width)
        for layer in range(self.settings.layers):
            time = jnp.exp(self.param(f"log_time{layer}", _initialize_log_times, width))
            coefficients = diffuse_features(x, time, operators)
            # The complex linear map acts on columns and the gradient operator on rows. They commute, so the
            # map is applied to the few spectral coefficients.
            real, imaginary = (dense(coefficients, width, bias=False) for _ in range(2))
            mapped_u, mapped_v = (
                gradient_u @ real - gradient_v @ imaginary,
                gradient_v @ real + gradient_u @ imaginary,
            )
            gradient_features = jnp.tanh(
                (gradient_u @ coefficients) * mapped_u + (gradient_v @ coefficients) * mapped_v
            )
            concatenated = jnp.concatenate(
                [x, operators["eigenvectors"] @ coefficients, gradient_features], axis=1
            )
            x = x + finish_mlp(conditioner.film(dense(concatenated, width)), [width, width])
        return norm(x)
