"""Fits a scan's sample to its design, by global search or from an initial pose."""

import numpy as np

from formrisk.core.arrays import Floats, transform_points
from formrisk.core.surface import Design
from formrisk.geometry.skins import Skin, compute_part_size_mm, find_skins, get_skin
from formrisk.geometry.topology import dots, lengths
from formrisk.registration.icp import PoseFit, evaluate_pose, project_onto_skin, refine_pose
from formrisk.registration.point_cloud import OrientedPoints, PointCloud, prepare_cloud
from formrisk.registration.pose_voting import estimate_inlier_score, get_search_index, search_poses

DEFAULT_TOLERANCE_FRACTION = 0.002  # of the part's size
SCORE_MARGIN = 0.02  # relative difference in inlier score by which a fit counts as better
MAX_CANDIDATES = 4  # coarse poses that ICP refines
FAST_REFERENCE_COUNT = 24  # reference points for pose voting
FULL_REFERENCE_COUNT = 96


def build_design_cloud(design: Design, points: Floats) -> PointCloud | None:
    return prepare_cloud(points, min(compute_part_size_mm(design.grid) / 400, design.grid.spacing_mm / 2))


def compute_default_tolerance_mm(design: Design, cloud: PointCloud) -> float:
    """Return a fixed fraction of the part's size, increased up to three times for a noisy scan."""
    min_tolerance_mm = DEFAULT_TOLERANCE_FRACTION * compute_part_size_mm(design.grid)
    return float(np.clip(4 * cloud.noise_mm, min_tolerance_mm, 3 * min_tolerance_mm))


def compute_pose_distance_mm(a: Floats, b: Floats, points: Floats) -> float:
    """Return the mean distance between `points` transformed by pose `a` and by pose `b`."""
    return float(lengths(transform_points(a, points) - transform_points(b, points)).mean())


def is_better_fit(a: PoseFit, b: PoseFit) -> bool:
    return a.inlier_score * (1 - SCORE_MARGIN) > b.inlier_score


def is_improvable(fit: PoseFit) -> bool:
    """Return whether `fit` has enough outliers for another pose to be better by `SCORE_MARGIN`."""
    return fit.inlier_fraction < 1 - SCORE_MARGIN


def search_fits(design: Design, sample: OrientedPoints, tolerance_mm: float) -> list[PoseFit]:
    """Search globally for the pose. Return the best fit first, then the other high-scoring fits."""
    search_index = get_search_index(design)
    fits = _refine_candidates(
        design, sample, tolerance_mm, search_poses(search_index, sample, FAST_REFERENCE_COUNT)
    )
    if is_improvable(fits[0]):
        poses = search_poses(search_index, sample, FULL_REFERENCE_COUNT)
        new_poses = [
            pose
            for pose in poses[:MAX_CANDIDATES]
            if all(
                compute_pose_distance_mm(pose, candidate.pose, sample.xyz) > search_index.cell_mm
                for candidate in fits
            )
        ]
        fits = _sort_fits(
            fits + _refine_candidates(design, sample, tolerance_mm, np.reshape(new_poses, (-1, 4, 4)))
        )
    return fits


def find_better_fit(
    design: Design, sample: OrientedPoints, baseline_fit: PoseFit, baseline_sample: OrientedPoints
) -> PoseFit | None:
    """Return the fit of `sample`, such as a mirrored scan, if it is better than `baseline_fit`."""
    search_index = get_search_index(design)
    poses = search_poses(
        search_index,
        sample,
        FAST_REFERENCE_COUNT if baseline_fit.inlier_fraction > 0.9 else FULL_REFERENCE_COUNT,
    )
    score = estimate_inlier_score(search_index, poses[:1], sample)
    baseline_score = estimate_inlier_score(search_index, baseline_fit.pose[None], baseline_sample)
    if score < 0.85 * baseline_score:
        return None
    fits = _refine_candidates(design, sample, baseline_fit.tolerance_mm, poses)
    if baseline_fit.inlier_fraction < 0.75 and not is_better_fit(fits[0], baseline_fit):
        fits = refit_to_stable_regions(design, sample, fits[:2])
    return fits[0] if is_better_fit(fits[0], baseline_fit) else None


def refine_initial_pose(
    design: Design, sample: OrientedPoints, tolerance_mm: float, pose: Floats
) -> list[PoseFit]:
    """Refine `pose` on each skin. Among equally good fits, the one closest to `pose` comes first."""
    fits = [
        refine_pose(skin, sample.xyz, pose, 0.015 * compute_part_size_mm(design.grid), tolerance_mm)
        for skin in _get_candidate_skins(design)
    ]
    return sorted(
        fits,
        key=lambda fit: (
            any(is_better_fit(other, fit) for other in fits),
            compute_pose_distance_mm(fit.pose, pose, sample.xyz),
        ),
    )


def refit_to_stable_regions(design: Design, sample: OrientedPoints, fits: list[PoseFit]) -> list[PoseFit]:
    """Refit each of the best `fits` to one end of the part, where that increases its inlier score.

    On a part that is bent in the middle, a fit to all points matches neither half.
    """
    cutoff_mm = 0.03 * compute_part_size_mm(design.grid)
    refined_fits = []
    for fit in [fit for fit in fits[:MAX_CANDIDATES] if fit.inlier_score >= 0.7 * fits[0].inlier_score]:
        near_points, best_fit = sample.xyz[fit.distance_mm < cutoff_mm], fit
        if len(near_points) < 30:
            continue
        centred, tolerance_mm = near_points - near_points.mean(axis=0), fit.tolerance_mm
        for coordinate in np.linalg.svd(centred, full_matrices=False)[2][:2] @ centred.T:
            for region_mask in (
                coordinate <= np.quantile(coordinate, 0.4),
                coordinate >= np.quantile(coordinate, 0.6),
            ):
                pose = refine_pose(
                    fit.skin, near_points[region_mask][::3], fit.pose, cutoff_mm, tolerance_mm
                ).pose
                best_fit = max(
                    best_fit,
                    evaluate_pose(fit.skin, sample.xyz, pose, tolerance_mm),
                    key=lambda candidate: candidate.inlier_score,
                )
        refined_fits.append(refine_pose(fit.skin, sample.xyz, best_fit.pose, tolerance_mm, tolerance_mm))
    return _sort_fits(refined_fits or fits)


def refit_to_both_skins(design: Design, cloud: PointCloud, fits: list[PoseFit]) -> list[PoseFit]:
    """Refit `fits` to the whole surface if the scan covers both sides of a thin wall.

    The inlier score cannot decide this, because a dent can coincide with the other skin. The test is whether
    the scan has two layers of points, one wall thickness apart.
    """
    best_fit = fits[0]
    wall_thickness_mm, tolerance_mm = best_fit.skin.wall_thickness_mm, best_fit.tolerance_mm
    points = cloud.sample.xyz[best_fit.distance_mm < wall_thickness_mm + tolerance_mm][::4]
    if wall_thickness_mm <= 6 * min(cloud.noise_mm, tolerance_mm / 12) or not len(points):
        return fits
    normal = (
        project_onto_skin(best_fit.skin, transform_points(best_fit.pose, points)).normal
        @ best_fit.pose[:3, :3]
    )
    has_second_layer = np.zeros(len(points), bool)
    for sign in (1, -1):
        offset = (
            cloud.xyz[cloud.tree.query(points + sign * wall_thickness_mm * normal, 4)[1]] - points[:, None]
        )
        # Noise and curvature also offset neighbours, but rarely by exactly the wall thickness.
        is_at_wall_offset = (
            np.abs(dots(offset, normal[:, None]) - sign * wall_thickness_mm) < wall_thickness_mm / 4
        )
        has_second_layer |= (
            is_at_wall_offset & (lengths(offset) < wall_thickness_mm + 2 * cloud.spacing_mm)
        ).any(axis=1)
    if has_second_layer.mean() <= 0.25:
        return fits
    whole_surface = get_skin(design, "")
    return _sort_fits(
        [
            refine_pose(whole_surface, cloud.sample.xyz, fit.pose, wall_thickness_mm, tolerance_mm)
            for fit in fits
        ]
    )


def fit_rigid_transform(source: Floats, target: Floats) -> Floats:
    """Return the least-squares rigid pose (determinant +1) from `source` to `target` (k, 3) (Kabsch)."""
    u, _, vt = np.linalg.svd((target - target.mean(axis=0)).T @ (source - source.mean(axis=0)))
    pose = np.eye(4)
    pose[:3, :3] = u @ np.diag([1, 1, np.sign(np.linalg.det(u @ vt))]) @ vt
    pose[:3, 3] = target.mean(axis=0) - pose[:3, :3] @ source.mean(axis=0)
    return pose


def _get_candidate_skins(design: Design) -> tuple[Skin, ...]:
    return find_skins(design) or (get_skin(design, ""),)


def _refine_candidates(
    design: Design, sample: OrientedPoints, tolerance_mm: float, poses: Floats
) -> list[PoseFit]:
    cutoff_mm = max(get_search_index(design).cell_mm, 3 * tolerance_mm)
    skins = _get_candidate_skins(design)
    return _sort_fits(
        [
            refine_pose(skin, sample.xyz, pose, cutoff_mm, tolerance_mm)
            for pose in poses[:MAX_CANDIDATES]
            for skin in skins
        ]
    )


def _sort_fits(fits: list[PoseFit]) -> list[PoseFit]:
    # If the wall is too thin to distinguish the skins, prefer the upper one, which faces an overhead scanner.
    return sorted(fits, key=lambda fit: -fit.inlier_score * (1.005 if fit.skin.name == "upper" else 1))
