"""Layers for arrays (..., features, n) with one sample per column, for use inside a compact Flax module.

XLA's fast CPU kernel does not accept a transposed left operand. With samples in rows, every weight gradient
has one. With samples in columns none does, and features split into heads without a copy.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from formrisk.models.layers.basic_layers import KERNEL_INIT

# In samples x width. An input above MAX_UNBLOCKED_VALUES is split into blocks of BLOCK_VALUES.
MAX_UNBLOCKED_VALUES = 2**17
BLOCK_VALUES = 2**15


@jax.custom_vjp
def multiply_matrices(left: Array, right: Array) -> Array:
    """Return `left @ right` for a small `left`. JAX's default gradient would transpose the large arrays."""
    return left @ right


multiply_matrices.defvjp(
    lambda left, right: (left @ right, (left, right)),
    lambda saved, upstream: (upstream @ saved[1].mT, saved[0].mT @ upstream),
)


@jax.custom_vjp
def pool_samples(left: Array, right: Array) -> Array:
    """Return `left @ right.mT`, which sums over the samples."""
    return left @ right.mT


pool_samples.defvjp(
    lambda left, right: (left @ right.mT, (left, right)),
    lambda saved, upstream: (upstream @ saved[1], upstream.mT @ saved[0]),
)


class Dense(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x: Array, gain: Array | float = 1.0) -> Array:
        """Apply the layer times `gain` (..., 1, 1). Scaling the weights is cheaper than the result."""
        kernel = self.param("kernel", KERNEL_INIT, (x.shape[-2], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        batched_kernel = jnp.broadcast_to(kernel.T, (*x.shape[:-2], *kernel.T.shape))
        return (
            multiply_matrices(batched_kernel * gain, x)
            + jnp.broadcast_to(bias[:, None], (*batched_kernel.shape[:-1], 1)) * gain
        )


def normalize_columns(x: Array) -> Array:
    return nn.LayerNorm(epsilon=1e-5, reduction_axes=0, feature_axes=0)(x)


def split_into_blocks(rows: Array, width: int) -> Array:
    """Reshape `rows` (n, C) to zero-padded blocks (blocks, block size, C) for a network of `width`."""
    block_size = len(rows) if len(rows) * width <= MAX_UNBLOCKED_VALUES else max(BLOCK_VALUES // width, 1)
    return jnp.pad(rows, ((0, -len(rows) % block_size), (0, 0))).reshape(
        -(-len(rows) // block_size), block_size, rows.shape[1]
    )


def map_blocks(module: nn.Module, *arrays: Array, shared: tuple[Any, ...] = ()) -> Any:
    """Apply `module` to each cache-sized block, with rematerialisation in the backward pass."""

    def apply_to_block(module: nn.Module, _: None, block: Sequence[Array]) -> tuple[None, Any]:
        return None, module(*block, *shared)

    if len(arrays[0]) == 1:
        return jax.tree.map(
            lambda output: output[None], apply_to_block(module, None, [array[0] for array in arrays])[1]
        )
    scan_blocks = nn.scan(
        nn.remat(apply_to_block, prevent_cse=False), variable_broadcast="params", split_rngs={"params": False}
    )
    return scan_blocks(module, None, arrays)[1]
