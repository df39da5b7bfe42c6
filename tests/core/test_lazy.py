import numpy as np
import pytest

from formrisk.core.lazy import LazySequence, select_lazily
from formrisk.core.weights import Weights


def test_indexing_and_iteration_match_a_list():
    lazy, expected = LazySequence(str, range(7)), list("0123456")
    assert (list(lazy), lazy[-2], lazy[np.int64(3)], list(lazy[5:1:-2])) == (
        expected,
        "5",
        "3",
        expected[5:1:-2],
    )
    assert list(select_lazily(lazy, [6, 0])) == ["6", "0"]
    with pytest.raises(IndexError):
        lazy[7]


def test_caches_the_first_items_and_the_most_recent_item():
    built_indices = []

    def build_megabyte_item(index):
        built_indices.append(index)
        return Weights({"a": np.zeros(10**6, np.uint8)}, {})

    lazy = LazySequence(build_megabyte_item, range(5), cache_mb=2)
    for index in [0, 1, 2, 3, 4, 4, 0, 1, 2, 3]:
        lazy[index]
    assert built_indices == [0, 1, 2, 3, 4, 2, 3]


def test_iteration_propagates_an_index_error_from_build_item():
    with pytest.raises(IndexError):
        list(LazySequence([1, 2].__getitem__, range(3)))
