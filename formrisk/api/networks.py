"""Layers for Flax modules. In all of them, padding has no effect on real samples. This imports JAX."""

from formrisk.models.layers.basic_layers import dense, finish_mlp, lift, norm
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner
from formrisk.models.layers.convolution import Convolution, neighbour_table
from formrisk.models.layers.indexing import geometric_order, group_max, group_mean, index_table, take
from formrisk.models.layers.message_passing import pass_messages
from formrisk.training.losses import error_cost

__all__ = [
    "ConditionedNetwork",
    "Conditioner",
    "Convolution",
    "dense",
    "error_cost",
    "finish_mlp",
    "geometric_order",
    "group_max",
    "group_mean",
    "index_table",
    "lift",
    "neighbour_table",
    "norm",
    "pass_messages",
    "take",
]
