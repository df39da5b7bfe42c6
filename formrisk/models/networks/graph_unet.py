"""The topology-agnostic graph U-Net (arXiv 2410.06406), pooled along the surface."""

from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveInt

from formrisk.core.arrays import Arrays, Floats, Ints
from formrisk.core.examples import Tensors
from formrisk.core.samples import SampleKind, Samples
from formrisk.geometry.clusters import coarsen
from formrisk.models.layers.basic_layers import dense, finish_mlp, lift, norm
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner
from formrisk.models.layers.indexing import geometric_order, group_max, group_mean, index_table, take


class GraphUNet(ConditionedNetwork):
    """Edge convolutions on a hierarchy of coarser graphs, which gives a large receptive field."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("graph",)
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "paper": {"width": 128, "levels": 3, "pooling": 8, "hidden_layers": 2, "head_layers": 3}
    }
    example: ClassVar[Mapping[str, Any]] = {"width": 8, "levels": 2}

    width: PositiveInt = Field(32, description="Features for each node.")
    levels: int = Field(3, ge=1, le=10, description="Number of graphs, including the input graph.")
    pooling: int = Field(6, ge=2, description="Nodes that are merged into one node of the next level.")
    hidden_layers: PositiveInt = Field(1, description="Hidden layers in each edge convolution.")
    head_layers: PositiveInt = Field(1, description="Layers of twice the width at the end.")

    def prepare(self, samples: Samples) -> Arrays:
        assert samples.links is not None
        order = geometric_order(samples.xyz)
        node_index = np.argsort(order)
        xyz, area = samples.xyz[order], samples.area[order]
        pairs = np.unique(np.sort(node_index[samples.links.edges], axis=1), axis=0)
        operators: dict[str, Floats | Ints] = {}
        for level in range(1, self.levels):
            clusters = coarsen(xyz, area, pairs, max(len(xyz) // self.pooling, 1))
            xyz, area = clusters.xyz, clusters.area
            pairs = np.unique(np.sort(clusters.edges, axis=1), axis=0)
            operators |= {
                f"parent{level}": index_table(clusters.label[node_index]),
                f"edges{level}": index_table(np.concatenate([pairs, pairs[:, ::-1]])),
                f"area{level}": (area / area.sum()).astype(np.float32),
            }
            node_index = np.arange(len(xyz))
        return operators

    def module(self) -> nn.Module:
        return GraphUNetModule(self)


class GraphUNetModule(nn.Module):
    settings: GraphUNet

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        settings, width = self.settings, self.settings.width
        conditioner = Conditioner(settings, case.process)
        finest_level = {"edges0": (case.edges + 1) * case.edge_mask[:, None], "area0": case.area}
        operators = {**case.operators, **finest_level}

        def apply_edge_convolution(x: Array, level: int) -> Array:
            # A linear map of (node, neighbour - node) is a sum of two maps that are computed per node.
            sender, receiver = operators[f"edges{level}"].T
            edge_hidden = take(dense(x, width, bias=False), sender) + take(dense(x, width), receiver)
            if level == 0:
                edge_hidden = edge_hidden + lift(case.edge_features, width)
            aggregated = group_max(
                finish_mlp(edge_hidden, [width] * settings.hidden_layers), receiver, len(x)
            )
            # The self-connection preserves the features of an isolated node.
            return nn.relu(conditioner.film(norm(aggregated + dense(x, width, bias=False))))

        x, skips = apply_edge_convolution(conditioner.lift(case.features, width), 0), []
        for level in range(1, settings.levels):
            skips.append(x)
            node_count, weight = len(operators[f"area{level}"]), operators[f"area{level - 1}"]
            x = apply_edge_convolution(group_mean(x, operators[f"parent{level}"], node_count, weight), level)
        x = apply_edge_convolution(x, settings.levels - 1)
        for level in reversed(range(1, settings.levels)):
            concatenated = jnp.concatenate([skips.pop(), take(x, operators[f"parent{level}"])], axis=1)
            x = apply_edge_convolution(concatenated, level - 1)
        return nn.relu(finish_mlp(dense(x, 2 * width), [2 * width] * (settings.head_layers - 1)))
