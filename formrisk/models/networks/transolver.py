"""Transolver (Wu et al. 2024)."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveInt, model_validator

from formrisk.core.examples import Tensors
from formrisk.core.messages import Message
from formrisk.core.samples import SampleKind
from formrisk.models.layers.basic_layers import dense
from formrisk.models.layers.column_layers import (
    Dense,
    map_blocks,
    multiply_matrices,
    normalize_columns,
    pool_samples,
    split_into_blocks,
)
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner


class Transolver(ConditionedNetwork):
    """Assigns samples softly to learned slices, and applies attention among the slices."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("points", "graph")
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"width": 128, "layers": 8, "heads": 8, "slices": 64}
    }
    example: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 1, "heads": 2, "slices": 3}

    width: PositiveInt = Field(32, description="Features for each sample. A multiple of heads.")
    layers: PositiveInt = Field(3, description="Blocks of attention and an MLP.")
    heads: PositiveInt = Field(4, description="Attention heads, each with its own slices.")
    slices: PositiveInt = Field(16, description="Slices for each head.")

    @model_validator(mode="after")
    def _check_heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(
                Message("models.width_not_multiple_of_heads", width=self.width, heads=self.heads)
            )
        return self

    def module(self) -> nn.Module:
        return TransolverModule(self)


class Encode(nn.Module):
    settings: Transolver

    @nn.compact
    def __call__(self, features: Array, conditioner: Conditioner) -> Array:
        width = self.settings.width
        return Dense(width)(nn.gelu(conditioner.lift(features, 2 * width).T))


class Slice(nn.Module):
    """Computes slice memberships (heads, slices, n), and each slice's sums of features and of area."""

    settings: Transolver

    @nn.compact
    def __call__(self, x: Array, area: Array) -> tuple[Array, Array, Array]:
        heads = self.settings.heads
        x = normalize_columns(x)
        slice_features, values = (Dense(len(x))(x).reshape(heads, -1, len(area)) for _ in range(2))
        # The logarithm keeps each temperature positive.
        log_temperature = self.param("log_temperature", nn.initializers.constant(np.log(0.5)), (heads,))
        logits = Dense(self.settings.slices)(slice_features, jnp.exp(-log_temperature)[:, None, None])
        membership = nn.softmax(logits, axis=1)
        # Weighting by area makes a slice's mean independent of the sampling, and padding has no area.
        weight = membership * area.T[None]
        return membership, pool_samples(weight, values), weight.sum(axis=2, keepdims=True)


class Spread(nn.Module):
    """Distributes the slices' tokens to their samples (deslicing), then applies the MLP."""

    is_last: bool

    @nn.compact
    def __call__(self, x: Array, membership: Array, tokens: Array, conditioner: Conditioner) -> Array:
        width = len(x)
        x = x + Dense(width)(multiply_matrices(tokens.mT, membership).reshape(x.shape))
        hidden = nn.gelu(Dense(width)(conditioner.film(normalize_columns(x), axis=0)))
        x = x + Dense(width)(hidden)
        return normalize_columns(x) if self.is_last else x


class TransolverModule(nn.Module):
    settings: Transolver

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        settings, width = self.settings, self.settings.width
        conditioner = Conditioner(settings, case.process)
        head_width = width // settings.heads
        area = split_into_blocks(case.area[:, None], width)
        x = map_blocks(Encode(settings), split_into_blocks(case.features, width), shared=(conditioner,))
        for layer in range(1, settings.layers + 1):
            membership, sums, areas = map_blocks(Slice(settings), x, area)
            tokens = sums.sum(axis=0) / (areas.sum(axis=0) + 1e-6)
            query, key, value = jnp.split(dense(tokens, 3 * head_width, bias=False), 3, axis=-1)
            tokens = nn.softmax(query @ key.mT * head_width**-0.5) @ value
            x = map_blocks(Spread(layer == settings.layers), x, membership, shared=(tokens, conditioner))
        return x.mT.reshape(-1, width)[: len(case.area)]
