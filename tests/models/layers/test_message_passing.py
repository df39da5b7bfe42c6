import flax.linen as nn
import jax
import numpy as np

from formrisk.models.layers import message_passing
from formrisk.models.networks.meshgraphnet import MeshGraphNet
from tests.models.example_builders import (
    build_degenerate_graph,
    build_example,
    build_random_weights,
    build_sheet,
)
from tests.training.synthetic_examples import to_tensors


class MessagePassing(nn.Module):
    rounds: int

    @nn.compact
    def __call__(self, nodes, case):
        return message_passing.pass_messages(
            nodes, case, rounds=self.rounds, hidden_layers=1, film=lambda x: x
        )


def test_blocked_values_and_gradients_match_unblocked(monkeypatch):
    case = to_tensors(build_example(MeshGraphNet(), build_degenerate_graph()))
    assert not case.edge_mask.all()
    weights = build_random_weights(MessagePassing(2), case.features, case)

    def trace_and_evaluate():
        def compute_loss(weights, nodes):
            return jax.numpy.sin(MessagePassing(2).apply(weights, nodes, case)).sum()

        traced = jax.jit(jax.value_and_grad(compute_loss, (0, 1))).trace(weights, case.features)
        return "scan" in str(traced.jaxpr), traced.lower().compile()(weights, case.features)

    unblocked_has_scan, unblocked = trace_and_evaluate()
    monkeypatch.setattr(message_passing, "MAX_UNBLOCKED_GRAPH_VALUES", 0)
    monkeypatch.setattr(message_passing, "BLOCK_VALUES", 37 * 5)
    blocked_has_scan, blocked = trace_and_evaluate()
    assert blocked_has_scan and not unblocked_has_scan
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3), blocked, unblocked)


def test_each_round_extends_the_receptive_field_by_one_edge():
    sheet = build_sheet(5)
    case = to_tensors(build_example(MeshGraphNet(), sheet, features=16))
    weights, forward = (
        build_random_weights(MessagePassing(2), case.features, case),
        jax.jit(MessagePassing(2).apply),
    )
    perturbed = case.features.copy()
    perturbed[0] += 1
    changed = (forward(weights, perturbed, case) != forward(weights, case.features, case)).any(axis=1)
    np.testing.assert_array_equal(changed[: len(sheet)], sheet.xyz.max(axis=1) <= 2)
