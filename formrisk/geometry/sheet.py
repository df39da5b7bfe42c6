"""Measures a thin solid as one sheet: areas, coverage and connected patches count its two skins once.

Nodes are paired locally, so the wall may vary in thickness and a part may have thick regions. On a grid
without a `Sheet`, every function reduces to its plain surface equivalent.
"""

from typing import Protocol

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from formrisk.core.arrays import Array, Bools, Floats, Ints, unit_vectors
from formrisk.core.surface import Grid, Sheet, Surface
from formrisk.geometry.geodesic import nearest_covered
from formrisk.geometry.skins import MAX_WALL_THICKNESS_FRACTION, compute_part_size_mm, measure_wall_thickness
from formrisk.geometry.topology import components, half_edge_ends, length_graph, lengths, unique_edges

# On a small part, a usual sheet gauge exceeds MAX_WALL_THICKNESS_FRACTION of the part's size.
MAX_GAUGE_MM = 6.0
MAX_GAUGE_FRACTION = 0.06  # of the part's size
MAX_THICKNESS_RATIO = 5  # to the median thickness; a longer ray runs inside the wall from its rim
MIN_WALL_AREA_FRACTION = 0.25  # of a body's area; below it, the body is a thick solid
RIM_WIDTH_RATIO = 1.5  # to the local wall thickness
OPPOSITE_NODE_COUNT = 3


class SheetGrid(Protocol):
    @property
    def area(self) -> Floats: ...

    @property
    def sheet(self) -> Sheet | None: ...


def build_sheet(surface: Surface, grid: Grid) -> Sheet | None:
    """Return the pairing of the skins of `surface`, or None if it has no thin wall."""
    if not surface.face_closed.any():
        return None
    triangle_area = surface.triangle_areas()
    thickness_mm = _measure_thin_walls(surface, triangle_area, compute_part_size_mm(grid))
    is_wall = np.isfinite(thickness_mm)
    is_paired = is_wall[grid.locations.triangle]
    if not is_paired.any():
        return None

    def sum_by_node(area: Floats) -> Floats:
        corner_nodes = grid.vertex_node[surface.triangles].ravel()
        return np.bincount(corner_nodes, np.repeat(area / 3, 3), len(grid)).astype(float)

    # The cell of a node on the rim can include some wall area, which moves to the nearest paired node.
    wall_area = np.bincount(nearest_covered(grid, is_paired), sum_by_node(triangle_area * is_wall), len(grid))
    thick_area = sum_by_node(triangle_area * (~is_wall & ~_find_rim_triangles(surface, thickness_mm)))

    # Search in 6-D (position and scaled normal), so that a node on the same skin is never the nearest.
    nodes = np.flatnonzero(is_paired)
    xyz, normal = grid.xyz[nodes], grid.normal[nodes]
    opposite_xyz = xyz - thickness_mm[grid.locations.triangle[nodes], None] * normal
    ranks = np.minimum(np.arange(OPPOSITE_NODE_COUNT) + 1, len(nodes))
    normal_scale = 2 * grid.spacing_mm
    neighbours = KDTree(np.hstack([xyz, normal_scale * normal])).query(
        np.hstack([opposite_xyz, -normal_scale * normal]), ranks
    )[1]
    is_facing_away = np.einsum("nkd,nd->nk", normal[neighbours], normal) < 0
    opposite_nodes = np.repeat(np.arange(len(grid), dtype=np.int32)[:, None], OPPOSITE_NODE_COUNT, axis=1)
    opposite_nodes[nodes] = nodes[np.where(is_facing_away, neighbours, neighbours[:, :1])]
    return Sheet(wall_area / 2 + thick_area, opposite_nodes)


def get_sheet_area(grid: SheetGrid) -> Floats:
    """Return each node's contribution (N,) to the area of the sheet, in mm2."""
    return grid.area if grid.sheet is None else grid.sheet.area


def compute_affected_area(grid: SheetGrid, values: Array) -> Floats:
    """Return the area (N,) in mm2 that each node adds to the integral of `values` over the sheet.

    `values` (N,) is a mask or a risk. The larger value of the two skins counts, so a defect has the same area
    whether it is on one skin or on both.
    """
    values = np.asarray(values, float)
    if grid.sheet is None:
        return grid.area * values
    # The skins' nodes are not aligned. Comparing with only the nearest would count resampling error as area.
    shared_values = np.minimum(values, values[grid.sheet.opposite_nodes].max(axis=1))
    return grid.sheet.area * (2 * values - shared_values)


def compute_affected_fraction(grid: SheetGrid, values: Array) -> float:
    """Return the total of `compute_affected_area` as a fraction of the sheet's area."""
    return min(float(compute_affected_area(grid, values).sum() / get_sheet_area(grid).sum()), 1.0)


def compute_coverage(grid: SheetGrid, node_mask: Bools, region_mask: Bools | None = None) -> float:
    """Return the fraction of the sheet's area, within `region_mask`, with `node_mask` on either skin."""
    is_covered = node_mask if grid.sheet is None else node_mask | node_mask[grid.sheet.opposite_nodes[:, 0]]
    region = slice(None) if region_mask is None else region_mask
    area = get_sheet_area(grid)[region]
    return float(np.average(is_covered[region], weights=area if area.any() else None))


def add_wall_edges(edges: Ints, sheet: Sheet | None) -> Ints:
    """Return `edges` (E, 2) plus edges through the wall. Use them to count patches, never to move values."""
    if sheet is None:
        return edges
    nodes = np.repeat(np.arange(len(sheet.area)), sheet.opposite_nodes.shape[1])
    return np.vstack([edges, np.column_stack([nodes, sheet.opposite_nodes.ravel()])])


def label_patches(grid: Grid, node_mask: Bools) -> Ints:
    """Return the index (N,) of each node's connected patch. A node outside `node_mask` is its own patch."""
    edges = add_wall_edges(grid.edges, grid.sheet)
    return components(len(grid), edges[node_mask[edges].all(axis=1)])


def find_patch_peaks(
    grid: Grid, node_mask: Bools, severity: Floats, link_mask: Bools | None = None
) -> tuple[Ints, Floats]:
    """Return the most severe node and the area in mm2 of each patch of `node_mask`, the most severe first.

    The nodes of `link_mask` connect patches, but add no area.
    """
    patch_labels = label_patches(grid, node_mask if link_mask is None else node_mask | link_mask)
    area_mm2 = np.bincount(patch_labels, compute_affected_area(grid, node_mask))
    descending_nodes = np.flatnonzero(node_mask)[np.argsort(-severity[node_mask], kind="stable")]
    peak_nodes = descending_nodes[np.sort(np.unique(patch_labels[descending_nodes], return_index=True)[1])]
    return peak_nodes, area_mm2[patch_labels[peak_nodes]].astype(float)


def _measure_thin_walls(surface: Surface, triangle_area: Floats, part_size_mm: float) -> Floats:
    """Return the wall thickness (T,) in mm at each triangle; infinite where it is not on a thin wall."""
    normal = unit_vectors(surface.corner_normal.sum(axis=1))
    thickness_mm = measure_wall_thickness(surface, normal, part_size_mm)
    limit_mm = max(
        MAX_WALL_THICKNESS_FRACTION * part_size_mm, min(MAX_GAUGE_MM, MAX_GAUGE_FRACTION * part_size_mm)
    )
    is_wall = (thickness_mm < limit_mm) & surface.face_closed[surface.cad_face]
    body = components(len(surface.vertices), half_edge_ends(surface.triangles))[surface.triangles[:, 0]]
    is_thin_body = np.bincount(body, triangle_area * is_wall) > MIN_WALL_AREA_FRACTION * np.bincount(
        body, triangle_area
    )
    is_wall &= is_thin_body[body]
    if is_wall.any():
        median_mm = np.quantile(
            thickness_mm[is_wall], 0.5, weights=triangle_area[is_wall], method="inverted_cdf"
        )
        is_wall &= thickness_mm < MAX_THICKNESS_RATIO * median_mm
    return np.where(is_wall, thickness_mm, np.inf)


def _find_rim_triangles(surface: Surface, thickness_mm: Floats) -> Bools:
    """Return the mask (T,) of the triangles on or next to a thin wall, such as its cut edge."""
    is_wall, edges = np.isfinite(thickness_mm), unique_edges(half_edge_ends(surface.triangles))
    vertex_thickness_mm = np.zeros(len(surface.vertices))
    vertex_thickness_mm[surface.triangles[is_wall]] = thickness_mm[is_wall, None]
    graph = length_graph(len(surface.vertices), edges, lengths(np.subtract(*surface.vertices[edges.T])))
    distance_mm, _, source = dijkstra(
        graph, indices=np.flatnonzero(vertex_thickness_mm), min_only=True, return_predecessors=True
    )
    is_near_wall = distance_mm <= RIM_WIDTH_RATIO * vertex_thickness_mm[np.maximum(source, 0)]
    return np.asarray(is_near_wall[surface.triangles].all(axis=1))
