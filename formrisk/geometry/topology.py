"""Connectivity of triangle meshes and graphs.

Half-edge `3 * t + i` runs from corner `i` of triangle `t` to its next corner.
"""

from functools import lru_cache

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

from formrisk.core.arrays import Array, Floats, Ints
from formrisk.core.surface import Surface

# Derived structures are cached for the 4 most recently used surfaces, which bounds memory.
cache_per_surface = lru_cache(maxsize=4)


def get_next_half_edges(half_edges: Ints) -> Ints:
    """Return the next half-edge in the same triangle."""
    return half_edges + np.where(half_edges % 3 == 2, -2, 1)


def half_edge_ends(triangles: Ints) -> Ints:
    """Return the start and end vertex (3T, 2) of each half-edge."""
    return triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)


def pair_keys(pairs: Ints) -> Ints:
    """Return one integer key for each unordered pair in `pairs` (n, 2)."""
    a, b = pairs.T.astype(np.int64)
    return np.minimum(a, b) << 32 | np.maximum(a, b)


def distinct(values: Ints) -> Ints:
    """Return the sorted unique `values`. For integers this is several times faster than `np.unique`."""
    sorted_values = np.sort(values)
    return sorted_values[np.diff(sorted_values, prepend=sorted_values[:1] - 1) != 0]


def unique_edges(pairs: Ints) -> Ints:
    """Return the sorted unique `pairs` without self-loops, with the lower index first."""
    keys = distinct(pair_keys(pairs[pairs[:, 0] != pairs[:, 1]]))
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=1).astype(np.int32)


def find_twin_half_edges(ends: Ints) -> Ints:
    """Return the other half-edge with the same `ends`: -1 if there is none, -2 if there are several."""
    keys = pair_keys(ends)
    order = np.argsort(keys)
    starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    sizes = np.diff(starts, append=len(keys))
    twin = np.full(len(keys), -2)
    twin[order[starts[sizes == 1]]] = -1
    first, second = order[starts[sizes == 2]], order[starts[sizes == 2] + 1]
    twin[first], twin[second] = second, first
    return twin


def components(count: int, pairs: Ints) -> Ints:
    """Return connected-component labels for `count` items linked by `pairs`, numbered by first appearance."""
    adjacency = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(adjacency, directed=False)[1]


def lengths(vectors: Floats) -> Floats:
    return np.sqrt(dots(vectors, vectors))


def dots(a: Floats, b: Floats) -> Floats:
    return np.einsum("...i,...i->...", a, b)


def compute_area_vectors(corners: Floats) -> Floats:
    """Return the normal of each triangle in `corners` (T, 3, 3), scaled to the triangle's area."""
    return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2


def sum_by(label: Ints, values: Floats, count: int) -> Floats:
    """Return the sums (count, C) of the rows of `values` (n, C), grouped by `label`."""
    return np.stack([np.bincount(label, column, count) for column in values.T], axis=1)


def least_by(label: Ints, cost: Array, count: int) -> Ints:
    """Return the first index (count,) of minimum `cost` for each `label`; -1 for a label with no item."""
    min_cost = np.full(count, np.inf)
    np.minimum.at(min_cost, label, cost.astype(float, copy=False))
    min_indices = np.flatnonzero(cost == min_cost[label])
    first_index = np.full(count, len(label))
    np.minimum.at(first_index, label[min_indices], min_indices)
    return np.where(first_index < len(label), first_index, -1)


def length_graph(count: int, edges: Ints, length: Floats) -> csr_array:
    """Return the symmetric sparse matrix of `length` for `edges` (E, 2), which lists each edge once."""
    directed_edges = np.concatenate([edges, edges[:, ::-1]]).astype(np.int32)
    return csr_array((np.tile(length, 2).astype(float), tuple(directed_edges.T)), shape=(count, count))


def find_row_entries(matrix: csr_array, rows: Ints) -> tuple[Ints, Ints]:
    """Return, for each stored entry in `rows`, its index into `rows` and its index into `matrix.data`."""
    start = matrix.indptr[rows]
    entry_count = matrix.indptr[rows + 1] - start
    row_index = np.repeat(np.arange(len(rows)), entry_count)
    return row_index, np.arange(len(row_index)) + (start - np.cumsum(entry_count) + entry_count)[row_index]


@cache_per_surface
def build_vertex_corner_matrix(surface: Surface) -> csr_array:
    """Return a sparse matrix whose row `v` has column `3 * t + i` for each triangle corner at vertex `v`."""
    vertex = surface.triangles.ravel()
    entries = np.ones(len(vertex), bool), (vertex, np.arange(len(vertex), dtype=np.int32))
    return csr_array(entries, shape=(len(surface.vertices), len(vertex)))
