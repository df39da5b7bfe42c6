"""Measures a scan's coverage and its deviation from the CAD at each grid node."""

import numpy as np
from scipy.spatial import cKDTree

from formrisk.core.arrays import Bools, Floats
from formrisk.core.records import record
from formrisk.core.surface import Design
from formrisk.geometry.skins import compute_part_size_mm
from formrisk.geometry.topology import dots
from formrisk.registration.icp import PoseFit
from formrisk.registration.point_classification import MAX_DEVIATION_FRACTION, ClassifiedPoints

NEIGHBOUR_COUNT = 5  # a node's deviation is the median over this many points


@record
class NodeDeviation:
    coverage_mask: Bools  # (N,)
    deviation_mm: Floats  # (N,) along the node's normal; 0 outside `coverage_mask`


def measure_node_deviation(design: Design, fit: PoseFit, points: ClassifiedPoints) -> NodeDeviation:
    """Return each node's deviation. A node is covered if the part was measured at any height over it."""
    grid, projection = design.grid, points.projection
    measured_indices = np.flatnonzero(points.measured_mask)
    deviation_mm = np.full(len(grid), np.nan)
    if not len(measured_indices):
        return NodeDeviation(np.zeros(len(grid), bool), np.zeros(len(grid), np.float32))
    # With uniformly random points, a disc with a radius of 1.6 spacings is empty with probability 1/3,000.
    radius_mm = max(1.6 * points.spacing_mm, 0.6 * grid.spacing_mm)

    # Search in 6-D (position and scaled normal), so that the two skins of a wall are not neighbours.
    nodes = np.flatnonzero(fit.skin.node_mask)
    normal_scale = 0.6 * radius_mm
    tree = cKDTree(
        np.hstack([projection.xyz[measured_indices], normal_scale * projection.normal[measured_indices]]),
        balanced_tree=False,
        compact_nodes=False,
    )
    query = np.hstack([grid.xyz[nodes], normal_scale * grid.normal[nodes]])
    neighbours = tree.query(query, NEIGHBOUR_COUNT, distance_upper_bound=radius_mm)[1]
    deviation_mm[nodes] = _compute_row_medians(
        np.concatenate([projection.height_mm[measured_indices], [np.nan]])[neighbours]
    )

    # Where the sheet bridges a corner, its points project onto the adjacent faces and never onto the corner.
    # Search along the normals of the uncovered nodes instead.
    off_surface_indices = measured_indices[np.abs(projection.height_mm[measured_indices]) > fit.tolerance_mm]
    nodes = nodes[np.isnan(deviation_mm[nodes])]
    if len(off_surface_indices) and len(nodes):
        tree = cKDTree(points.xyz[off_surface_indices])
        max_offset_mm = min(
            2 * np.abs(projection.height_mm[off_surface_indices]).max(),
            MAX_DEVIATION_FRACTION * compute_part_size_mm(grid),
        )
        for offset_mm in sorted(
            np.arange(-(max_offset_mm // radius_mm) - 1, max_offset_mm // radius_mm + 2) * radius_mm, key=abs
        ):
            neighbours = tree.query(
                grid.xyz[nodes] + offset_mm * grid.normal[nodes], distance_upper_bound=radius_mm
            )[1]
            has_neighbour = neighbours < len(off_surface_indices)
            hit_nodes, hit_points = nodes[has_neighbour], off_surface_indices[neighbours[has_neighbour]]
            node_height_mm = dots(points.xyz[hit_points] - grid.xyz[hit_nodes], grid.normal[hit_nodes])
            normal_cosine = dots(projection.normal[hit_points], grid.normal[hit_nodes])
            point_height_mm = projection.height_mm[hit_points]
            is_bridged = (
                (normal_cosine > 0.2)
                & (node_height_mm * point_height_mm > 0)
                & (np.abs(node_height_mm) < 3 * np.abs(point_height_mm))
            )
            deviation_mm[hit_nodes[is_bridged]] = node_height_mm[is_bridged]
            nodes = nodes[np.isnan(deviation_mm[nodes])]
    return NodeDeviation(~np.isnan(deviation_mm), np.nan_to_num(deviation_mm).astype(np.float32))


def _compute_row_medians(values: Floats) -> Floats:
    """Return the median of each row, ignoring NaN. A row with only NaN gives NaN."""
    sorted_values, value_counts = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1)
    rows = np.arange(len(values))
    return (sorted_values[rows, (value_counts - 1) // 2] + sorted_values[rows, value_counts // 2]) / 2
