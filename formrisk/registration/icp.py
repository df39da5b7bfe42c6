"""Refines a pose by point-to-plane iterative closest point (ICP), with Tukey weights against outliers."""

import numpy as np

from formrisk.core.arrays import Bools, Floats, transform_points
from formrisk.core.records import record
from formrisk.geometry.queries import closest
from formrisk.geometry.skins import Skin
from formrisk.geometry.topology import dots, lengths
from formrisk.registration.pose_voting import build_incremental_pose

MAX_ITERATIONS = 20


@record
class SurfaceProjection:
    """The closest surface point to each query point."""

    xyz: Floats  # (n, 3)
    normal: Floats  # (n, 3)
    height_mm: Floats  # (n,) offset of the query point along `normal`
    tangential_distance_mm: Floats  # (n,) offset perpendicular to `normal`; nonzero beyond an edge

    @property
    def distance_mm(self) -> Floats:
        return np.hypot(self.height_mm, self.tangential_distance_mm)


@record
class PoseFit:
    """A pose fitted to one skin, with the distance of each transformed sample point from that skin."""

    pose: Floats  # (4, 4)
    skin: Skin
    distance_mm: Floats  # (n,)
    tolerance_mm: float

    @property
    def inlier_mask(self) -> Bools:
        return self.distance_mm <= self.tolerance_mm

    @property
    def inlier_fraction(self) -> float:
        return float(self.inlier_mask.mean())

    @property
    def inlier_score(self) -> float:
        """The mean Tukey weight: like `inlier_fraction`, but decreasing smoothly to 0 at the tolerance."""
        return float(compute_tukey_weights(self.distance_mm, self.tolerance_mm).mean())


def project_onto_skin(skin: Skin, points: Floats) -> SurfaceProjection:
    nearest = closest(skin.surface, points)
    normal = skin.surface.normals(nearest.locations)
    height = dots(points - nearest.xyz, normal)
    return SurfaceProjection(
        nearest.xyz, normal, height, np.sqrt(np.maximum(nearest.distance_mm**2 - height**2, 0))
    )


def compute_tukey_weights(distance: Floats, cutoff: float) -> Floats:
    return np.maximum(1 - (distance / cutoff) ** 2, 0) ** 2


def compute_rigid_jacobian(points: Floats, normals: Floats) -> Floats:
    """Return the Jacobian (n, 6) of point heights by rotation about the origin and by translation."""
    return np.hstack([np.cross(points, normals), normals])


def solve_robust_step(
    jacobian: Floats, projection: SurfaceProjection, cutoff_mm: float, weights: Floats | float = 1.0
) -> Floats:
    """Return the step that minimizes the heights within `cutoff_mm`, by reweighted least squares.

    Damping keeps the step at zero in directions that the points do not constrain.
    """
    step: Floats = np.zeros(jacobian.shape[1])
    for _ in range(3):
        distance_mm = np.hypot(projection.height_mm + jacobian @ step, projection.tangential_distance_mm)
        weighted_transpose = jacobian.T * (weights * compute_tukey_weights(distance_mm, cutoff_mm))
        step = np.linalg.solve(
            weighted_transpose @ jacobian + 0.05 * np.eye(len(step)),
            -weighted_transpose @ projection.height_mm,
        )
    return step


def refine_pose(skin: Skin, points: Floats, pose: Floats, cutoff_mm: float, tolerance_mm: float) -> PoseFit:
    """Run ICP from `pose`, reducing `cutoff_mm` towards the noise level of the inliers."""
    transformed_points = transform_points(pose, points)
    cutoff_mm = max(cutoff_mm, 3 * skin.wall_thickness_mm, tolerance_mm)
    centre = np.median(transformed_points, axis=0)
    rotation_scale_mm = np.median(lengths(transformed_points - centre)) + tolerance_mm
    for _ in range(MAX_ITERATIONS):
        # Subsample the points until the pose has nearly converged.
        transformed_points = transform_points(
            pose, points if cutoff_mm <= tolerance_mm else points[:: 1 + len(points) // 400]
        )
        projection = project_onto_skin(skin, transformed_points)
        step = solve_robust_step(
            compute_rigid_jacobian((transformed_points - centre) / rotation_scale_mm, projection.normal),
            projection,
            cutoff_mm,
        )
        pose = build_incremental_pose(step[:3] / rotation_scale_mm, step[3:], centre) @ pose
        step_norm = float(np.linalg.norm(step))
        if cutoff_mm <= tolerance_mm and step_norm < tolerance_mm / 40:
            break
        if step_norm < cutoff_mm / 3:
            inlier_distances = projection.distance_mm[projection.distance_mm < tolerance_mm]
            # Seven times the median absolute distance is 4.7 standard deviations.
            noise_cutoff_mm = (
                7 * float(np.median(inlier_distances)) if len(inlier_distances) else tolerance_mm
            )
            cutoff_mm = max(cutoff_mm / 2.5, min(max(noise_cutoff_mm, tolerance_mm / 3), tolerance_mm))
    return evaluate_pose(skin, points, pose, tolerance_mm)


def evaluate_pose(skin: Skin, points: Floats, pose: Floats, tolerance_mm: float) -> PoseFit:
    return PoseFit(
        pose, skin, closest(skin.surface, transform_points(pose, points)).distance_mm, tolerance_mm
    )
