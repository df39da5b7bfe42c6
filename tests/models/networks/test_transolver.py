import jax
import numpy as np
import pytest
from scipy.special import ndtr, softmax
from scipy.stats import zscore

from formrisk.models.layers import column_layers
from formrisk.models.networks.transolver import Transolver
from tests.models.example_builders import build_degenerate_graph, build_example, build_random_weights
from tests.training.synthetic_examples import to_tensors


def trace_value_and_grad(function, *arguments):
    return jax.jit(jax.value_and_grad(lambda *a: jax.numpy.sin(function(*a)).sum(), (0, 1))).trace(*arguments)


def assert_results_close(first, second, *arguments):
    results = (traced.lower().compile()(*arguments) for traced in (first, second))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3), *results)


@pytest.mark.parametrize(
    ("product", "formula"),
    [(column_layers.multiply_matrices, "hij,hjk->hik"), (column_layers.pool_samples, "hij,hkj->hik")],
)
def test_custom_product_gradients_match_autodiff(product, formula):
    arguments = np.random.default_rng(0).normal(size=(2, 2, 5, 5)).astype(np.float32)
    reference = trace_value_and_grad(lambda *pair: jax.numpy.einsum(formula, *pair), *arguments)
    assert_results_close(trace_value_and_grad(product, *arguments), reference, *arguments)


def test_blocked_values_and_gradients_match_unblocked(monkeypatch):
    model = Transolver(**Transolver.example)
    case = to_tensors(build_example(model, build_degenerate_graph()))
    arguments = build_random_weights(model.module(), case), case.features

    def forward(weights, features):
        return model.module().apply(weights, case._replace(features=features))

    unblocked = trace_value_and_grad(forward, *arguments)
    monkeypatch.setattr(column_layers, "MAX_UNBLOCKED_VALUES", 0)
    monkeypatch.setattr(column_layers, "BLOCK_VALUES", 7 * model.width)
    blocked = trace_value_and_grad(forward, *arguments)
    assert len(case.mask) % 7 and "scan" in str(blocked.jaxpr) and "scan" not in str(unblocked.jaxpr)
    assert_results_close(blocked, unblocked, *arguments)


def test_transolver_follows_the_published_formulas():
    model = Transolver(width=8, layers=1, heads=2, slices=3)
    case = to_tensors(build_example(model, build_degenerate_graph()))._replace(process=np.zeros(0))
    weights = build_random_weights(model.module(), case)
    encoder_params, slice_params, deslice_params = (
        weights["params"][name] for name in ("Encode_0", "Slice_0", "Spread_0")
    )

    def apply_linear(x, layer):
        return x @ layer["kernel"] + layer["bias"]

    def apply_layer_norm(x, layer):
        return zscore(x, axis=1) * layer["scale"] + layer["bias"]

    def gelu(x):
        return x * ndtr(x)

    lifted = np.pad(case.features, ((0, 0), (0, 1)), constant_values=1) @ encoder_params["Dense_1"]["kernel"]
    x = apply_linear(gelu(lifted), encoder_params["Dense_0"])
    slice_features, values = (
        np.split(
            apply_linear(apply_layer_norm(x, slice_params["LayerNorm_0"]), slice_params[f"Dense_{n}"]), 2, 1
        )
        for n in (0, 1)
    )
    heads = []
    for head_features, value, log_temperature in zip(
        slice_features, values, slice_params["log_temperature"], strict=True
    ):
        membership = softmax(
            apply_linear(head_features, slice_params["Dense_2"]) / np.exp(log_temperature), axis=1
        )
        tokens = np.array(
            [np.average(value, 0, slice_membership * case.area) for slice_membership in membership.T]
        )
        query, key, value = np.split(tokens @ weights["params"]["Dense_0"]["kernel"], 3, axis=1)
        heads.append(membership @ softmax(query @ key.T / 2, axis=1) @ value)
    x = x + apply_linear(np.hstack(heads), deslice_params["Dense_0"])
    x = x + apply_linear(
        gelu(apply_linear(apply_layer_norm(x, deslice_params["LayerNorm_0"]), deslice_params["Dense_1"])),
        deslice_params["Dense_2"],
    )
    actual = jax.jit(model.module().apply)(weights, case)
    np.testing.assert_allclose(actual, apply_layer_norm(x, deslice_params["LayerNorm_1"]), atol=2e-3)
