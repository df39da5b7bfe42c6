"""Geodesic distance on a triangle mesh.

Distances propagate from triangle to triangle, as in fast marching. Two corners with known distances define a
virtual point source in the triangle's plane, from which the third corner is measured. This is exact on a
developable surface.
"""

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from formrisk.core.arrays import Bools, Floats, Ints
from formrisk.core.surface import Design, Grid, Locations, Surface
from formrisk.geometry.topology import (
    build_vertex_corner_matrix,
    cache_per_surface,
    distinct,
    find_row_entries,
    get_next_half_edges,
    half_edge_ends,
    length_graph,
    lengths,
)


def distance_from(design: Design, sources: Locations, limit_mm: float = np.inf) -> Floats:
    """Return the geodesic distance (N,) in mm from the nearest of `sources` to each grid node.

    The distance is infinite beyond `limit_mm`, and on a connected component with no source.
    """
    surface, node_locations = design.surface, design.grid.locations
    corners, origin = surface.triangles[sources.triangle], surface.positions(sources)
    initial_distance = np.full(len(surface.vertices), np.inf)
    np.minimum.at(initial_distance, corners, lengths(surface.vertices[corners] - origin[:, None]))
    vertex_distances = _propagate_distances(
        surface, initial_distance, origin, limit_mm + 2 * _get_edge_lengths(surface).max()
    )
    distance = node_locations.interpolate_corners(
        np.where(
            node_locations.barycentric > 0, vertex_distances[surface.triangles[node_locations.triangle]], 0
        )
    )

    # Barycentric interpolation overestimates the distance inside a source's triangle.
    triangle_node = np.full(len(surface.triangles), -1)
    triangle_node[node_locations.triangle] = np.arange(len(node_locations))
    node = triangle_node[sources.triangle]
    np.minimum.at(distance, node[node >= 0], lengths(design.grid.xyz[node] - origin)[node >= 0])
    return np.where(distance <= limit_mm, distance, np.inf)


def vertex_distance(surface: Surface, source_vertices: Ints) -> Floats:
    """Return the geodesic distance (V,) in mm to the nearest of `source_vertices`.

    The distance is infinite on a connected component with no source.
    """
    initial_distance = np.full(len(surface.vertices), np.inf)
    initial_distance[np.asarray(source_vertices, int)] = 0
    return _propagate_distances(surface, initial_distance, surface.vertices[initial_distance == 0], np.inf)


def nearest_covered(grid: Grid, covered: Bools) -> Ints:
    """Return the index (N,) of each node's geodesically nearest covered node. A covered node maps to itself.

    On a connected component with no covered node, Euclidean distance is used instead.
    """
    sources = np.flatnonzero(covered)
    if not len(sources):
        raise ValueError("`covered` is False for all nodes; expected at least one True value.")
    graph = length_graph(len(grid), grid.edges, grid.edge_length_mm)
    nearest = dijkstra(graph, indices=sources, min_only=True, return_predecessors=True)[2]
    if (unreachable := nearest < 0).any():
        nearest[unreachable] = sources[KDTree(grid.xyz[sources]).query(grid.xyz[unreachable])[1]]
    return nearest


@cache_per_surface
def _get_edge_lengths(surface: Surface) -> Floats:
    start, end = half_edge_ends(surface.triangles).T
    return lengths(surface.vertices.take(start, 0) - surface.vertices.take(end, 0))


def _propagate_distances(surface: Surface, distance: Floats, sources: Floats, limit_mm: float) -> Floats:
    """Relax `distance` (V,) in place until no triangle reduces it, and return it."""
    corners = build_vertex_corner_matrix(surface)
    vertex = surface.triangles.ravel()
    length = _get_edge_lengths(surface)
    band_width = float(length.mean())
    # Near a line of sources the point-source model can underestimate, so the Euclidean distance is a lower
    # bound.
    lower_bound = KDTree(sources).query(surface.vertices, distance_upper_bound=4 * band_width)[0]
    lower_bound[np.isinf(lower_bound)] = 4 * band_width
    pending: Ints = np.flatnonzero(np.isfinite(distance))
    while len(pending):
        # Processing one distance band at a time (delta-stepping) limits repeated updates of a vertex.
        in_band = distance[pending] <= distance[pending].min() + band_width
        current = corners.indices[find_row_entries(corners, pending[in_band])[1]]
        next_edge = get_next_half_edges(current)
        previous_edge = get_next_half_edges(next_edge)
        second_corner = np.concatenate([next_edge, previous_edge])
        target_vertex = vertex[np.concatenate([previous_edge, next_edge])]
        candidate_distance = _compute_corner_distance(
            np.tile(distance[vertex[current]], 2),
            distance[vertex[second_corner]],
            length[np.concatenate([current, previous_edge])],
            length[np.concatenate([previous_edge, current])],
            np.tile(length[next_edge], 2),
        )
        candidate_distance = np.maximum(candidate_distance, lower_bound[target_vertex])
        is_shorter = (candidate_distance < distance[target_vertex] - 1e-4 * band_width) & (
            candidate_distance <= limit_mm
        )
        np.minimum.at(distance, target_vertex[is_shorter], candidate_distance[is_shorter])
        pending = distinct(np.concatenate([pending[~in_band], target_vertex[is_shorter]]))
    return distance


def _compute_corner_distance(
    distance_a: Floats, distance_b: Floats, ab: Floats, ac: Floats, bc: Floats
) -> Floats:
    """Return the distance to corner c of a triangle, from the distances to corners a and b.

    With a at the origin and b on the x axis, c is at (cx, cy) and the virtual source is at (sx, -sy).
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        cx = (ac * ac - bc * bc + ab * ab) / (2 * ab)
        sx = (distance_a * distance_a - distance_b * distance_b + ab * ab) / (2 * ab)
        cy, sy = np.sqrt(ac * ac - cx * cx), np.sqrt(distance_a * distance_a - sx * sx)
        crossing = sx + (cx - sx) * sy / (cy + sy)
        crosses_edge = (crossing >= 0) & (crossing <= ab)
        return np.where(crosses_edge, np.sqrt((cx - sx) ** 2 + (cy + sy) ** 2), distance_a + ac)
