"""Residual message passing with edge states. This is the only module that uses jraph."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import jraph
from jax import Array

from formrisk.core.examples import Tensors
from formrisk.models.layers.basic_layers import dense, lift
from formrisk.models.layers.edge_blocks import EdgeSweepInputs, sweep_edges
from formrisk.models.layers.graph_layers import Dense, apply_mlp_tail

# In edges x width. A graph above MAX_UNBLOCKED_GRAPH_VALUES is processed in blocks of BLOCK_VALUES.
MAX_UNBLOCKED_GRAPH_VALUES = 2**20
BLOCK_VALUES = 2**15


class EdgeStep(nn.Module):
    """Computes edge states and messages. The first step encodes the edges; the last returns no states."""

    hidden_layers: int
    is_first: bool
    is_last: bool

    @nn.compact
    def __call__(self, edges: Array, endpoint_terms: Array) -> tuple[Array, Array]:
        if self.is_first:
            edges = apply_mlp_tail(lift(edges, endpoint_terms.shape[1]), self.hidden_layers)
        messages = apply_mlp_tail(Dense(bias=False)(edges) + endpoint_terms, self.hidden_layers)
        return edges[:, :0] if self.is_last else edges + messages, messages


class Round(nn.Module):
    """Updates edges from their endpoints, then computes node updates from the summed incoming messages."""

    hidden_layers: int
    is_first: bool
    is_last: bool

    @nn.compact
    def __call__(self, graph: jraph.GraphsTuple) -> jraph.GraphsTuple:
        nodes, width = graph.nodes, graph.nodes.shape[1]
        step = EdgeStep(self.hidden_layers, self.is_first, self.is_last, parent=None)
        dummy_edge = jnp.zeros((1, graph.edges.shape[-1])), jnp.zeros((1, width))
        weights = self.param("edges", lambda key: step.init(key, *dummy_edge)["params"])
        # The edge MLP's first layer is linear, so its node terms are computed per node, not per edge.
        sent, received = dense(nodes, width, bias=False), dense(nodes, width)

        def update_edges(weights: Any, edges: Array, endpoint_terms: Array) -> Any:
            return step.apply({"params": weights}, edges, endpoint_terms)

        if graph.senders.ndim == 2:
            inputs = EdgeSweepInputs(weights, graph.edges, sent, received)
            edges, incoming = sweep_edges(update_edges, inputs, graph.senders, graph.receivers)
        else:
            network = jraph.GraphNetwork(
                update_edge_fn=lambda edges, sender, receiver, _: update_edges(
                    weights, edges, sender[0] + receiver[1]
                ),
                update_node_fn=lambda _nodes, _outgoing, incoming, _: incoming[1],
            )
            incoming, (edges, _), *_ = network(graph._replace(nodes=(sent, received)))
        node_update = apply_mlp_tail(
            dense(nodes, width) + dense(incoming, width, bias=False), self.hidden_layers
        )
        return graph._replace(nodes=node_update, edges=edges)


def pass_messages(
    nodes: Array, case: Tensors, *, rounds: int, hidden_layers: int, film: Callable[[Array], Array]
) -> Array:
    """Update `nodes` (n, width) along the edges of `case`, with separate weights for each round."""
    graph = _build_graph(nodes, case)
    for round_index in range(rounds):
        graph = Round(hidden_layers, round_index == 0, round_index == rounds - 1)(graph._replace(nodes=nodes))
        nodes = nodes + film(graph.nodes)
    return nodes


def _build_graph(nodes: Array, case: Tensors) -> jraph.GraphsTuple:
    node_count, width = nodes.shape
    edge_count = len(case.edges)
    arrays = [case.edge_features, case.edges[:, 0], case.edges[:, 1], case.edge_mask]
    if edge_count * width > MAX_UNBLOCKED_GRAPH_VALUES:
        block_size = max(BLOCK_VALUES // width, 1)
        block_count = -(-edge_count // block_size)
        padded = [
            jnp.pad(array, [(0, -edge_count % block_size)] + [(0, 0)] * (array.ndim - 1)) for array in arrays
        ]
        arrays = [array.reshape(block_count, block_size, *array.shape[1:]) for array in padded]
    edges, senders, receivers, edge_mask = arrays
    return jraph.GraphsTuple(
        nodes=nodes,
        edges=edges,
        globals=None,
        senders=senders,
        receivers=jnp.where(edge_mask, receivers, node_count),  # Segment sums drop out-of-range indices.
        n_node=jnp.array([node_count]),
        n_edge=jnp.array([edge_count]),
    )
