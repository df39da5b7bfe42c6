"""Gather and segment operations on index tables that are safe under zero padding.

Tables are one-based, and 0 means no row. Padding consists of zeros, so it needs no separate mask.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from formrisk.core.arrays import Floats, Ints


def index_table(index: Ints) -> Ints:
    """Convert zero-based indices, in which -1 means no row, to a one-based table."""
    return (index + 1).astype(np.int32)


def geometric_order(xyz: Floats) -> Ints:
    """Return the lexicographic order of points, which breaks ties independently of the input order."""
    return np.lexsort(xyz.T)


def take(rows: Array, table: Array) -> Array:
    """Gather `rows` (n, C) by a `table` of any shape. An entry of 0 gives a row of zeros."""
    return jnp.pad(rows, ((1, 0), (0, 0))).at[table].get(mode="clip", wrap_negative_indices=False)


def group_mean(rows: Array, group: Array, count: int, weight: Array | None = None) -> Array:
    """Return the mean (count, C) of the rows in each group. An empty group gives zeros."""
    weight = jnp.ones(len(rows), rows.dtype) if weight is None else weight
    total_weight = jax.ops.segment_sum(weight, group - 1, count)
    sums = jax.ops.segment_sum(rows * weight[:, None], group - 1, count)
    return sums / jnp.where(total_weight > 0, total_weight, 1)[:, None]


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def group_max(rows: Array, group: Array, count: int) -> Array:
    """Return the maximum (count, C) of the rows in each group. An empty group gives zeros."""
    maxima = jax.ops.segment_max(rows, group - 1, count)
    return jnp.where(jnp.isneginf(maxima), 0, maxima)


def _group_max_forward(rows: Array, group: Array, count: int) -> tuple[Array, tuple[Array, Array, Array]]:
    maxima = group_max(rows, group, count)
    return maxima, (rows, group, maxima)


def _group_max_backward(count: int, saved: tuple[Array, Array, Array], upstream: Array) -> tuple[Array, None]:
    """Split the gradient equally among tied rows, as JAX does, but with fewer passes over the rows."""
    rows, group, maxima = saved
    is_maximum = (rows >= take(maxima, group)).astype(rows.dtype)
    tie_count = jax.ops.segment_sum(is_maximum, group - 1, count)
    return is_maximum * take(upstream / jnp.maximum(tie_count, 1), group), None


group_max.defvjp(_group_max_forward, _group_max_backward)
