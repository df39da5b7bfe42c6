"""Conditions a network on process values."""

from typing import Literal

import jax.numpy as jnp
from jax import Array
from pydantic import Field, PositiveInt

from formrisk.core.plugin_contracts import Network
from formrisk.models.layers.basic_layers import apply_zero_initialised_dense, dense, lift


class ConditionedNetwork(Network):
    """A network with a configurable method of conditioning on process values."""

    conditioning: Literal["film", "broadcast"] = Field(
        "film", description="film scales and shifts each block; broadcast adds to each sample's inputs."
    )
    process_width: PositiveInt = Field(
        4, description="Size of the learned embedding of process values. Keep it small with few runs."
    )


class Conditioner:
    """Conditions layers on one case's process values, inside a compact Flax module.

    Many process values with few runs cause overfitting. The values therefore pass through a small, bounded
    embedding, which an untrained network ignores.
    """

    def __init__(self, settings: ConditionedNetwork, process: Array) -> None:
        self.mode = settings.conditioning if process.size else None
        self.embedding = jnp.tanh(dense(process, settings.process_width) / 2) if self.mode else process

    def lift(self, features: Array, width: int) -> Array:
        """Apply the input layer to `features` (n, F), and add the embedding in `broadcast` mode."""
        lifted = lift(features, width)
        return (
            lifted + apply_zero_initialised_dense(self.embedding, width)[None]
            if self.mode == "broadcast"
            else lifted
        )

    def film(self, x: Array, axis: int = 1) -> Array:
        """Apply FiLM (a scale and shift per feature) to (n, width), or to (width, n) if `axis` is 0."""
        if self.mode != "film":
            return x
        scale, shift = jnp.expand_dims(
            apply_zero_initialised_dense(self.embedding, 2 * x.shape[axis]).reshape(2, -1), 2 - axis
        )
        return x * (1 + scale) + shift
