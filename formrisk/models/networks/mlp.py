"""A baseline network that processes each sample independently."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
from jax import Array
from pydantic import Field, PositiveInt

from formrisk.core.examples import Tensors
from formrisk.core.samples import SAMPLE_KINDS, SampleKind
from formrisk.models.layers.basic_layers import dense, norm
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner


class MLP(ConditionedNetwork):
    """A residual MLP on each sample's channels. With no input channels, it uses only process values."""

    kinds: ClassVar[tuple[SampleKind, ...]] = SAMPLE_KINDS
    needs_input: ClassVar[bool] = False
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"width": 128, "layers": 4}}
    example: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 1}

    width: PositiveInt = Field(48, description="Features for each sample.")
    layers: PositiveInt = Field(3, description="Residual layers.")

    def module(self) -> nn.Module:
        return MLPModule(self)


class MLPModule(nn.Module):
    settings: MLP

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        conditioner = Conditioner(self.settings, case.process)
        x = conditioner.lift(case.features, self.settings.width)
        for _ in range(self.settings.layers):
            x = x + nn.gelu(conditioner.film(dense(norm(x), self.settings.width)))
        return norm(x)
