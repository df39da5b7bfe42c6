"""The old_models model."""

from typing import ClassVar

import flax.linen as nn
from jax import Array
from pydantic import Field

from formrisk.api import SampleKind, Tensors
from formrisk.api.networks import ConditionedNetwork, Conditioner, dense, norm


class OldModelsModel(ConditionedNetwork):
    """Each sample sees its own channels and a summary of the whole part."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("points", "graph")

    width: int = Field(32, ge=2, description="Features for each sample.")

    def module(self) -> nn.Module:
        return Body(self)


class Body(nn.Module):
    """Gives features for each sample. formrisk adds the readout, the heads and the losses."""

    settings: OldModelsModel

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        process, width = Conditioner(self.settings, case.process), self.settings.width
        own = nn.gelu(norm(process.lift(case.features, width)))
        whole = case.area @ own  # padded rows have no area, which keeps them out
        return nn.gelu(process.film(norm(dense(own, width) + dense(whole, width)[None])))
