import jax
import numpy as np

from formrisk.models.layers.indexing import group_max, group_mean, take

ROWS = np.array([[1, -5], [3, -5], [9, 9], [-2, 4]], np.float32)
GROUP = np.array([1, 1, 0, 3])


def test_index_zero_gathers_a_row_of_zeros():
    assert take(ROWS, np.array([4, 0, 1])).tolist() == [[-2, 4], [0, 0], [1, -5]]


def test_group_reductions_ignore_padding_and_allow_empty_groups():
    assert group_max(ROWS, GROUP, 3).tolist() == [[3, -5], [0, 0], [-2, 4]]
    assert group_mean(ROWS, GROUP, 3, np.array([3.0, 1, 1, 2])).tolist() == [[1.5, -5], [0, 0], [-2, 4]]


def test_group_max_gradient_is_split_equally_among_ties():
    gradient = jax.jit(jax.grad(lambda rows: group_max(rows, GROUP, 3).sum()))(ROWS)
    assert gradient.tolist() == [[0, 0.5], [1, 0.5], [0, 0], [1, 1]]
