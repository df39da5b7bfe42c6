"""Estimates coarse poses without an initial pose, by point pair feature voting (Drost et al., CVPR 2010).

The feature of a point pair is the radius, height and normal of the second point in the frame of the first.
Scan and design pairs with the same quantized feature vote for a correspondence of their first points and a
rotation angle about the normal.
"""

from weakref import WeakKeyDictionary

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial.transform import Rotation

from formrisk.core.arrays import Floats, Ints, unit_vectors
from formrisk.core.records import record
from formrisk.core.surface import Design, Grid
from formrisk.geometry.skins import compute_part_size_mm
from formrisk.registration.point_cloud import OrientedPoints, downsample_by_voxel, sort_by_normal_rarity

MAX_ANCHORS = 500  # design points that are paired with each other
ANGLE_BIN_COUNT = 30
MAX_BUCKET_SIZE = 48  # pairs per feature key; common features (coplanar) are slow and uninformative
LOOKUP_CELL_COUNT = 250_000
DISTANCE_BIN_COUNT = 64  # of radius and of height
FEATURE_KEY_COUNT = DISTANCE_BIN_COUNT * DISTANCE_BIN_COUNT * 27


@record
class SearchIndex:
    """The feature hash table and nearest-point lookup volume of one design."""

    step_mm: float  # of radius and height
    anchors: Floats  # (M, 3)
    frames: Floats  # (M, 3, 3) rows: two tangents, then the normal
    bucket_start: Ints  # (FEATURE_KEY_COUNT + 1,)
    pair_anchor: Ints  # (P,) sorted by feature key
    pair_angle: Floats  # (P,) in angle bins
    volume_origin: Floats  # (3,) minimum corner of the lookup volume
    cell_mm: float
    nearest_point_indices: Ints  # (X, Y, Z) row of `surface_points` closest to each cell
    surface_points: Floats  # (n, 6) position and normal


_SEARCH_INDEX_CACHE: WeakKeyDictionary[Grid, SearchIndex] = WeakKeyDictionary()


def get_search_index(design: Design) -> SearchIndex:
    if design.grid not in _SEARCH_INDEX_CACHE:
        _SEARCH_INDEX_CACHE[design.grid] = _build_search_index(design)
    return _SEARCH_INDEX_CACHE[design.grid]


def search_poses(search_index: SearchIndex, sample: OrientedPoints, reference_count: int) -> Floats:
    """Return distinct candidate poses (K, 4, 4) from `sample` to the design, highest score first."""
    sample = sort_by_normal_rarity(sample)
    poses = _vote_for_poses(search_index, sample[:reference_count], sample[: 200 + 2 * reference_count])
    scores = _score_poses(search_index, poses, sample[:96], 2 * search_index.step_mm)
    poses = poses[np.argsort(-scores, kind="stable")]
    poses = _deduplicate_poses(poses, sample.xyz[:16], search_index.step_mm)[: reference_count // 2]
    for cutoff_steps in (2.5, 2, 1.5, 1, 0.7, 0.5):
        cutoff_mm = max(cutoff_steps * search_index.step_mm, 1.5 * search_index.cell_mm)
        poses = _run_icp_step(search_index, poses, sample[:160], cutoff_mm)
    scores = _score_poses(search_index, poses, sample[:320], search_index.cell_mm)
    order = np.argsort(-scores, kind="stable")
    poses = poses[order[scores[order] >= 0.8 * scores.max()]]
    return _deduplicate_poses(poses, sample.xyz[:16], search_index.step_mm)


def estimate_inlier_score(search_index: SearchIndex, poses: Floats, sample: OrientedPoints) -> float:
    """Return the highest approximate inlier score of `sample` under any of `poses`."""
    return float(_score_poses(search_index, poses, sample, search_index.cell_mm).max())


def _build_local_frames(normals: Floats) -> Floats:
    tangent = unit_vectors(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
    return np.stack([tangent, np.cross(normals, tangent), normals], axis=1)


def _compute_pair_features(
    origins: Floats, frames: Floats, paired_points: OrientedPoints, step_mm: float
) -> tuple[Ints, Floats]:
    """Return the feature key and angle of each (origin, point) pair. The key is -1 if out of range."""
    axes = frames.astype(np.float32).transpose(1, 0, 2)
    centre = origins.mean(axis=0)
    local_origins = np.einsum("kij,kj->ik", frames, origins - centre)[..., None].astype(np.float32)
    x, y, height = axes @ (paired_points.xyz - centre).T.astype(np.float32) - local_origins
    nx, ny, nz = axes @ paired_points.normal.T.astype(np.float32)
    radius = np.maximum(np.hypot(x, y), 1e-6)
    # Scan normals have no sign. Each component is quantized to -1, 0 or 1, and n and -n have the same key.
    normal_code = sum(
        weight * ((component > 0.45).astype(np.int32) - (component < -0.45))
        for weight, component in ((9, nz), (3, (nx * x + ny * y) / radius), (1, (ny * x - nx * y) / radius))
    )
    radius_bin = (radius / step_mm).astype(np.int32)
    height_bin = np.rint(height / step_mm).astype(np.int32) + DISTANCE_BIN_COUNT // 2
    keys = (radius_bin * DISTANCE_BIN_COUNT + height_bin) * 27 + np.abs(normal_code)
    is_in_range = (
        (radius_bin >= 1)
        & (radius_bin < DISTANCE_BIN_COUNT)
        & (height_bin >= 0)
        & (height_bin < DISTANCE_BIN_COUNT)
    )
    return np.where(is_in_range, keys, -1), np.arctan2(y, x) * np.float32(ANGLE_BIN_COUNT / (2 * np.pi))


def _build_search_index(design: Design) -> SearchIndex:
    surface, grid = design.surface, design.grid
    rng = np.random.default_rng(0)
    areas = surface.triangle_areas()
    triangle = np.searchsorted(np.cumsum(areas), (np.arange(40_000) + 0.5) * areas.sum() / 40_000)
    triangle = rng.permutation(triangle)
    weights = rng.dirichlet(np.ones(3), len(triangle))[..., None]
    surface_points = OrientedPoints(
        (surface.vertices[surface.triangles[triangle]] * weights).sum(axis=1),
        unit_vectors((surface.corner_normal[triangle] * weights).sum(axis=1)),
    )
    step_mm = compute_part_size_mm(grid) / 45
    voxel_points = surface_points[downsample_by_voxel(surface_points.xyz, step_mm * 0.7)[0]]
    anchors = sort_by_normal_rarity(voxel_points)[:MAX_ANCHORS]
    frames = _build_local_frames(anchors.normal)
    keys, angles = (array.ravel() for array in _compute_pair_features(anchors.xyz, frames, anchors, step_mm))
    pairs = rng.permutation(np.flatnonzero(keys >= 0))
    pairs = pairs[np.argsort(keys[pairs], kind="stable")]
    bucket_sizes = np.bincount(keys[pairs], minlength=FEATURE_KEY_COUNT)
    rank_in_bucket = np.arange(len(pairs)) - (np.cumsum(bucket_sizes) - bucket_sizes)[keys[pairs]]
    pairs = pairs[rank_in_bucket < MAX_BUCKET_SIZE]

    volume_origin = surface_points.xyz.min(axis=0) - step_mm
    extent = surface_points.xyz.max(axis=0) + step_mm - volume_origin
    cell_mm = float(np.cbrt(extent.prod() / LOOKUP_CELL_COUNT))
    cell_point_indices = np.full((extent / cell_mm).astype(int) + 1, -1, np.int32)
    point_cells = ((surface_points.xyz - volume_origin) / cell_mm).astype(int)
    cell_point_indices[tuple(point_cells.T)] = np.arange(len(surface_points))
    nearest_cells = distance_transform_edt(
        cell_point_indices < 0, return_distances=False, return_indices=True
    )
    nearest_point_indices = cell_point_indices[tuple(nearest_cells)]
    return SearchIndex(
        step_mm,
        anchors.xyz,
        frames,
        np.concatenate([[0], np.cumsum(np.minimum(bucket_sizes, MAX_BUCKET_SIZE))]),
        (pairs // len(anchors)).astype(np.int32),
        angles[pairs],
        volume_origin,
        cell_mm,
        nearest_point_indices,
        np.hstack([surface_points.xyz, surface_points.normal]),
    )


def _vote_for_poses(
    search_index: SearchIndex, reference_points: OrientedPoints, paired_points: OrientedPoints
) -> Floats:
    """Return the two poses with the most votes for each reference point and each sign of its normal."""
    origins = np.vstack([reference_points.xyz, reference_points.xyz])
    frames = _build_local_frames(np.vstack([reference_points.normal, -reference_points.normal]))
    keys, angles = _compute_pair_features(origins, frames, paired_points, search_index.step_mm)
    reference_indices = np.nonzero(keys >= 0)[0]
    keys, angles = keys[keys >= 0], angles[keys >= 0]
    bucket_starts = search_index.bucket_start[keys]
    bucket_sizes = search_index.bucket_start[keys + 1] - bucket_starts
    pair_indices = np.arange(bucket_sizes.sum()) + np.repeat(
        bucket_starts - (np.cumsum(bucket_sizes) - bucket_sizes), bucket_sizes
    )
    angle_bins = (
        search_index.pair_angle[pair_indices]
        - np.repeat(angles, bucket_sizes)
        + np.float32(ANGLE_BIN_COUNT + 0.5)
    ).astype(np.int32)
    anchor_count = len(search_index.anchors)
    accumulator_offsets = (
        np.repeat(reference_indices.astype(np.int32) * anchor_count, bucket_sizes)
        + search_index.pair_anchor[pair_indices]
    ) * ANGLE_BIN_COUNT
    votes = np.bincount(
        accumulator_offsets + angle_bins % ANGLE_BIN_COUNT,
        minlength=len(origins) * anchor_count * ANGLE_BIN_COUNT,
    )
    votes = votes.reshape(len(origins), -1)
    best_bins = votes.argmax(axis=1)
    # Clear all angle bins of the best anchor, so that the second pose uses a different anchor.
    votes_by_anchor = votes.reshape(len(origins), anchor_count, ANGLE_BIN_COUNT)
    votes_by_anchor[np.arange(len(origins)), best_bins // ANGLE_BIN_COUNT] = 0
    anchor_indices, angle_bins = np.divmod(np.concatenate([best_bins, votes.argmax(axis=1)]), ANGLE_BIN_COUNT)
    rotation_vectors = np.outer(angle_bins * (2 * np.pi / ANGLE_BIN_COUNT), [0, 0, 1])
    rotations = Rotation.from_rotvec(rotation_vectors).as_matrix()
    poses = np.tile(np.eye(4), (len(anchor_indices), 1, 1))
    poses[:, :3, :3] = (
        search_index.frames[anchor_indices].transpose(0, 2, 1) @ rotations @ np.tile(frames, (2, 1, 1))
    )
    poses[:, :3, 3] = search_index.anchors[anchor_indices] - np.einsum(
        "kij,kj->ki", poses[:, :3, :3], np.tile(origins, (2, 1))
    )
    return poses


def _apply_poses(poses: Floats, points: Floats) -> Floats:
    return points @ poses[:, :3, :3].transpose(0, 2, 1) + poses[:, None, :3, 3]


def _match_points(
    search_index: SearchIndex, poses: Floats, sample: OrientedPoints, cutoff_mm: float
) -> tuple[Floats, ...]:
    """Return, for each pose, the transformed points and their matched normals, heights and weights."""
    points = _apply_poses(poses, sample.xyz)
    cell = np.clip(
        (points - search_index.volume_origin) / search_index.cell_mm,
        0,
        np.array(search_index.nearest_point_indices.shape) - 1,
    ).astype(int)
    matched_points = search_index.surface_points[
        search_index.nearest_point_indices[cell[..., 0], cell[..., 1], cell[..., 2]]
    ]
    offset, normal = points - matched_points[..., :3], matched_points[..., 3:]
    height = np.einsum("kni,kni->kn", offset, normal)
    normal_cosine = np.einsum("kni,kni->kn", sample.normal @ poses[:, :3, :3].transpose(0, 2, 1), normal)
    is_near = np.einsum("kni,kni->kn", offset, offset) < (cutoff_mm + search_index.cell_mm) ** 2
    weight = np.maximum(1 - (height / cutoff_mm) ** 2, 0) ** 2 * is_near * normal_cosine**4
    return points, normal, height, weight


def _score_poses(
    search_index: SearchIndex, poses: Floats, sample: OrientedPoints, cutoff_mm: float
) -> Floats:
    return _match_points(search_index, poses, sample, cutoff_mm)[3].mean(axis=1)


def _run_icp_step(
    search_index: SearchIndex, poses: Floats, sample: OrientedPoints, cutoff_mm: float
) -> Floats:
    """Apply one point-to-plane ICP step to all `poses` at once."""
    points, normal, height, weight = _match_points(search_index, poses, sample, cutoff_mm)
    centre, rotation_scale_mm = search_index.anchors.mean(axis=0), 10 * search_index.step_mm
    jacobian = np.concatenate([np.cross((points - centre) / rotation_scale_mm, normal), normal], axis=2)
    weighted_transpose = jacobian.transpose(0, 2, 1) * weight[:, None]
    step = np.linalg.solve(
        weighted_transpose @ jacobian + 0.05 * np.eye(6), -weighted_transpose @ height[..., None]
    )[..., 0]
    return build_incremental_pose(step[:, :3] / rotation_scale_mm, step[:, 3:], centre) @ poses


def build_incremental_pose(rotation_vector: Floats, translation: Floats, centre: Floats) -> Floats:
    """Return rigid poses (..., 4, 4) that rotate by `rotation_vector` about `centre`, then translate."""
    pose = np.tile(np.eye(4), (*rotation_vector.shape[:-1], 1, 1))
    pose[..., :3, :3] = Rotation.from_rotvec(rotation_vector).as_matrix()
    pose[..., :3, 3] = centre + translation - pose[..., :3, :3] @ centre
    return pose


def _deduplicate_poses(poses: Floats, probes: Floats, min_distance_mm: float) -> Floats:
    """Drop each pose that maps `probes` within an RMS of `min_distance_mm` of an earlier pose."""
    transformed_probes = _apply_poses(poses, probes).reshape(len(poses), -1)
    transformed_probes -= transformed_probes.mean(axis=0)
    squared_norms = (transformed_probes**2).sum(axis=1)
    is_duplicate = (
        squared_norms[:, None] + squared_norms - 2 * transformed_probes @ transformed_probes.T
        < len(probes) * min_distance_mm**2
    )
    return poses[~np.tril(is_duplicate, -1).any(axis=1)]
