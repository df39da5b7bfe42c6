"""Enlarges one concave fillet of a mould, so that its effect can be simulated without a new CAD file."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from formrisk.core.arrays import Bools, Floats, Ints, unit_vectors
from formrisk.geometry.queries import TriangleTree
from formrisk.geometry.topology import compute_area_vectors, dots
from formrisk.simulation.solver.compilation import compile_kernel
from formrisk.simulation.solver.distance_field import DistanceField, HeightMap, build_distance_field
from formrisk.simulation.tool.clamp import compute_inward_distances
from formrisk.simulation.tool.skin_raster import Raster
from formrisk.simulation.tool.tooling import Tooling

_EXTENT_IN_RADII = 2.5  # from the node to the start of the blend
_MIN_EXTENT_IN_PITCHES = 3
_BLEND_IN_RADII = 1.5
_MAX_STRIDES_PER_RADIUS = 24  # a larger ball is centred on a subset of the cells, which bounds the time
_MIN_RISE_CELLS = 0.03  # a smaller rise is discretisation error
_MAX_DEPTH_LOSS = 0.25  # of the feature's depth, or of the ball's diameter if that is smaller


def enlarge_radius(tooling: Tooling, node: int, radius_mm: float, extent_mm: float = 0) -> Tooling | None:
    """Return `tooling` with the concave corner or edge at grid node `node` filleted to `radius_mm`.

    The fillet has its full radius within 2.5 radii of the node in plan view, or within `extent_mm` if that is
    larger, and then blends into the old surface. The grid nodes under it move to the new surface.

    Return None if nothing near the node is tighter than `radius_mm` by about two cells of the height map, if
    the ball does not fit the feature, or if the fillet would intersect the clamp or the plug.
    """
    if not 0 < radius_mm < np.inf:
        raise ValueError(f"`radius_mm` is {radius_mm}; expected a positive finite number.")
    if not tooling.is_reachable[node] or radius_mm > np.ptp(tooling.outline, axis=0).max():
        return None
    extent_mm = max(extent_mm, _EXTENT_IN_RADII * radius_mm, _MIN_EXTENT_IN_PITCHES * tooling.mesh.pitch_mm)
    rise_mm = _compute_fillet_rise(tooling, tooling.part_xyz[node], radius_mm, extent_mm)
    if rise_mm is None:
        return None
    height_map = replace(tooling.height_map, z_mm=tooling.height_map.z_mm + rise_mm)
    if _intersects_clamp_or_plug(tooling, height_map, rise_mm > height_map.cell_mm):
        return None
    mould = build_distance_field(height_map)
    nodes, moved_xyz = _project_buried_nodes(tooling, height_map, rise_mm > 0)
    part_xyz, part_normal = tooling.part_xyz.copy(), tooling.part_normal.copy()
    part_xyz[nodes], part_normal[nodes] = moved_xyz, _compute_normals(mould, moved_xyz)
    return replace(tooling, height_map=height_map, mould=mould, part_xyz=part_xyz, part_normal=part_normal)


def _compute_fillet_rise(tooling: Tooling, xyz: Floats, radius_mm: float, extent_mm: float) -> Floats | None:
    """Return the height (nx, ny) that the fillet at `xyz` adds to the mould, or None if there is none."""
    z_mm, cell_mm = tooling.height_map.z_mm, tooling.height_map.cell_mm
    blend_mm = _BLEND_IN_RADII * radius_mm
    offsets_mm = _get_cell_xy(tooling.height_map, np.moveaxis(np.indices(z_mm.shape), 0, -1)) - xyz[:2]
    distance_mm = np.hypot(offsets_mm[..., 0], offsets_mm[..., 1])
    window = ndimage.find_objects((distance_mm < extent_mm + blend_mm).astype(int))[0]
    stride = int(np.ceil(radius_mm / cell_mm / _MAX_STRIDES_PER_RADIUS))
    closed_mm = cell_mm * _close_with_ball(z_mm / cell_mm, window, radius_mm / cell_mm, stride)
    old_mm, distance_mm, min_rise_mm = z_mm[window], distance_mm[window], _MIN_RISE_CELLS * cell_mm * stride

    # On a steep wall, a lateral error of one stride is a large rise. Only a fillet exceeds its neighbours.
    is_fillet = closed_mm > ndimage.maximum_filter(z_mm, 2 * stride + 1)[window] + min_rise_mm
    height_offset_mm = xyz[2] - np.clip(xyz[2], old_mm, closed_mm)
    fillet_distance_mm = np.where(is_fillet, np.hypot(distance_mm, height_offset_mm), np.inf)
    if fillet_distance_mm.min() > max(radius_mm, tooling.mesh.pitch_mm):
        return None
    # The fillet on the other side of a rib is another component.
    labels = ndimage.label(closed_mm > old_mm + min_rise_mm, np.ones((3, 3)))[0]
    is_selected = labels == labels.flat[fillet_distance_mm.argmin()]

    is_feature = ndimage.maximum_filter(is_selected, 3) & (distance_mm <= extent_mm)
    depth_loss_mm = closed_mm[is_feature].min() - old_mm[is_feature].min()
    if depth_loss_mm > _MAX_DEPTH_LOSS * min(np.ptp(old_mm[is_feature]), 2 * radius_mm):
        return None
    fraction = np.clip((extent_mm + blend_mm - distance_mm) / blend_mm, 0, 1)
    rise_mm = np.zeros(z_mm.shape)
    rise_mm[window] = is_selected * fraction**2 * (3 - 2 * fraction) * (closed_mm - old_mm)
    return rise_mm


def _get_cell_xy(height_map: HeightMap, cells: Ints) -> Floats:
    return height_map.origin + height_map.cell_mm * cells


def _close_with_ball(heights: Floats, window: tuple[slice, ...], radius: float, stride: int) -> Floats:
    """Return `window` of the morphological closing of `heights` by a ball. Lengths are in cells."""
    reach = max(int(radius), 1)
    squared_heights = radius**2 - np.square(np.mgrid[-reach : reach + 1, -reach : reach + 1]).sum(axis=0)
    ball = np.where(squared_heights >= 0, np.sqrt(np.abs(squared_heights)), -np.inf)
    # A cell depends on the balls that cover it, and so on the cells within one diameter.
    indices = [
        np.arange(axis.start - 2 * reach, axis.stop + 2 * reach).clip(0, size - 1)
        for axis, size in zip(window, heights.shape, strict=True)
    ]
    padded_heights = heights[np.ix_(*indices)]
    closed = np.full(padded_heights.shape, np.inf)
    _roll_ball(padded_heights, ball, stride, closed)
    return closed[2 * reach : -2 * reach, 2 * reach : -2 * reach]


@compile_kernel
def _roll_ball(heights: Floats, ball: Floats, stride: int, closed: Floats) -> None:
    """Lower `ball` onto `heights` at each position, and reduce `closed` to the ball's underside."""
    size = len(ball)
    for i in range(0, heights.shape[0] - size + 1, stride):
        for j in range(0, heights.shape[1] - size + 1, stride):
            center_z = -np.inf
            for di in range(size):
                for dj in range(size):
                    center_z = max(center_z, heights[i + di, j + dj] + ball[di, dj])
            for di in range(size):
                for dj in range(size):
                    closed[i + di, j + dj] = min(closed[i + di, j + dj], center_z - ball[di, dj])


def _intersects_clamp_or_plug(tooling: Tooling, height_map: HeightMap, is_raised: Bools) -> bool:
    xy, z_mm = _get_cell_xy(height_map, np.argwhere(is_raised)), height_map.z_mm[is_raised]
    if (z_mm[compute_inward_distances(tooling.outline, xy) < 0] > height_map.cell_mm).any():
        return True
    # The plug's heights are mirrored in z.
    return tooling.plug is not None and bool(
        (z_mm > tooling.plug.voxel_mm - tooling.plug.find_surface_heights(xy)).any()
    )


def _project_buried_nodes(tooling: Tooling, height_map: HeightMap, is_raised: Bools) -> tuple[Ints, Floats]:
    """Return the grid nodes that are under the raised surface, and their nearest points on it."""
    # A node of a vertical wall can be in the cell next to the raised one.
    is_near = ndimage.maximum_filter(is_raised, 3)
    raster = Raster(height_map.origin, height_map.cell_mm, (is_near.shape[0], is_near.shape[1]))
    nodes = np.flatnonzero(is_near[raster.find_cells(tooling.part_xyz[:, :2])] & tooling.is_reachable)
    if not len(nodes):
        return nodes, np.zeros((0, 3))
    quads = np.argwhere(ndimage.maximum_filter(is_near, 3)[:-1, :-1])
    cells = (quads[:, None] + np.array([[0, 0], [1, 0], [1, 1], [0, 1]])).reshape(-1, 2)
    vertices = np.column_stack([_get_cell_xy(height_map, cells), height_map.z_mm[tuple(cells.T)]])
    triangles = np.arange(len(cells)).reshape(-1, 4)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    nearest = TriangleTree(vertices, triangles).find_closest_points(tooling.part_xyz[nodes])
    nearest_triangles = triangles[nearest.locations.triangle]
    outward = compute_area_vectors(vertices[nearest_triangles])
    is_buried = dots(nearest.xyz - tooling.part_xyz[nodes], outward) > 0
    is_buried &= is_raised[tuple(cells.T)][nearest_triangles].any(axis=1)
    return nodes[is_buried], nearest.xyz[is_buried]


def _compute_normals(field: DistanceField, xyz: Floats) -> Floats:
    """Return the unit gradient (n, 3) of `field`, which is smoother than the facets of the height map."""
    voxels = (xyz - (field.x_mm, field.y_mm, field.z_mm)) / field.voxel_mm
    ahead, behind = (
        ndimage.map_coordinates(
            field.distances, np.moveaxis(voxels[:, None] + step * np.eye(3), 2, 0), order=1, mode="nearest"
        )
        for step in (0.75, -0.75)
    )
    return unit_vectors((ahead - behind).astype(float))
