"""Measures the draft, radii and draw ratio of a design. They depend on the tool, but not on the recipe."""

import numpy as np
from scipy import ndimage

from formrisk.core.arrays import Bools, Floats, Ints, transform_points
from formrisk.core.records import record
from formrisk.core.surface import Design
from formrisk.geometry.surface_radii import compute_radii_mm, find_skin_triangles, get_triangle_centers
from formrisk.geometry.topology import least_by
from formrisk.simulation.solver.distance_field import HeightMap
from formrisk.simulation.tool.tooling import Tooling

_MIN_UPWARD_NORMAL = -0.1  # a face of a mould block with a lower normal component is on its underside
_MAX_WALL_NORMAL = 0.5
_WALL_OFFSET_CELLS = 2  # from a wall to where the height map is sampled
_DRAFT_QUANTILE = 0.15  # of a cell's area; the minimum would report every sliver of a mesh
_MIN_OVERHANG_DEG = 1.0  # a smaller overhang is reported as low draft
_OPENING_LEVEL = 0.05  # the fraction of the depth at which the width is measured


@record
class CellMinimum:
    """A low value in the cell of each grid node. A fillet or a short wall can lie between two nodes."""

    values: Floats  # (N,) NaN in a cell that has no formed surface
    triangle: Ints  # (N,) the surface triangle that has the value


@record
class ShapeMeasures:
    draft_deg: CellMinimum  # between the surface and the draw direction, from 0 to 90
    radius_mm: CellMinimum  # the smaller principal radius; 0 at a sharp edge
    undercut_deg: Floats  # (N,) the overhang in an undercut, at least 1; NaN on the back of a mould block
    depth_mm: float
    width_mm: float  # of the cavity's opening, or of a male tool's base


def measure_shape(design: Design, tooling: Tooling) -> ShapeMeasures:
    """Return the measures of `design`, which is in the machine frame."""
    surface = design.surface
    area_mm2 = surface.triangle_areas()
    centers = get_triangle_centers(surface)
    normal = surface.normals(centers) @ tooling.machine_to_clamp[:3, :3].T
    upward = normal[:, 2]
    if tooling.is_mould_block:
        xyz = transform_points(tooling.machine_to_clamp, surface.positions(centers))
        is_formed = _find_block_front(xyz, normal, tooling.height_map)
    else:
        is_formed = find_skin_triangles(surface)
    nodes = design.grid.vertex_node[surface.triangles]
    is_formed &= tooling.is_reachable[nodes].any(axis=1)
    draft_deg = np.degrees(np.arcsin(np.minimum(np.abs(upward), 1)))
    overhang_deg = np.degrees(np.arcsin(np.clip(-tooling.part_normal[:, 2], 0, 1)))
    is_undercut = tooling.is_undercut | (tooling.is_reachable & (overhang_deg > _MIN_OVERHANG_DEG))
    undercut_deg = np.where(is_undercut, np.maximum(overhang_deg, _MIN_OVERHANG_DEG), 0)
    return ShapeMeasures(
        _select_in_cells(design, draft_deg, area_mm2 * is_formed, _DRAFT_QUANTILE),
        _select_in_cells(design, compute_radii_mm(surface, is_formed), area_mm2 * is_formed, 0),
        np.where(is_undercut | tooling.is_reachable, undercut_deg, np.nan),
        *_measure_depth_and_width(tooling),
    )


def _find_block_front(xyz: Floats, normal: Floats, height_map: HeightMap) -> Bools:
    """Return the mask that excludes a mould block's underside, and the walls of its filled vents."""
    cells = (xyz[:, :2] - height_map.origin) / height_map.cell_mm + _WALL_OFFSET_CELLS * normal[:, :2]
    mould_z_mm = ndimage.map_coordinates(height_map.z_mm, cells.T, order=0, mode="nearest")
    is_buried_wall = (normal[:, 2] < _MAX_WALL_NORMAL) & (xyz[:, 2] < mould_z_mm)
    return np.asarray((normal[:, 2] > _MIN_UPWARD_NORMAL) & ~is_buried_wall)


def _select_in_cells(design: Design, values: Floats, area_mm2: Floats, quantile: float) -> CellMinimum:
    """Return the `quantile` by area of the triangles' `values` in each node's cell."""
    corner_nodes = design.grid.vertex_node[design.surface.triangles]
    order = np.repeat(np.flatnonzero(area_mm2)[np.argsort(values[area_mm2 > 0], kind="stable")], 3)
    nodes = corner_nodes[order[::3]].ravel()
    by_node = np.argsort(nodes, kind="stable")
    triangles, nodes = order[by_node], nodes[by_node]
    cell_area = np.bincount(nodes, area_mm2[triangles], len(design.grid))
    area_below = np.cumsum(area_mm2[triangles]) - (np.cumsum(cell_area) - cell_area)[nodes]
    selected = least_by(nodes, area_below < quantile * cell_area[nodes], len(design.grid))
    triangle = np.where(selected < 0, design.grid.locations.triangle, np.r_[triangles, 0][selected])
    return CellMinimum(np.where(selected < 0, np.nan, values[triangle]), triangle)


def _measure_depth_and_width(tooling: Tooling) -> tuple[float, float]:
    """Return the mould's depth, and the diameter of the largest circle in the opening that leads to it."""
    height_map = tooling.height_map
    depth_mm = height_map.z_mm * (1 if tooling.kind == "male" else -1)
    depth_mm = depth_mm - depth_mm.min()
    if not (max_depth_mm := float(depth_mm.max())):
        return 0.0, height_map.cell_mm * min(depth_mm.shape)
    labels = ndimage.label(depth_mm > _OPENING_LEVEL * max_depth_mm)[0]
    is_opening = np.pad(labels == labels.flat[depth_mm.argmax()], 1)
    return max_depth_mm, height_map.cell_mm * (
        2 * float(ndimage.distance_transform_edt(is_opening).max()) - 1
    )
