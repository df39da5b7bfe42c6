"""Row-wise layers, for use inside a compact Flax module.

No layer here mixes rows, so padding cannot affect a real sample.
"""

from collections.abc import Callable, Sequence

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

# A uniform initialiser compiles faster than Flax's default, the truncated normal.
KERNEL_INIT = nn.initializers.lecun_uniform()


def dense(x: Array, width: int, *, bias: bool = True) -> Array:
    return nn.Dense(width, use_bias=bias, kernel_init=KERNEL_INIT)(x)


def apply_zero_initialised_dense(x: Array, width: int) -> Array:
    """Apply a zero-initialised linear layer, so that an untrained network ignores `x`."""
    return nn.Dense(width, use_bias=False, kernel_init=nn.initializers.zeros)(x)


def lift(x: Array, width: int) -> Array:
    """Apply a linear layer to raw inputs, which may have zero columns.

    The bias is the weight of a constant input, so its initial value is nonzero. Otherwise a row of zeros
    would stay zero, and each normalisation would multiply its gradient by 1 / sqrt(epsilon).
    """
    return dense(jnp.concatenate([x, jnp.ones((*x.shape[:-1], 1), x.dtype)], axis=-1), width, bias=False)


def norm(x: Array) -> Array:
    return nn.LayerNorm(epsilon=1e-5)(x)


def finish_mlp(x: Array, widths: Sequence[int], activation: Callable[[Array], Array] = nn.relu) -> Array:
    """Apply `activation` and a linear layer for each of `widths`. `x` is the first layer's output."""
    for width in widths:
        x = dense(activation(x), width)
    return x
