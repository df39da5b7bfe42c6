"""Sparse convolution over the occupied cells of a raster, in two or three dimensions.

It equals a dense convolution with zeros in the background, evaluated at the occupied cells. Its cost is
proportional to the number of samples, and a surface occupies few cells of its raster.
"""

from itertools import product

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from formrisk.core.arrays import Ints
from formrisk.models.layers.basic_layers import KERNEL_INIT
from formrisk.models.layers.indexing import index_table, take


def neighbour_table(cells: Ints) -> Ints:
    """Return the index table of the 3^d neighbours of `cells` (n, 1 + d), in row-major order.

    Cells with different indices on the first axis are never neighbours.
    """
    offsets = np.array(list(product([0], *[(-1, 0, 1)] * (cells.shape[1] - 1))))
    shape = tuple(cells.max(axis=0) + 3)
    keys = np.ravel_multi_index(tuple(cells.T + 1), shape)
    key_offsets = np.ravel_multi_index(tuple(offsets.T + 1), shape)
    order = np.argsort(keys)
    neighbour_keys = keys[:, None] + (key_offsets - key_offsets[len(key_offsets) // 2])[None]
    candidates = order[np.minimum(np.searchsorted(keys[order], neighbour_keys), len(keys) - 1)]
    return index_table(np.where(keys[candidates] == neighbour_keys, candidates, -1))


@jax.custom_vjp
def convolve_rows(rows: Array, kernel: Array, neighbours: Array) -> Array:
    """Convolve `rows` (n, C) with `kernel` (3^d, C, D). `neighbours` comes from `neighbour_table`."""
    return take(rows, neighbours).reshape(len(rows), -1) @ kernel.reshape(-1, kernel.shape[2])


def _convolve_forward(
    rows: Array, kernel: Array, neighbours: Array
) -> tuple[Array, tuple[Array, Array, Array]]:
    return convolve_rows(rows, kernel, neighbours), (rows, kernel, neighbours)


def _convolve_backward(saved: tuple[Array, Array, Array], upstream: Array) -> tuple[Array, Array, None]:
    """Compute both gradients from one gather of `upstream`.

    The neighbour relation is symmetric, so the gather of the forward pass need not be stored.
    """
    rows, kernel, neighbours = saved
    tap_count, input_width, output_width = kernel.shape
    gathered = take(upstream, neighbours).reshape(len(rows), -1)
    flipped_kernel = kernel[::-1].transpose(0, 2, 1).reshape(-1, input_width)
    kernel_gradient = (
        (gathered.T @ rows).reshape(tap_count, output_width, input_width).transpose(0, 2, 1)[::-1]
    )
    return gathered @ flipped_kernel, kernel_gradient, None


convolve_rows.defvjp(_convolve_forward, _convolve_backward)


class Convolution(nn.Module):
    """A learned kernel of size three on each axis. It has no bias, because a normalisation follows it."""

    width: int

    @nn.compact
    def __call__(self, rows: Array, neighbours: Array) -> Array:
        kernel = self.param("kernel", KERNEL_INIT, (neighbours.shape[1], rows.shape[1], self.width))
        return convolve_rows(rows, kernel, neighbours)
