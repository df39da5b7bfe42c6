import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formrisk.models.layers.convolution import convolve_rows, neighbour_table
from formrisk.models.networks.unet import UNet2D
from tests.models.example_builders import build_raster_samples


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 4, 5, 3)])
def test_values_and_gradients_equal_a_dense_convolution(shape):
    cells, dimensions = build_raster_samples(shape).raster.cells, len(shape) - 1
    rng = np.random.default_rng(0)
    rows, kernel, upstream = (
        rng.normal(size=size).astype(np.float32)
        for size in ((len(cells), 2), (3**dimensions, 2, 4), (len(cells), 4))
    )

    def convolve_dense(rows, kernel):
        raster = jax.numpy.zeros((*shape, 2)).at[tuple(cells.T)].set(rows)
        axes = "XYZ"[:dimensions]
        layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C")
        kernel = kernel.reshape(*[3] * dimensions, 2, 4)
        full = jax.lax.conv_general_dilated(
            raster, kernel, [1] * dimensions, "SAME", dimension_numbers=layout
        )
        return full[tuple(cells.T)]

    def compute_value_and_gradients(function):
        value, apply_vjp = jax.vjp(function, rows, kernel)
        return value, *apply_vjp(upstream)

    expected = jax.jit(lambda: compute_value_and_gradients(convolve_dense))()
    actual = jax.jit(
        lambda: compute_value_and_gradients(lambda r, k: convolve_rows(r, k, neighbour_table(cells)))
    )()
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-4)


@given(st.sets(st.tuples(st.integers(0, 1), st.integers(0, 4), st.integers(0, 3)), min_size=1))
def test_neighbour_table_matches_dictionary_lookup(cells):
    index_by_cell = {cell: index for index, cell in enumerate(cells, start=1)}
    expected = [
        [index_by_cell.get((v, i + a, j + b), 0) for a in (-1, 0, 1) for b in (-1, 0, 1)]
        for v, i, j in index_by_cell
    ]
    assert neighbour_table(np.array(list(index_by_cell))).tolist() == expected


def test_pooling_merges_two_by_two_blocks_within_each_view():
    samples = build_raster_samples((2, 3, 4), filled=1)
    operators = UNet2D(levels=2).prepare(samples)
    view = np.array([[1, 1, 2, 2], [1, 1, 2, 2], [3, 3, 4, 4]])
    np.testing.assert_array_equal(operators["parent1"].reshape(2, 3, 4), [view, view + 4])
    assert len(set(operators["corner1"])) == len(samples)
