"""The Fourier neural operator, on images or surface voxels."""

from collections.abc import Mapping
from math import prod
from typing import Any, ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array
from pydantic import Field, PositiveInt

from formrisk.core.examples import Tensors
from formrisk.core.samples import SampleKind
from formrisk.models.layers.basic_layers import dense, finish_mlp, norm
from formrisk.models.layers.conditioning import ConditionedNetwork, Conditioner

_DEFAULT_MODES = {2: 6, 3: 3}


class FNO(ConditionedNetwork):
    """Applies a global convolution to each view or volume through its lowest Fourier modes."""

    kinds: ClassVar[tuple[SampleKind, ...]] = ("raster2d", "raster3d")
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {"paper": {"width": 32, "layers": 4, "modes": 8}}
    example: ClassVar[Mapping[str, Any]] = {"width": 8, "layers": 1, "modes": 2}

    width: PositiveInt = Field(16, description="Features for each cell.")
    layers: PositiveInt = Field(3, description="Spectral layers.")
    modes: int | None = Field(
        None, ge=1, le=64, description="Frequencies on each axis, from zero. 6 for images and 3 for voxels."
    )
    padding: float = Field(
        0.25, ge=0, le=1, description="Zero padding as a fraction of the size, to prevent wrap-around."
    )

    def module(self) -> nn.Module:
        return FNOModule(self)


def apply_spectral_convolution(rows: Array, weights: Array, case: Tensors, padding: float) -> Array:
    """Filter `rows` (n, C), located at `case.cells`, with complex `weights` (frequencies..., C, D).

    For m modes, the first axis holds frequencies 0 to m - 1, and each other axis 1 - m to m - 1. The negative
    frequencies of the first axis follow from Hermitian symmetry. The transform is a mean over the occupied
    cells, so its amplitude does not decrease with the raster's resolution. All axes use the period of the
    longest axis.
    """
    view_count, *axis_sizes = case.occupied.shape
    modes = weights.shape[0]
    period = max(axis_sizes) * (1 + padding)
    dft_matrices = [
        np.exp(
            -2j * np.pi * np.outer(np.arange(1 - modes if axis else 0, modes), np.arange(axis_size)) / period
        )
        for axis, axis_size in enumerate(axis_sizes)
    ]
    # With few modes, DFT matrices are faster than an FFT. The full-size product uses real arithmetic.
    first_dft = np.concatenate([dft_matrices[0].real, dft_matrices[0].imag]).astype(np.float32)
    other_dfts = list(
        enumerate([dft_matrix.astype(np.complex64) for dft_matrix in dft_matrices[1:]], start=1)
    )

    # The view axis is last, which makes each transform a single matrix product.
    cell_index = jnp.ravel_multi_index(
        (*case.cells.T[1:], case.cells[:, 0]), (*axis_sizes, view_count), mode="clip"
    )
    samples_in_view = jnp.maximum(case.occupied.reshape(view_count, -1).sum(axis=1), 1)
    sample_weight = case.mask / samples_in_view[case.cells[:, 0]]
    raster = (
        jnp.zeros((case.occupied.size, rows.shape[1]), rows.dtype)
        .at[cell_index]
        .add(rows * sample_weight[:, None])
    )

    real, imaginary = (first_dft @ raster.reshape(axis_sizes[0], -1)).reshape(
        2, modes, *axis_sizes[1:], view_count, -1
    )
    spectrum = real + 1j * imaginary
    for axis, dft_matrix in other_dfts:
        spectrum = _transform_axis(axis, dft_matrix, spectrum)
    spectrum = spectrum @ weights
    for axis, dft_matrix in other_dfts:
        spectrum = _transform_axis(axis, dft_matrix.conj().T, spectrum)
    parts = jnp.concatenate([spectrum.real, spectrum.imag]).reshape(2 * modes, -1)
    hermitian_factors = np.tile(np.minimum(np.arange(modes) + 1, 2), 2).astype(np.float32)
    return ((first_dft.T * hermitian_factors) @ parts).reshape(case.occupied.size, -1)[cell_index]


def _transform_axis(axis: int, matrix: Any, values: Array) -> Array:
    return jnp.moveaxis(jnp.tensordot(matrix, values, (1, axis)), 0, axis)


class FNOModule(nn.Module):
    settings: FNO

    @nn.compact
    def __call__(self, case: Tensors) -> Array:
        settings, width = self.settings, self.settings.width
        dimensions = case.occupied.ndim - 1
        modes = settings.modes or _DEFAULT_MODES[dimensions]
        frequencies = (modes, *[2 * modes - 1] * (dimensions - 1))
        conditioner = Conditioner(settings, case.process)
        x = finish_mlp(conditioner.lift(case.features, 2 * width), [width], nn.gelu)
        for layer in range(settings.layers):
            shape = (2, prod(frequencies) * width * width)
            real, imaginary = self.param(f"spectral{layer}", nn.initializers.zeros, shape)
            weights = (real + 1j * imaginary).reshape(*frequencies, width, width)
            mixed = apply_spectral_convolution(x, weights, case, settings.padding) + dense(x, width)
            x = x + finish_mlp(conditioner.film(norm(mixed)), [width, width], nn.gelu)
        return nn.gelu(dense(x, 2 * width))
