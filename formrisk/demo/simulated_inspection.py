"""Simulates the inspection of a formed part: a scan and a list of defects, in the scanner's frame."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from formrisk.core.arrays import Floats
from formrisk.demo.forming import FormedPart, Mould

MARK_RADIUS_MM = 18
_MIN_DEFECT_POINT_COUNT = 4
_NOISE_STD_MM = 0.08
_OUTLIER_COUNT = 100
_HOLE_COUNT, _HOLE_RADIUS_MM = 4, 14
_WARP_MM_PER_C = 0.015


@dataclass(frozen=True)
class SimulatedDefectMark:
    type: str
    xyz: Floats  # (3,)


@dataclass(frozen=True)
class SimulatedInspection:
    """The scan points and defect marks of one part, in the scanner's frame."""

    points: Floats
    marks: tuple[SimulatedDefectMark, ...]
    scan_to_cad: Floats  # (4, 4) ground truth for tests; not written to the plant's files


def inspect_part(
    mould: Mould, part: FormedPart, xyz: Floats, normal: Floats, rng: np.random.Generator
) -> SimulatedInspection:
    """Simulate a scan of `part` at the CAD surface points `xyz`, and mark its defects."""
    nearest = KDTree(mould.xyz).query(xyz, k=4)[1]
    warp_mm = _WARP_MM_PER_C * (part.temperature_c - part.temperature_c.mean())
    offset_mm = part.gap_mm[nearest].mean(axis=1) + rng.normal(0, _NOISE_STD_MM, len(xyz))
    points = xyz + normal * offset_mm[:, None] + np.outer(warp_mm[nearest].mean(axis=1), (0, 0, 1))
    points = points[KDTree(rng.choice(xyz, _HOLE_COUNT)).query(xyz)[0] > _HOLE_RADIUS_MM]
    outliers = rng.uniform(xyz.min(axis=0) - 30, xyz.max(axis=0) + 30, (_OUTLIER_COUNT, 3))

    rotation, translation = Rotation.from_quat(rng.normal(size=4)).as_matrix(), rng.uniform(-400, 400, 3)
    marks = tuple(
        SimulatedDefectMark(defect_type, (centre - translation) @ rotation)
        for defect_type, is_defective in part.defects.items()
        for centre in compute_mark_centres(mould.xyz[is_defective])
    )
    scan_to_cad = np.block([[rotation, translation[:, None]], [np.zeros(3), 1]])
    return SimulatedInspection(
        (rng.permutation(np.vstack([points, outliers])) - translation) @ rotation, marks, scan_to_cad
    )


def compute_mark_centres(xyz: Floats) -> list[Floats]:
    """Return mark centres that cover the defective points `xyz`, by greedy set cover.

    Clusters of fewer than `_MIN_DEFECT_POINT_COUNT` points are not marked.
    """
    is_within_radius = np.linalg.norm(xyz[:, None] - xyz, axis=2) < MARK_RADIUS_MM
    centres = []
    while (counts := is_within_radius.sum(axis=1)).max(initial=0) >= _MIN_DEFECT_POINT_COUNT:
        centres.append(xyz[counts.argmax()])
        is_within_radius = is_within_radius & ~is_within_radius[counts.argmax()]
    return centres
