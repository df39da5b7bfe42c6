"""MeshGraphNet (arXiv 2010.03409)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
from jax import Array
from pydantic import Field, PositiveInt

from formrisk.core.examples import Tensors
from formrisk.core.samples import SampleKind
from formrisk.models.layers.basic_layers import dense, finish_mlp
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner
from formrisk.models.layers.graph_layers import apply_mlp_tail
from formrisk.models.layers.message_passing import pass_messages


class MeshGraphNet(ConditionedNetwork):
    """Encodes nodes and edges, passes messages along the surface, and decodes each node."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("graph",)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"width": 128, "layers": 15, "hidden_layers": 2}
    }
    example: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 2, "hidden_layers": 1}

    width: PositiveInt = Field(32, description="Features for each node and edge.")
    layers: PositiveInt = Field(4, description="Rounds of message passing. Each reaches one edge further.")
    hidden_layers: PositiveInt = Field(2, description="Hidden layers in each MLP.")

    def module(self) -> nn.Module:
        return MeshGraphNetModule(self)


class MeshGraphNetModule(nn.Module):
    settings: MeshGraphNet

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        width, hidden_layers = self.settings.width, self.settings.hidden_layers
        conditioner = Conditioner(self.settings, case.process)
        nodes = apply_mlp_tail(conditioner.lift(case.features, width), hidden_layers)
        nodes = pass_messages(
            nodes, case, rounds=self.settings.layers, hidden_layers=hidden_layers, film=conditioner.film
        )
        # The shared heads are the decoder's last, linear layer.
        return nn.relu(finish_mlp(dense(nodes, width), [width] * (hidden_layers - 1)))
