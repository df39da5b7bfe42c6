"""Classifies the points of an aligned scan as part, outliers, table or other clutter."""

import numpy as np
from scipy.spatial import cKDTree

from formrisk.core.arrays import Bools, Floats, transform_points
from formrisk.core.records import record
from formrisk.core.surface import Design
from formrisk.geometry.skins import compute_part_size_mm
from formrisk.geometry.topology import components, dots, lengths
from formrisk.registration.icp import PoseFit, SurfaceProjection, project_onto_skin
from formrisk.registration.point_cloud import OUTLIER_DISTANCE_FACTOR, PointCloud

MAX_DEVIATION_FRACTION = 0.06  # of the part's size
CLUTTER_DISTANCE_FRACTION = 0.15  # of the part's size; any point further from the CAD is clutter


@record
class ClassifiedPoints:
    """Every point of a cloud, in the CAD frame."""

    xyz: Floats  # (n, 3)
    projection: SurfaceProjection
    outlier_mask: Bools  # (n,) isolated points
    clutter_mask: Bools  # (n,) points of other objects
    table_mask: Bools  # (n,) points in the supporting plane, whether clutter or not
    measured_mask: Bools  # (n,) part points directly over the surface, whose height is a deviation
    spacing_mm: float


def classify_points(design: Design, cloud: PointCloud, fit: PoseFit) -> ClassifiedPoints:
    """Classify the points of `cloud` under `fit`.

    Exceeding the tolerance is not sufficient for clutter, because a warped region exceeds it too.
    """
    part_size_mm, tolerance_mm = compute_part_size_mm(design.grid), fit.tolerance_mm
    xyz = transform_points(fit.pose, cloud.xyz)
    projection = project_onto_skin(fit.skin, xyz)
    distance_mm = projection.distance_mm
    inlier_mask = distance_mm <= tolerance_mm
    candidates = np.flatnonzero(~inlier_mask)

    outlier_mask = np.zeros(len(xyz), bool)
    radius_mm = OUTLIER_DISTANCE_FACTOR * cloud.spacing_mm  # contains about 50 surface points
    outlier_mask[candidates] = np.isinf(
        cloud.tree.query(cloud.xyz[candidates], [6], distance_upper_bound=radius_mm)[0][:, 0]
    )

    clutter_mask = distance_mm > CLUTTER_DISTANCE_FRACTION * part_size_mm
    candidates = candidates[~outlier_mask[candidates] & ~clutter_mask[candidates]]
    if len(candidates) and inlier_mask.any():
        # Where the part's surface has inliers, a point above, below or beyond it belongs to another object.
        inliers = np.flatnonzero(inlier_mask)
        tree = cKDTree(projection.xyz[inliers], balanced_tree=False, compact_nodes=False)
        lateral_distance_mm, nearest = tree.query(projection.xyz[candidates])
        offset_change_mm = lengths(
            (xyz - projection.xyz)[candidates] - (xyz - projection.xyz)[inliers[nearest]]
        )
        clutter_mask[candidates] = (lateral_distance_mm < 2 * cloud.spacing_mm) & (
            offset_change_mm > tolerance_mm / 2 + 1.5 * lateral_distance_mm
        )
    table_mask = _detect_table(design, cloud, fit)
    clutter_mask = (clutter_mask | (table_mask & ~inlier_mask)) & ~outlier_mask

    is_over_surface = projection.tangential_distance_mm <= tolerance_mm / 2 + np.abs(projection.height_mm) / 2
    measured_mask = (
        ~outlier_mask
        & ~clutter_mask
        & is_over_surface
        & (distance_mm <= max(MAX_DEVIATION_FRACTION * part_size_mm, tolerance_mm))
    )
    return ClassifiedPoints(
        xyz, projection, outlier_mask, clutter_mask, table_mask, measured_mask, cloud.spacing_mm
    )


def select_part_samples(cloud: PointCloud, fit: PoseFit, points: ClassifiedPoints) -> Bools:
    """Return the mask of the sample points that the design must match.

    It includes clutter that is smoothly connected to the part, so that the walls of a larger design are not
    discarded as a fixture.
    """
    sample, sample_indices = cloud.sample, cloud.sample_indices
    part_mask = ~(points.outlier_mask | points.clutter_mask)[sample_indices]
    if part_mask.mean() > 0.95:
        return part_mask
    neighbours = cKDTree(sample.xyz).query(sample.xyz, 8)[1][:, 1:]
    a, b = pairs = np.stack([np.repeat(np.arange(len(sample)), neighbours.shape[1]), neighbours.ravel()])
    offset = sample.xyz[b] - sample.xyz[a]
    is_eligible = ~(points.table_mask | points.outlier_mask)[sample_indices]
    is_coplanar = (
        np.abs([dots(offset, sample.normal[endpoint]) for endpoint in pairs]).max(axis=0) < fit.tolerance_mm
    )
    is_smooth = (
        is_coplanar
        & (np.abs(dots(sample.normal[a], sample.normal[b])) > 0.95)
        & is_eligible[a]
        & is_eligible[b]
    )
    patch_labels = components(len(sample), pairs.T[is_smooth])
    return part_mask | (np.bincount(patch_labels, fit.inlier_mask)[patch_labels] >= 10)


def _detect_table(design: Design, cloud: PointCloud, fit: PoseFit) -> Bools:
    """Return the mask of points on a plane that has the whole design on one side and extends beyond it."""
    unmatched = cloud.sample[~fit.inlier_mask].apply_transform(fit.pose)
    tolerance_mm = fit.tolerance_mm
    empty_mask = np.zeros(len(cloud.xyz), bool)
    if len(unmatched) < 30:
        return empty_mask
    plane_seeds = unmatched[:: 1 + len(unmatched) // 64]
    max_height_mm = 0.05 * compute_part_size_mm(design.grid)
    height = np.abs(dots(unmatched.xyz - plane_seeds.xyz[:, None], plane_seeds.normal[:, None]))
    is_on_plane = (height < max_height_mm) & (np.abs(plane_seeds.normal @ unmatched.normal.T) > 0.97)
    plane_mask = is_on_plane[(is_on_plane * (1 - height / max_height_mm)).sum(axis=1).argmax()]
    for cutoff_mm in np.geomspace(max_height_mm / 2, tolerance_mm, 5):
        if plane_mask.sum() < 30:
            return empty_mask
        centre = unmatched.xyz[plane_mask].mean(axis=0)
        axes = np.linalg.svd(unmatched.xyz[plane_mask] - centre, full_matrices=False)[2]
        plane_mask = np.abs((unmatched.xyz - centre) @ axes[2]) < cutoff_mm
    if plane_mask.sum() < 30:
        return empty_mask

    local_nodes = (design.grid.xyz - centre) @ axes.T
    angle = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    directions = np.stack([np.cos(angle), np.sin(angle)])
    planar_xy = (unmatched.xyz[plane_mask] - centre) @ axes[:2].T
    is_outside_design = (
        planar_xy @ directions > (local_nodes[:, :2] @ directions).max(axis=0) + tolerance_mm
    ).any(axis=1)
    if (
        min(local_nodes[:, 2].max(), -local_nodes[:, 2].min()) > 2 * tolerance_mm
        or is_outside_design.mean() < 0.15
    ):
        return empty_mask
    return np.abs((transform_points(fit.pose, cloud.xyz) - centre) @ axes[2]) < tolerance_mm
