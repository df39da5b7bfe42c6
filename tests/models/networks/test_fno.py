import jax
import numpy as np
import pytest

from formrisk.models.networks.fno import FNO, apply_spectral_convolution
from formrisk.training.tensors import build_unpadded_tensors
from tests.models.example_builders import build_example, build_raster_samples


@pytest.mark.parametrize("shape", [(3, 8, 6), (1, 5, 8, 7)])
def test_spectral_convolution_equals_a_filter_by_fft(shape):
    modes, period, dimensions = 3, 10, len(shape) - 1
    case = build_unpadded_tensors(build_example(FNO(), build_raster_samples(shape), features=2))
    rng = np.random.default_rng(0)
    size = (modes, *[2 * modes - 1] * (dimensions - 1), 2, 4)
    weights = (rng.normal(size=size) + 1j * rng.normal(size=size)).astype(np.complex64)

    raster = np.zeros((*shape, 2))
    raster[tuple(case.cells.T)] = case.features / np.bincount(case.cells[:, 0])[case.cells[:, :1]]
    axes = range(dimensions, 0, -1)  # rfftn halves the last axis in this list.
    lengths = [period] * dimensions
    spectrum = np.fft.rfftn(raster, lengths, axes)
    low_modes = (slice(None), *np.ix_(range(modes), *[range(1 - modes, modes)] * (dimensions - 1)))
    filtered = np.zeros((*spectrum.shape[:-1], 4), complex)
    filtered[low_modes] = np.einsum("v...c,...cd->v...d", spectrum[low_modes], weights)
    expected = np.fft.irfftn(filtered, lengths, axes, norm="forward")[tuple(case.cells.T)]

    actual = jax.jit(apply_spectral_convolution, static_argnums=3)(case.features, weights, case, 0.25)
    np.testing.assert_allclose(actual, expected, atol=1e-4)
