"""Prepares a scan for fitting: voxel downsampling, and normal estimation for a small sample."""

from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from formrisk.core.arrays import Floats, Ints, transform_points, unit_vectors
from formrisk.core.records import record

MAX_SAMPLE_SIZE = 2000
NEIGHBOUR_COUNT = 12
# A point is an outlier if the distance to its neighbours exceeds this multiple of the typical distance.
OUTLIER_DISTANCE_FACTOR = 4


@record
class OrientedPoints:
    """Points with their estimated surface normals."""

    xyz: Floats  # (n, 3)
    normal: Floats  # (n, 3) of either sign

    def __len__(self) -> int:
        return len(self.xyz)

    def __getitem__(self, index: np.ndarray | slice) -> "OrientedPoints":
        return OrientedPoints(self.xyz[index], self.normal[index])

    def apply_transform(self, matrix: Floats) -> "OrientedPoints":
        return replace(
            self, xyz=transform_points(matrix, self.xyz), normal=unit_vectors(self.normal @ matrix[:3, :3].T)
        )


@record
class PointCloud:
    """A scan with at most one point per voxel, so that later steps do not scale with the scan's size."""

    xyz: Floats  # (n, 3)
    point_counts: Ints  # (n,) number of scan points in each point's voxel
    tree: cKDTree
    sample_indices: Ints  # into `xyz`; excludes outliers
    sample: OrientedPoints
    spacing_mm: float  # square root of the typical area per point
    noise_mm: float  # typical standard deviation from a local plane


def downsample_by_voxel(points: Floats, voxel_size: float) -> tuple[Ints, Ints]:
    """Return the index of the first point and the point count of each occupied voxel, in spatial order."""
    key = np.zeros(len(points), np.int64)
    for column in points.T:  # 21 bits per axis; keys can collide for points 2**21 voxels apart
        key = (key << 21) | (np.floor(column / voxel_size).astype(np.int64) & (2**21 - 1))
    order = np.argsort(key)
    starts = np.flatnonzero(np.diff(key[order], prepend=-1))
    return np.minimum.reduceat(order, starts), np.diff(starts, append=len(key))


def prepare_cloud(points: Floats, voxel_size_mm: float) -> PointCloud | None:
    """Downsample `points` and estimate normals by local PCA. Return None if too few voxels are occupied."""
    indices, point_counts = downsample_by_voxel(points, voxel_size_mm)
    if len(indices) < 10 * NEIGHBOUR_COUNT:
        return None
    xyz = points[indices]
    tree = cKDTree(xyz, balanced_tree=False, compact_nodes=False)
    sample_indices = np.random.default_rng(0).choice(len(xyz), min(MAX_SAMPLE_SIZE, len(xyz)), replace=False)
    sample_indices.sort()  # k-d tree queries are several times faster in spatial order
    distance, neighbours = tree.query(xyz[sample_indices], NEIGHBOUR_COUNT)
    median_radius_mm = np.median(distance[:, -1])
    is_dense = distance[:, -1] <= OUTLIER_DISTANCE_FACTOR * median_radius_mm
    sample_indices, patches = sample_indices[is_dense], xyz[neighbours[is_dense]]
    patches -= patches.mean(axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)
    return PointCloud(
        xyz,
        point_counts,
        tree,
        sample_indices,
        OrientedPoints(xyz[sample_indices], eigenvectors[:, :, 0]),
        spacing_mm=float(median_radius_mm * np.sqrt(np.pi / (NEIGHBOUR_COUNT - 1))),
        noise_mm=float(np.sqrt(max(np.median(eigenvalues[:, 0]), 0) / (NEIGHBOUR_COUNT - 3))),
    )


def sort_by_normal_rarity(sample: OrientedPoints) -> OrientedPoints:
    """Reorder `sample` so that any prefix has roughly uniform normal directions (normal-space sampling).

    Floors, flanges and tables have most of the area but constrain the pose least.
    """
    similar_counts = (np.abs(sample.normal @ sample.normal[:: 1 + len(sample) // 128].T) > 0.94).sum(
        axis=1
    ) + 4
    return sample[
        np.argsort(np.random.default_rng(0).exponential(size=len(sample)) * similar_counts, kind="stable")
    ]
