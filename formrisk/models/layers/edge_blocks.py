"""One pass over a graph's edges, in blocks that fit in the CPU cache.

Operations on the edge features of a whole graph are memory-bound on a CPU. Here each block is gathered,
updated and summed into its nodes in one step, and is recomputed in the backward pass, not stored.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

# (weights, edge states, sum of the sender and receiver terms) -> (new edge states, messages)
EdgeUpdate = Callable[[Any, Array, Array], tuple[Array, Array]]


class EdgeSweepInputs(NamedTuple):
    """The differentiable inputs of `sweep_edges`."""

    weights: Any
    edges: Array  # (blocks, edges in a block, any width)
    sent: Array  # (n, width) each node's term as a sender
    received: Array  # (n, width) each node's term as a receiver


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def sweep_edges(
    update: EdgeUpdate, inputs: EdgeSweepInputs, senders: Array, receivers: Array
) -> tuple[Array, Array]:
    """Return new edge states and each node's sum of incoming messages. Out-of-range receivers are dropped."""

    def process_block(incoming: Array, block: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        edges, sender, receiver = block
        edges, messages = update(inputs.weights, edges, inputs.sent[sender] + inputs.received[receiver])
        return incoming.at[receiver].add(messages), edges

    incoming, edges = jax.lax.scan(
        process_block, jnp.zeros_like(inputs.received), (inputs.edges, senders, receivers)
    )
    return edges, incoming


def _sweep_forward(
    update: EdgeUpdate, inputs: EdgeSweepInputs, senders: Array, receivers: Array
) -> tuple[Any, Any]:
    return sweep_edges(update, inputs, senders, receivers), (inputs, senders, receivers)


def _sweep_backward(
    update: EdgeUpdate, saved: Any, upstream: tuple[Array, Array]
) -> tuple[EdgeSweepInputs, None, None]:
    """Accumulate gradients in place. Automatic differentiation would allocate all nodes for each block."""
    inputs, senders, receivers = saved
    edge_gradient, incoming_gradient = upstream

    def process_block(sums: Any, block: tuple[Array, Array, Array, Array]) -> tuple[Any, Array]:
        weights, sent, received = sums
        edges, sender, receiver, block_gradient = block
        _, apply_vjp = jax.vjp(update, inputs.weights, edges, inputs.sent[sender] + inputs.received[receiver])
        message_gradient = incoming_gradient.at[receiver].get(mode="fill", fill_value=0)
        weight_gradient, edges, endpoint_gradient = apply_vjp((block_gradient, message_gradient))
        weights = jax.tree.map(jnp.add, weights, weight_gradient)
        return (
            weights,
            sent.at[sender].add(endpoint_gradient),
            received.at[receiver].add(endpoint_gradient),
        ), edges

    zeros = jax.tree.map(jnp.zeros_like, (inputs.weights, inputs.sent, inputs.received))
    (weights, sent, received), edges = jax.lax.scan(
        process_block, zeros, (inputs.edges, senders, receivers, edge_gradient)
    )
    return EdgeSweepInputs(weights, edges, sent, received), None, None


sweep_edges.defvjp(_sweep_forward, _sweep_backward)
