import flax.linen as nn
import jax
import numpy as np
import pytest

from formrisk.models.layers import graph_layers
from formrisk.models.layers.basic_layers import finish_mlp, norm
from tests.models.example_builders import build_random_weights


class MLPTail(nn.Module):
    use_flax: bool

    @nn.compact
    def __call__(self, x):
        return norm(finish_mlp(x, [8, 8])) if self.use_flax else graph_layers.apply_mlp_tail(x, 2)


@pytest.mark.parametrize("transposed_sizes", [(), (20 * 8,)])
def test_values_and_gradients_match_flax_layers(monkeypatch, transposed_sizes):
    monkeypatch.setattr(graph_layers, "TRANSPOSED_SIZE_RANGE", transposed_sizes)
    x = np.random.default_rng(0).normal(size=(20, 8)).astype(np.float32)
    weights = build_random_weights(MLPTail(use_flax=True), x)

    def build_value_and_grad(module):
        return jax.jit(
            jax.value_and_grad(lambda *arguments: jax.numpy.sin(module.apply(*arguments)).sum(), (0, 1))
        )

    actual, expected = (build_value_and_grad(MLPTail(use_flax))(weights, x) for use_flax in (False, True))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4), actual, expected)
