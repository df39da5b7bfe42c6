from dataclasses import replace

import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from hypothesis import given
from hypothesis import strategies as st

from formrisk.models.networks.meshgraphnet import MeshGraphNet
from formrisk.training import loop
from formrisk.training.heads import build_heads, fit_priors
from formrisk.training.losses import DiceLoss
from formrisk.training.objective import NetworkPredictor, Objective, build_grid_tensors
from formrisk.training.tensors import build_unpadded_tensors, compute_bucket_size, pad_to_buckets
from tests.training.synthetic_examples import (
    LOSSES,
    build_label,
    build_path_example,
    to_tensors,
)


@given(st.integers(0, 10**7))
def test_bucket_size_adds_at_most_an_eighth_and_is_idempotent(count):
    assert count <= compute_bucket_size(count) <= count * 1.125
    assert compute_bucket_size(compute_bucket_size(count)) == compute_bucket_size(count)


@pytest.mark.parametrize("count", [19, 18], ids=["padded", "exactly fills its bucket"])
def test_padding_and_masked_nans_do_not_change_loss_or_gradient(count):
    example, network = build_path_example(count), MeshGraphNet(width=8, layers=1)
    example = replace(example, operators=network.prepare(example.samples))
    mask = np.arange(count) % 3 > 0
    finite_labels = {
        "defect": build_label("binary", np.arange(count) % 2, mask),
        "dev": build_label("continuous", np.arange(count), mask),
    }
    nan_labels = {
        name: replace(label, values=np.where(mask, label.values, np.nan))
        for name, label in finite_labels.items()
    }
    heads = build_heads({name: label.output for name, label in finite_labels.items()})
    objective = Objective(NetworkPredictor(network, heads), (*LOSSES, DiceLoss()), (1.0, 1.0), smoothness=0.1)
    params = unflatten_dict(loop.initialize_weights(objective.predictor, to_tensors(example), 0), sep="/")
    compute_loss_and_gradient, samples = jax.jit(jax.value_and_grad(objective)), example.samples

    unpadded = compute_loss_and_gradient(
        params,
        fit_priors(heads, [finite_labels]),
        build_unpadded_tensors(example),
        build_grid_tensors(samples.readout, finite_labels, samples.links.edges),
    )
    (grid,) = pad_to_buckets([build_grid_tensors(samples.readout, nan_labels, samples.links.edges)], [count])
    padded = compute_loss_and_gradient(params, fit_priors(heads, [nan_labels]), to_tensors(example), grid)
    assert len(grid.index) == compute_bucket_size(count)
    for expected, actual in zip(jax.tree.leaves(unpadded), jax.tree.leaves(padded), strict=True):
        assert np.isfinite(actual).all()
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
