"""Measures how well an aligned scan matches its design."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh

from formrisk.core.arrays import Bools, Floats
from formrisk.core.surface import Design
from formrisk.geometry.skins import compute_part_size_mm
from formrisk.geometry.topology import dots
from formrisk.registration.icp import (
    PoseFit,
    compute_rigid_jacobian,
    project_onto_skin,
    solve_robust_step,
)
from formrisk.registration.point_cloud import OrientedPoints

KNOTS_PER_AXIS = 7  # radial basis functions of the smooth warp

DisplacementModes = Callable[[Floats], Floats]  # maps points (n, 3) to M displacement fields (n, M, 3)


def compute_agreement(normals: Floats, inlier_mask: Bools) -> float:
    """Return the inlier fraction, weighted by `normals`, along the direction in which it is lowest.

    Different designs can match on their floors and flanges. Their walls differ, and an unweighted fraction
    would hide that.
    """
    prior = 0.01 * len(inlier_mask) * np.eye(3)  # directions with few normals get the overall fraction
    inlier_scatter = normals[inlier_mask].T @ normals[inlier_mask] + inlier_mask.mean() * prior
    return float(eigh(inlier_scatter, normals.T @ normals + prior, eigvals_only=True)[0])


def compute_warped_agreement(design: Design, fit: PoseFit, part_sample: OrientedPoints) -> float:
    """Return the agreement of `part_sample` (CAD frame) after removing a smooth lift, bend or bulge.

    These deformations cannot move a wall without the adjacent floor and flange, so they do not hide a design
    revision.
    """
    grid = design.grid
    # The last axis is normal to the sheet.
    axes = np.linalg.eigh((grid.normal * grid.area[:, None]).T @ grid.normal)[1].T
    axes[:2] = np.linalg.eigh(np.cov(axes[:2] @ grid.xyz.T))[1].T @ axes[:2]
    local_xyz = part_sample.xyz @ axes.T
    knot_spacing_mm = np.maximum(np.ptp(local_xyz[:, :2], axis=0), fit.tolerance_mm) / (KNOTS_PER_AXIS - 1)
    knots = np.stack(np.meshgrid(range(KNOTS_PER_AXIS), range(KNOTS_PER_AXIS)), axis=-1).reshape(-1, 2)
    offset = (local_xyz - local_xyz.min(axis=0))[:, None, :2] / knot_spacing_mm - knots
    basis = np.exp(-dots(offset, offset) / 2)[..., None]
    basis_slope = (basis * offset / knot_spacing_mm) @ axes[:2]
    normal_modes = basis * project_onto_skin(fit.skin, part_sample.xyz).normal[:, None]

    def build_bending_modes(neutral_height: float) -> DisplacementModes:
        """Return plate bending modes: a point moves in-plane by slope x height above `neutral_height`."""
        return lambda xyz: basis * axes[2] + (xyz @ axes[2] - neutral_height)[:, None, None] * basis_slope

    warp_models: list[DisplacementModes] = [lambda _: basis * axes[2], lambda _: normal_modes]
    low, high = np.quantile(grid.xyz @ axes[2], [0.02, 0.98])
    warp_models += [build_bending_modes(height) for height in (low, (low + high) / 2, high)]
    best_agreement = 0.0
    for compute_modes in warp_models:
        deformed_xyz = _fit_deformation(fit, part_sample, compute_modes, compute_part_size_mm(grid))[0]
        inlier_mask = project_onto_skin(fit.skin, deformed_xyz).distance_mm <= fit.tolerance_mm
        best_agreement = max(best_agreement, compute_agreement(part_sample.normal, inlier_mask))
        if best_agreement > 0.9:
            break
    return best_agreement


def estimate_scale(design: Design, fit: PoseFit, sample: OrientedPoints) -> float | None:
    """Return the scale factor near 1 that fits the scan to the design, or None if there is none.

    The factor is only used to diagnose a failed registration and is never applied.
    """
    part_size_mm, part_sample = compute_part_size_mm(design.grid), sample[::2].apply_transform(fit.pose)
    scaling_mode = (part_sample.xyz - part_sample.xyz.mean(axis=0))[:, None] / part_size_mm
    deformed_xyz, coefficients = _fit_deformation(fit, part_sample, lambda _: scaling_mode, part_size_mm)
    distance = project_onto_skin(fit.skin, deformed_xyz).distance_mm
    is_near = distance < 0.03 * part_size_mm
    is_match = (
        is_near.mean() > 0.3
        and compute_agreement(part_sample.normal[is_near], distance[is_near] <= fit.tolerance_mm) > 0.9
    )
    return 1 + float(coefficients[0]) / part_size_mm if is_match else None


def _fit_deformation(
    fit: PoseFit, part_sample: OrientedPoints, compute_modes: DisplacementModes, part_size_mm: float
) -> tuple[Floats, Floats]:
    """Fit a small rigid motion and the modes to the skin. Return the moved points and mode coefficients."""
    xyz, coefficients = part_sample.xyz, np.zeros(compute_modes(part_sample.xyz).shape[1])
    centred_xyz = (xyz - xyz.mean(axis=0)) / part_size_mm
    for cutoff_mm in np.geomspace(max(0.08 * part_size_mm, fit.tolerance_mm), 1.5 * fit.tolerance_mm, 10):
        projection, displacements = project_onto_skin(fit.skin, xyz), compute_modes(xyz)
        jacobian = np.hstack(
            [
                compute_rigid_jacobian(centred_xyz, projection.normal),
                dots(displacements, projection.normal[:, None]),
            ]
        )
        step = solve_robust_step(
            jacobian, projection, cutoff_mm, weights=dots(part_sample.normal, projection.normal) ** 4
        )
        xyz = xyz + np.cross(step[:3], centred_xyz) + step[3:6] + step[6:] @ displacements
        coefficients += step[6:]
    return xyz, coefficients


def compute_stiffness(xyz: Floats, normals: Floats) -> float:
    """Return how well the points constrain their least constrained rigid motion.

    The value is the RMS change in height per millimetre of motion: 0 for a plane, cylinder or sphere.
    """
    centred_xyz = xyz - xyz.mean(axis=0)
    jacobian = compute_rigid_jacobian(centred_xyz, normals)
    sum_of_squares = dots(centred_xyz, centred_xyz).sum() * (1 + 1e-9) + 1e-9
    motion_metric = np.eye(6) * len(centred_xyz)
    motion_metric[:3, :3] = sum_of_squares * np.eye(3) - centred_xyz.T @ centred_xyz
    return float(np.sqrt(max(eigh(jacobian.T @ jacobian, motion_metric, eigvals_only=True)[0], 0)))
