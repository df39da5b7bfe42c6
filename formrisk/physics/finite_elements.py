"""A design's grid as linear finite elements."""

from functools import lru_cache

import numpy as np
from scipy import sparse

from formrisk.core.arrays import Bools, Floats, Ints, unit_vectors
from formrisk.core.records import record
from formrisk.core.surface import Design
from formrisk.geometry.topology import compute_area_vectors, dots, least_by, lengths


@record
class TriangleElements:
    """Triangles over N points, wound counterclockwise about the surface normal."""

    point_count: int
    corners: Ints  # (F, 3)
    area: Floats  # (F,) mm2
    normal: Floats  # (F, 3)
    shape_gradients: Floats  # (F, 3, 3) the gradient of each corner's linear shape function

    def build_gradient_matrix(self, axis: int) -> sparse.csr_array:
        """Return the (F, N) matrix from point values to the `axis` component of their gradient."""
        return self._build_corner_matrix(self.shape_gradients[..., axis])

    def assemble_stiffness(self, factor: Floats) -> sparse.csr_array:
        """Return the (N, N) cotangent stiffness matrix, weighted by `factor` (N,).

        Negative weights are kept. Clamping them to zero, as a network's Laplacian does, adds an error that
        does not decrease with refinement.
        """
        weight = sparse.diags_array(self.area * factor[self.corners].mean(axis=1))
        return sparse.csr_array(sum(g.T @ weight @ g for g in map(self.build_gradient_matrix, range(3))))

    def build_averaging_matrix(self) -> sparse.csr_array:
        """Return the (N, F) matrix of area-weighted means over the elements adjacent to each point."""
        adjacent_area = self._build_corner_matrix(np.repeat(self.area[:, None], 3, axis=1)).T
        return sparse.csr_array(
            sparse.diags_array(1 / np.maximum(adjacent_area.sum(axis=1), 1e-30)) @ adjacent_area
        )

    def _build_corner_matrix(self, values: Floats) -> sparse.csr_array:
        entries = values.ravel(), (np.repeat(np.arange(len(self.area)), 3), self.corners.ravel())
        return sparse.csr_array(entries, shape=(len(self.area), self.point_count))


@record
class VertexExtrapolation:
    """For each grid cell, one selected vertex in the cell, or its node if it has none."""

    has_vertex: Bools  # (N,)
    xyz: Floats  # (N, 3)
    # (N, N) from nodal values to values at `xyz`; exact for a linear field.
    matrix: sparse.csr_array


def extrapolate_to_vertices(design: Design, vertex_mask: Bools) -> VertexExtrapolation:
    """Extrapolate from each node to the nearest vertex in its cell that `vertex_mask` (V,) selects."""
    grid, elements = design.grid, _build_elements(design, design.grid.xyz)
    cell = grid.vertex_node[vertex_mask]
    offset = design.surface.vertices[vertex_mask] - grid.xyz[cell]
    nearest = least_by(cell, lengths(offset), len(grid))
    node_offset = np.zeros((len(grid), 3))
    node_offset[nearest >= 0] = offset[nearest[nearest >= 0]]
    averaging = elements.build_averaging_matrix()
    correction = sum(
        sparse.diags_array(node_offset[:, axis]) @ averaging @ elements.build_gradient_matrix(axis)
        for axis in range(3)
    )
    return VertexExtrapolation(
        nearest >= 0, grid.xyz + node_offset, sparse.csr_array(sparse.eye_array(len(grid)) + correction)
    )


@lru_cache(maxsize=2)
def build_covering_elements(design: Design) -> tuple[TriangleElements, sparse.csr_array]:
    """Return elements that cover the part, and the matrix from nodal values to values at their points.

    Nodes lie up to half a cell inside a free edge. The outermost nodes are moved onto the edge, because
    stress across a jagged boundary would produce a spurious force.
    """
    rim = extrapolate_to_vertices(design, find_rim_vertices(design))
    return _build_elements(design, rim.xyz), rim.matrix


def find_rim_vertices(design: Design) -> Bools:
    return np.bincount(design.surface.trim_edges.ravel(), minlength=len(design.surface.vertices)) > 0


def _build_elements(design: Design, points: Floats) -> TriangleElements:
    grid = design.grid
    area_vectors = compute_area_vectors(points[grid.faces])
    is_flipped = dots(area_vectors, grid.normal[grid.faces].sum(axis=1)) < 0
    corners = np.where(is_flipped[:, None], grid.faces[:, ::-1], grid.faces)
    # Collinear corners have no gradient.
    corners = corners[lengths(area_vectors) > 1e-3 * grid.area.mean()]
    xyz = points[corners]
    area, normal = lengths(compute_area_vectors(xyz)), unit_vectors(compute_area_vectors(xyz))
    opposite_edges = np.roll(xyz, -2, axis=1) - np.roll(xyz, -1, axis=1)
    shape_gradients = np.cross(normal[:, None], opposite_edges) / (2 * area[:, None, None])
    return TriangleElements(len(points), corners, area, normal, shape_gradients)
