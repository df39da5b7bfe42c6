"""Refine a tessellation to near-uniform edge lengths.

Bisection alone multiplies the sliver triangles of a CAD tessellation. Each iteration therefore bisects only
edges that are the longest in their triangles, then restores the Delaunay property by edge flips, which
removes slivers. Faces are refined independently: both sides of a junction use the same bisection rule, so the
mesh stays conforming.
"""

from dataclasses import replace

import numpy as np

from formrisk.core.arrays import Array, Bools, Ints, unit_vectors
from formrisk.geometry.patches import FacePoints, Patches
from formrisk.geometry.topology import (
    compute_area_vectors,
    distinct,
    dots,
    find_twin_half_edges,
    get_next_half_edges,
    half_edge_ends,
    lengths,
)

MAX_EDGE_LENGTH_FACTOR = 1.52  # in units of sqrt(area per vertex); measured on plane faces
# A flip must not span a larger normal angle than the tessellator's edges.
MIN_FLIP_NORMAL_COSINE = np.cos(0.25)
MAX_FLIP_PASSES = 200  # flips on a curved face may not converge; stopping only leaves a less regular mesh


def refine_patches(patches: Patches, vertex_count: int) -> Patches:
    """Return `patches` with about `vertex_count` uniformly spaced vertices, more where already finer."""
    area = lengths(compute_area_vectors(patches.points.xyz[patches.triangles])).sum()
    # The second bound applies to a part that is almost one-dimensional.
    max_length_mm = max(
        MAX_EDGE_LENGTH_FACTOR * np.sqrt(area / vertex_count),
        np.ptp(patches.points.xyz, axis=0).max() / vertex_count,
    )
    mesh = _HalfEdgeMesh(patches)
    mesh.flip_to_delaunay(np.arange(mesh.half_edge_count))
    while len(long_edges := mesh.select_edges_to_split(max_length_mm)):
        mesh.flip_to_delaunay(mesh.split_edges(long_edges))
    return replace(
        patches,
        points=mesh.points[: mesh.point_count],
        vertex=mesh.vertex[: mesh.point_count],
        triangles=mesh.corner[: mesh.half_edge_count].reshape(-1, 3),
    )


def _ensure_capacity(array: Array, row_count: int) -> Array:
    if row_count <= len(array):
        return array
    return np.concatenate([array, np.zeros((2 * row_count - len(array), *array.shape[1:]), array.dtype)])


class _HalfEdgeMesh:
    """A growable half-edge mesh. Each operation is vectorised over edges that share no triangle."""

    def __init__(self, patches: Patches) -> None:
        self.patches = patches
        self.points = patches.points
        self.vertex = patches.vertex.astype(np.int64)
        self.point_count = len(self.vertex)
        self.vertex_count = int(self.vertex.max()) + 1
        self.border_midpoints: dict[tuple[int, int], int] = {}
        self.corner = patches.triangles.astype(np.int64).ravel()
        self.half_edge_count = len(self.corner)
        ends = half_edge_ends(patches.triangles)
        twin = find_twin_half_edges(ends)
        self.twin = np.where((twin >= 0) & (ends[twin, 0] == ends[:, 1]), twin, -1)
        self.length = np.zeros(self.half_edge_count)
        self.new_index = np.zeros(self.half_edge_count, np.int64)  # work buffer: new index + 1, or 0
        self.max_priority = np.zeros(self.half_edge_count // 3, np.int64)  # work buffer, per triangle
        self._update_lengths(np.arange(self.half_edge_count))

    def select_edges_to_split(self, max_length_mm: float) -> Ints:
        edges = np.flatnonzero(self.length[: self.half_edge_count] > max_length_mm)
        edges = edges[edges > self.twin[edges]]
        rank = np.empty_like(edges)
        # Rounding to float32 makes equal lengths tie, so a rigidly transformed copy is refined identically.
        rank[np.lexsort((_hash_indices(edges), self.length[edges].astype(np.float32)))] = np.arange(
            len(edges)
        )
        return edges[self._select_independent_edges(edges, rank + 1)]

    def split_edges(self, edges: Ints) -> Ints:
        """Bisect `edges`, and return the half-edges that may no longer be Delaunay."""
        is_interior = self.twin[edges] >= 0
        midpoints = self._add_midpoints(
            self.corner[edges], self.corner[get_next_half_edges(edges)], is_interior
        )
        half_edges = np.concatenate([edges, self.twin[edges[is_interior]]])
        midpoints = np.concatenate([midpoints, midpoints[is_interior]])
        next_edges = get_next_half_edges(half_edges)
        previous_edges = get_next_half_edges(next_edges)
        new_edges = self.half_edge_count + 3 * np.arange(len(half_edges))
        self.half_edge_count += 3 * len(half_edges)
        self.corner, self.twin, self.length, self.new_index = (
            _ensure_capacity(array, self.half_edge_count)
            for array in (self.corner, self.twin, self.length, self.new_index)
        )
        self.max_priority = _ensure_capacity(self.max_priority, self.half_edge_count // 3)

        self.corner[new_edges], self.corner[new_edges + 1] = midpoints, self.corner[next_edges]
        self.corner[new_edges + 2], self.corner[next_edges] = self.corner[previous_edges], midpoints
        self._move_half_edges(next_edges, new_edges + 1)
        self._link_twins(next_edges, new_edges + 2)
        self.twin[new_edges] = -1
        self._link_twins(edges[is_interior], new_edges[len(edges) :])
        self._link_twins(half_edges[len(edges) :], new_edges[: len(edges)][is_interior])
        self._update_lengths(np.concatenate([half_edges, next_edges, new_edges, new_edges + 2]))
        return np.concatenate([previous_edges, new_edges + 1])

    def flip_to_delaunay(self, candidates: Ints) -> None:
        for _ in range(MAX_FLIP_PASSES):
            twin = self.twin[candidates]
            edges = np.maximum(candidates, twin)[twin >= 0]
            edges = distinct(
                edges[
                    self._compute_opposite_cosine(edges) + self._compute_opposite_cosine(self.twin[edges])
                    < -1e-3
                ]
            )
            if len(edges):
                edges = edges[self._is_flip_valid(edges)]
            if not len(edges):
                return
            is_selected = self._select_independent_edges(edges, _hash_indices(edges) + 1)
            candidates = np.concatenate([edges[~is_selected], self._flip_edges(edges[is_selected])])

    def _flip_edges(self, edges: Ints) -> Ints:
        half_edges = np.concatenate([edges, self.twin[edges]])
        next_edges = get_next_half_edges(half_edges)
        previous_edges = get_next_half_edges(next_edges)
        opposite_edges = np.concatenate([previous_edges[len(edges) :], previous_edges[: len(edges)]])
        self.corner[half_edges] = self.corner[opposite_edges]
        self._move_half_edges(opposite_edges, half_edges)
        self.twin[previous_edges] = opposite_edges
        self._update_lengths(previous_edges)
        return np.concatenate([half_edges, next_edges])

    def _compute_opposite_cosine(self, edges: Ints) -> Array:
        next_edges = get_next_half_edges(edges)
        a, b, c = self.length[edges], self.length[next_edges], self.length[get_next_half_edges(next_edges)]
        return (b * b + c * c - a * a) / (2 * b * c + 1e-300)

    def _is_flip_valid(self, edges: Ints) -> Bools:
        """Return whether quadrilateral a, d, b, c stays on its face if diagonal ab is replaced by cd."""
        next_edges = get_next_half_edges(edges)
        opposite_corner = get_next_half_edges(get_next_half_edges(self.twin[edges]))
        quad = self.corner[np.stack([edges, next_edges, get_next_half_edges(next_edges), opposite_corner])]
        is_valid = self.vertex[quad[2]] != self.vertex[quad[3]]
        is_curved = self.patches.face_curved[self.points.face[quad[0]]]
        if self.patches.evaluate is None:
            a, b, c, d = self.points.xyz[quad]
            normal = np.cross(b - a, c - d)
            is_coplanar = np.abs(dots(normal, c - a)) <= 1e-5 * lengths(normal) * self.length[edges]
            is_valid &= is_coplanar & (dots(np.cross(d - a, c - a), np.cross(c - b, d - b)) > 0)
        elif is_curved.any():
            a, b, c, d = self.points.uv[quad] @ np.array([1, 1j])
            area_a, area_b = ((d - a).conj() * (c - a)).imag, ((c - b).conj() * (d - b)).imag
            is_convex = np.minimum(area_a, area_b) > 1e-6 * np.abs(area_a + area_b)
            a, b, c, d = self.points.normal[quad]
            is_valid &= ~is_curved | (
                is_convex & (dots(c, d) >= np.minimum(dots(a, b), MIN_FLIP_NORMAL_COSINE))
            )
        return is_valid

    def _add_midpoints(self, a: Ints, b: Ints, is_interior: Bools) -> Ints:
        start, end = self.points[a], self.points[b]
        midpoints = FacePoints(
            start.face,
            (start.uv + end.uv) / 2,
            (start.xyz + end.xyz) / 2,
            unit_vectors(start.normal + end.normal),
            (start.curvature + end.curvature) / 2,
        )
        curved = np.flatnonzero(self.patches.face_curved[midpoints.face])
        if self.patches.evaluate and len(curved):
            exact = self.patches.evaluate(midpoints.face[curved], midpoints.uv[curved])
            chord = midpoints.xyz[curved]
            # A boundary point stays on the chord shared by both faces. So does a point that a distorted
            # parametrisation moves so far that bisection would not shorten the edge.
            is_outlier = lengths(exact.xyz - chord) > 0.4 * lengths(start.xyz - end.xyz)[curved]
            use_chord = ~is_interior[curved] | is_outlier
            exact.xyz[use_chord] = chord[use_chord]
            midpoints[curved] = exact

        vertex = self.vertex_count + np.arange(len(a))
        self.vertex_count += len(a)
        border = np.sort(
            np.stack([self.vertex[a[~is_interior]], self.vertex[b[~is_interior]]], axis=1)
        ).tolist()
        vertex[~is_interior] = [
            self.border_midpoints.setdefault((low, high), new_vertex)
            for (low, high), new_vertex in zip(border, vertex[~is_interior].tolist(), strict=True)
        ]
        new_rows = slice(self.point_count, self.point_count + len(a))
        self.point_count = new_rows.stop
        self.points = FacePoints(
            *(_ensure_capacity(column, new_rows.stop) for column in self.points.get_columns())
        )
        self.vertex = _ensure_capacity(self.vertex, new_rows.stop)
        self.points[new_rows], self.vertex[new_rows] = midpoints, vertex
        return np.arange(new_rows.start, new_rows.stop)

    def _select_independent_edges(self, edges: Ints, priority: Ints) -> Bools:
        """Return which `edges` have the highest `priority` (distinct, above 0) in both of their triangles."""
        twin = self.twin[edges]
        left, right = edges // 3, np.where(twin >= 0, twin, edges) // 3
        np.maximum.at(self.max_priority, left, priority)
        np.maximum.at(self.max_priority, right, priority)
        is_selected = (self.max_priority[left] == priority) & (self.max_priority[right] == priority)
        self.max_priority[left] = self.max_priority[right] = 0
        return is_selected

    def _move_half_edges(self, old_indices: Ints, new_indices: Ints) -> None:
        """Move half-edges from `old_indices` to `new_indices`. Their twins may move in the same call."""
        twin = self.twin[old_indices]
        is_interior = twin >= 0
        self.new_index[old_indices] = new_indices + 1
        twin_new_index = self.new_index[twin]
        self.new_index[old_indices] = 0
        twin = np.where(is_interior & (twin_new_index > 0), twin_new_index - 1, twin)
        self.length[new_indices] = self.length[old_indices]
        self.twin[new_indices], self.twin[twin[is_interior]] = twin, new_indices[is_interior]

    def _link_twins(self, first: Ints, second: Ints) -> None:
        self.twin[first], self.twin[second] = second, first

    def _update_lengths(self, edges: Ints) -> None:
        xyz = self.points.xyz
        self.length[edges] = lengths(
            xyz.take(self.corner[edges], 0) - xyz.take(self.corner[get_next_half_edges(edges)], 0)
        )


def _hash_indices(indices: Ints) -> Ints:
    """Return distinct priorities by multiplicative hashing, which avoids long chains of conflicting edges."""
    return indices * 2654435761 % 2**32
