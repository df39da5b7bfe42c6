"""Output heads, which map a network's features to each output on the grid. All networks share them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.examples import Tensors
from formrisk.core.labels import Label, Output, OutputKind
from formrisk.core.output_names import get_target_name


class OutputHead(NamedTuple):
    """The static description of an output. It holds no fitted value, so folds share one compiled step."""

    name: str
    kind: OutputKind
    column_count: int
    magnitude_of: str | None
    axes: tuple[int, ...] = ()  # of a history or a vector


def build_heads(outputs: Mapping[str, Output]) -> tuple[OutputHead, ...]:
    """Return the heads sorted by name, which puts a signed output before its magnitude."""
    heads = []
    for name, output in sorted(outputs.items()):
        signed_name = get_target_name(name) if output.magnitude else None
        column_count = prod(output.predicted_axes)
        heads.append(
            OutputHead(
                name, output.kind, column_count, signed_name if signed_name in outputs else None, output.axes
            )
        )
    return tuple(heads)


def fit_priors(heads: Sequence[OutputHead], labels: Sequence[Mapping[str, Label]]) -> dict[str, Floats]:
    """Return each output's prior: (mean, std) if it is continuous, else log-odds or log class frequencies.

    Each time step and vector component has a separate mean. They share one std, so an error has the same loss
    in all of them.
    """
    priors = {}
    for head in heads:
        values = np.concatenate(
            [case_labels[head.name].values[case_labels[head.name].mask] for case_labels in labels]
        )
        if head.kind == "continuous":
            mean, std = values.mean(axis=0, dtype=float), np.sqrt(values.var(axis=0, dtype=float).mean())
            prior = np.array([mean, np.full(head.axes, max(std, 1e-6 * np.abs(mean).max(), 1e-12))])
        elif head.kind == "binary":
            positive_rate = (values.sum(dtype=float) + 0.5) / (len(values) + 1)
            prior = np.log([positive_rate / (1 - positive_rate)])
        else:
            prior = np.log((np.bincount(values, minlength=head.column_count) + 0.5) / len(values))
        priors[head.name] = prior.astype(np.float32)
    return priors


class WithHeads(nn.Module):
    """A network's body followed by one linear layer that holds the columns of all heads."""

    body: nn.Module
    column_count: int

    @nn.compact
    def __call__(self, tensors: Tensors) -> jax.Array:
        # Small initial weights keep the first predictions near the priors, but still pass gradients to the
        # body.
        kernel_init = nn.initializers.variance_scaling(0.01, "fan_in", "truncated_normal")
        return nn.Dense(self.column_count, kernel_init=kernel_init, name="heads")(self.body(tensors))


def compute_raw_outputs(
    heads: Sequence[OutputHead], grid_columns: jax.Array, priors: Mapping[str, Any]
) -> dict[str, jax.Array]:
    """Convert `grid_columns` (N, columns) to logits, or to values in the output's unit."""
    raw: dict[str, jax.Array] = {}
    start = 0
    for head in heads:
        columns, prior = grid_columns[:, start : start + head.column_count], priors[head.name]
        start += head.column_count
        if head.kind == "categorical":
            raw[head.name] = columns + prior[None]
        elif head.kind == "binary":
            raw[head.name] = columns[:, 0] + prior[0]
        elif head.magnitude_of:
            # magnitude >= |signed| holds for any weights, because it is applied after interpolation.
            raw[head.name] = jnp.abs(raw[head.magnitude_of]) + prior[1] * jax.nn.softplus(columns[:, 0])
        else:
            raw[head.name] = prior[:1] + prior[1:] * columns.reshape(-1, *head.axes)
    return raw


def standardize_values(head: OutputHead, values: jax.Array, priors: Mapping[str, Any]) -> jax.Array:
    """Convert continuous values to standard scores, so that no loss depends on their unit."""
    prior = priors[head.name]
    return (values - prior[:1]) / prior[1:] if head.kind == "continuous" else values


def apply_activation(head: OutputHead, raw: jax.Array) -> jax.Array:
    """Convert logits to probabilities. Continuous values are returned unchanged."""
    if head.kind == "continuous":
        return raw
    return jax.nn.sigmoid(raw) if head.kind == "binary" else jax.nn.softmax(raw)
