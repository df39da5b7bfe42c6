"""Properties that every network must have. Sizes are minimal, because compilation dominates the run time."""

from dataclasses import replace
from functools import cache, partial

import jax
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree
from pydantic import ValidationError

from formrisk.core import registry
from formrisk.core.plugin_contracts import Network
from formrisk.training.tensors import build_unpadded_tensors
from tests.models.example_builders import (
    build_example,
    build_random_weights,
    build_raster_samples,
    build_samples_at,
    build_samples_of_kind,
    build_sheet,
    permute_example,
)
from tests.support.messages import assert_message
from tests.training.synthetic_examples import to_tensors

TINY_SETTINGS = {
    "mlp": {"layers": 1},
    "meshgraphnet": {"layers": 2, "hidden_layers": 1},
    "graph_unet": {"levels": 2},
    "diffusionnet": {"layers": 1, "eigenpairs": 12},
    "transolver": {"layers": 1, "heads": 2, "slices": 3},
    "pointnet": {"centres": 18, "neighbours": 4, "radius": 0.2},
    "unet2d": {"levels": 2},
    "unet3d": {"levels": 2},
    "fno": {"layers": 1, "modes": 2},
    "uvnet": {"layers": 1, "convolutions": (8,), "head": (16,)},
}
# Counts for 6 features and no process values, worked out from each preset's layer sizes.
PAPER_PARAMETER_COUNTS = {
    "mlp": 0.068e6,
    "meshgraphnet": 2.33e6,
    "graph_unet": 0.72e6,
    "diffusionnet": 0.46e6,
    "transolver": 0.68e6,
    "pointnet": 1.40e6,
    "unet2d": 31e6,
    "unet3d": 22e6,
    "fno": 1.0e6,
    "uvnet": 0.86e6,
}

parametrize_networks = pytest.mark.parametrize("name", TINY_SETTINGS)
jit_unoptimised = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def build_tiny_model(name, **parameters):
    return registry.load_plugin("models", name)(width=8, **TINY_SETTINGS[name], **parameters)


def compute_weight_shapes(model, example):
    return jax.eval_shape(model.module().init, jax.random.key(0), build_unpadded_tensors(example))


def build_model_weights(model, example):
    return build_random_weights(model.module(), build_unpadded_tensors(example))


@cache
def compile_forward(model):
    return jit_unoptimised(model.module().apply)


@cache
def compute_reference(name):
    model = build_tiny_model(name)
    example = build_example(model, build_samples_of_kind(model.kinds[0]))
    weights = build_model_weights(model, example)
    return (
        model,
        example,
        weights,
        np.asarray(compile_forward(model)(weights, build_unpadded_tensors(example))),
    )


def test_every_built_in_network_is_tested_here():
    built_in_names = [
        name
        for name in registry.get_plugin_names("models")
        if registry.get_plugin_origins("models", name)[0].distribution == "formrisk"
    ]
    assert {
        name for name in built_in_names if issubclass(registry.load_plugin("models", name), Network)
    } == set(TINY_SETTINGS)


@parametrize_networks
def test_outputs_are_invariant_to_padding(name):
    model, example, weights, expected = compute_reference(name)
    larger = build_example(model, build_samples_of_kind(model.kinds[0], side=6))
    unpadded = build_unpadded_tensors(example)
    padded = jax.tree.map(lambda a: np.concatenate([a, np.zeros((5, *a.shape[1:]), a.dtype)]), unpadded)
    padded.features[len(expected) :] = padded.edge_features[len(unpadded.edges) :] = 7
    actual = compile_forward(model)(weights, padded._replace(process=unpadded.process))
    np.testing.assert_allclose(actual[: len(expected)], expected, atol=2e-4)
    assert np.isfinite(actual).all() and expected.std(axis=0).max() > 0.01
    assert compute_weight_shapes(model, larger) == compute_weight_shapes(model, example)


@parametrize_networks
def test_outputs_are_permutation_equivariant(name):
    model, example, weights, expected = compute_reference(name)
    order = np.random.default_rng(1).permutation(len(expected))
    actual = compile_forward(model)(weights, build_unpadded_tensors(permute_example(model, example, order)))
    np.testing.assert_allclose(actual, expected[order], atol=2e-4)


@parametrize_networks
def test_outputs_depend_on_process_values_and_other_samples(name):
    model, example, weights, expected = compute_reference(name)
    tensors, forward = build_unpadded_tensors(example), partial(compile_forward(model), weights)
    assert np.abs(forward(tensors._replace(process=-tensors.process)) - expected).max() > 0.01
    features = tensors.features.copy()
    features[7] += 3
    other_sample_changes = np.delete(forward(tensors._replace(features=features)) - expected, 7, axis=0)
    assert (np.abs(other_sample_changes).max() > 1e-4) == (name != "mlp")


@parametrize_networks
def test_initially_ignores_process_values_and_can_overfit_one_case(name):
    """The case is degenerate and padded, so this also checks that gradients stay finite."""
    model, example, _, expected = compute_reference(name)
    module, tensors = model.module(), to_tensors(example)
    truth = np.random.default_rng(2).choice([-1.0, 1.0], len(tensors.mask))
    weights = module.lazy_init(jax.random.key(0), jax.eval_shape(lambda t: t, tensors))
    flat_params, unravel = ravel_pytree((weights, np.zeros((expected.shape[1] + 1,), np.float32)))
    adam = optax.adam(0.02)

    @jit_unoptimised
    def train_step(flat_params, optimiser_state, tensors):
        def compute_loss(flat_params):
            weights, head = unravel(flat_params)
            logits = module.apply(weights, tensors) @ head[1:] + head[0]
            return (jax.nn.softplus(-truth * logits) * tensors.mask).mean()

        value, gradient = jax.value_and_grad(compute_loss)(flat_params)
        update, optimiser_state = adam.update(gradient, optimiser_state)
        return flat_params + update, optimiser_state, value

    unpadded, forward = build_unpadded_tensors(example), partial(compile_forward(model), weights)
    np.testing.assert_array_equal(forward(unpadded), forward(unpadded._replace(process=unpadded.process + 1)))
    optimiser_state = adam.init(flat_params)
    for _ in range(400):
        flat_params, optimiser_state, value = train_step(flat_params, optimiser_state, tensors)
        if not value > 0.05:
            break
    assert value <= 0.05


def build_single_sample(kind):
    if kind in ("graph", "points"):
        return build_samples_at([[1, 2, 3]], pairs=[] if kind == "graph" else None)
    return build_raster_samples((1,) * (4 if kind == "raster3d" else 3), filled=1, linked=kind == "patches")


@parametrize_networks
def test_accepts_one_sample_with_no_inputs(name):
    model = build_tiny_model(name)
    example = build_example(
        model, build_single_sample(model.kinds[-1]), features=0, edge_features=0, process=0
    )
    weights = build_model_weights(model, example)
    actual = compile_forward(model)(weights, to_tensors(example))
    assert len(actual) == 1 and np.isfinite(actual).all()
    assert all(leaf.size for leaf in jax.tree.leaves(weights))


@pytest.mark.parametrize("conditioning", ["film", "broadcast"])
def test_mlp_uses_process_values_without_channels(conditioning):
    model = build_tiny_model("mlp", conditioning=conditioning)
    example = build_example(model, build_single_sample("points"), features=0)
    forward = partial(compile_forward(model), build_model_weights(model, example))
    other = replace(example, process=-example.process)
    assert (
        np.abs(forward(build_unpadded_tensors(example)) - forward(build_unpadded_tensors(other))).max() > 0.01
    )


@parametrize_networks
def test_paper_preset_builds_at_its_expected_size(name):
    plugin = registry.load_plugin("models", name)
    model = plugin(**plugin.presets["paper"])
    example = build_example(model, build_samples_of_kind(model.kinds[0]), features=6, process=0)
    parameter_count = sum(leaf.size for leaf in jax.tree.leaves(compute_weight_shapes(model, example)))
    assert parameter_count == pytest.approx(PAPER_PARAMETER_COUNTS[name], rel=0.1)


@parametrize_networks
def test_operators_can_be_padded_into_one_bucket(name):
    model = build_tiny_model(name)
    small, large = (model.prepare(build_samples_of_kind(model.kinds[-1], side)) for side in (3, 7))
    assert {key: a.shape[1:] for key, a in small.items()} == {key: a.shape[1:] for key, a in large.items()}
    assert all(a.dtype in (np.int32, np.float32) and np.isfinite(a).all() for a in large.values())


@pytest.mark.parametrize("name", ["meshgraphnet", "graph_unet", "diffusionnet"])
def test_graph_networks_do_not_mix_disconnected_components(name):
    model, example, weights, expected = compute_reference(name)
    tensors, first_sheet_size = build_unpadded_tensors(example), len(build_sheet(5))
    features = tensors.features.copy()
    features[:first_sheet_size] += 3
    actual = compile_forward(model)(weights, tensors._replace(features=features))
    np.testing.assert_allclose(actual[first_sheet_size:-1], expected[first_sheet_size:-1], atol=1e-6)


def test_transolver_rejects_heads_that_do_not_divide_the_width():
    with pytest.raises(ValidationError) as caught:
        registry.load_plugin("models", "transolver")(width=30, heads=4)
    assert_message(caught.value.errors()[0]["ctx"]["error"].args, "models.width_not_multiple_of_heads")
