"""MeshGraphNet's MLP, optimised for a CPU. It is equivalent to Flax's Dense and LayerNorm."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

from formrisk.models.layers.basic_layers import KERNEL_INIT

# Input sizes for which an explicit transpose fits in the CPU cache and saves time.
TRANSPOSED_SIZE_RANGE = range(2**14, 2**16 + 1)


@jax.custom_vjp
def _multiply_kernel(x: Array, kernel: Array) -> Array:
    return x @ kernel


def _multiply_kernel_backward(saved: tuple[Array, Array], upstream: Array) -> tuple[Array, Array]:
    """Transpose `x` explicitly, because XLA's fast kernel accepts no transposed left operand.

    As a separate call, the transpose is vectorised. Fused with the preceding operation, it takes four times
    as long.
    """
    x, kernel = saved
    return upstream @ kernel.T, set_xla_metadata(jax.jit(jnp.transpose)(x), inlineable="false") @ upstream


_multiply_kernel.defvjp(lambda x, kernel: (x @ kernel, (x, kernel)), _multiply_kernel_backward)


class Dense(nn.Module):
    """A square linear layer. If `centred` is true, each output row has zero mean."""

    bias: bool = True
    centred: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        width = x.shape[1]
        kernel = self.param("kernel", KERNEL_INIT, (width, width))
        bias = self.param("bias", nn.initializers.zeros, (width,))[None] if self.bias else 0.0
        if self.centred:
            stacked = jnp.vstack([kernel, bias])
            kernel, bias = jnp.split(stacked - stacked.mean(axis=1, keepdims=True), [width])
        use_explicit_transpose = x.size in TRANSPOSED_SIZE_RANGE and jax.default_backend() == "cpu"
        return (_multiply_kernel(x, kernel) if use_explicit_transpose else x @ kernel) + bias


class LayerNorm(nn.Module):
    """Layer normalisation for rows that already have zero mean, which saves one of two slow reductions."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[1:])
        return x * jax.lax.rsqrt(jnp.square(x).mean(axis=1, keepdims=True) + 1e-5) * scale[None] + bias[None]


def apply_mlp_tail(x: Array, hidden_layers: int) -> Array:
    """Apply the layers of the MLP that follow its first linear layer."""
    for layer in range(1, hidden_layers + 1):
        x = Dense(centred=layer == hidden_layers)(nn.relu(x))
    return LayerNorm()(x)
