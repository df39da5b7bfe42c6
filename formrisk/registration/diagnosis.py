"""Decides whether a scan matches its design, and identifies the cause if it does not."""

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.messages import Message, Text
from formrisk.core.records import record
from formrisk.core.settings import MM_PER_UNIT
from formrisk.core.surface import Design
from formrisk.geometry.skins import compute_part_size_mm
from formrisk.geometry.topology import lengths
from formrisk.registration.agreement import estimate_scale
from formrisk.registration.alignment import ScanAlignment, align_scan
from formrisk.registration.pose_estimation import (
    compute_pose_distance_mm,
    find_better_fit,
    is_better_fit,
    is_improvable,
    search_fits,
)

MIN_STIFFNESS = 0.02
MIRROR_MATRIX = np.diag([-1.0, 1, 1, 1])


@record
class RegistrationDiagnosis:
    alignment: ScanAlignment | None  # None if too few points remain after downsampling
    cause: str = ""  # empty if the registration is valid
    reason: Text = ""


def diagnose_registration(
    design: Design, points: Floats, tolerance_mm: float | None, initial_pose: Floats | None
) -> RegistrationDiagnosis:
    """Align `points` (n, 3) in mm, from `initial_pose` or by global search, and test each failure cause."""
    alignment = align_scan(design, points, tolerance_mm, initial_pose)
    if not (alignment and alignment.is_match) and (
        diagnosis := _diagnose_unit(design, points, tolerance_mm, alignment)
    ):
        return diagnosis
    if alignment is None:
        return RegistrationDiagnosis(None, "coverage", Message("registration.too_few_points"))
    if not alignment.is_match or is_improvable(alignment.best_fit):
        searched_alignment = (
            alignment
            if initial_pose is None
            else align_scan(design, points, alignment.best_fit.tolerance_mm) or alignment
        )
        is_search_better = is_better_fit(searched_alignment.best_fit, alignment.best_fit)
        best_alignment = searched_alignment if is_search_better else alignment
        if diagnosis := _diagnose_mirroring(design, points, best_alignment):
            return diagnosis
        if initial_pose is not None and searched_alignment.is_match and is_search_better:
            return _diagnose_initial_pose(design, alignment, searched_alignment, initial_pose)
    return (
        _diagnose_scale(design, points, alignment)
        or _diagnose_mismatch(alignment)
        or (_diagnose_ambiguity(alignment) if initial_pose is None else None)
        or RegistrationDiagnosis(alignment)
    )


def _diagnose_unit(
    design: Design, points: Floats, tolerance_mm: float | None, alignment: ScanAlignment | None
) -> RegistrationDiagnosis | None:
    subsample = points[:: max(1, len(points) // 5000)]
    size_ratio = (
        np.sqrt(12)
        * float(np.median(lengths(subsample - np.median(subsample, axis=0))))
        / compute_part_size_mm(design.grid)
    )
    unit_by_factor = {1 / mm_per_unit: "" for mm_per_unit in MM_PER_UNIT.values()} | {
        mm_per_unit: unit for unit, mm_per_unit in MM_PER_UNIT.items()
    }
    for factor, unit in unit_by_factor.items():
        is_plausible = factor != 1 and 0.25 < factor * size_ratio < 3
        scaled_alignment = align_scan(design, points * factor, tolerance_mm) if is_plausible else None
        if scaled_alignment and scaled_alignment.is_match:
            reason = (
                Message("registration.wrong_unit", factor=factor, unit=unit)
                if unit
                else Message("registration.wrong_unit_factor", factor=factor)
            )
            return RegistrationDiagnosis(alignment, "scale", reason)
    if 0.1 < size_ratio < 10:
        return None
    return RegistrationDiagnosis(alignment, "scale", Message("registration.wrong_size", ratio=size_ratio))


def _diagnose_mirroring(
    design: Design, points: Floats, alignment: ScanAlignment
) -> RegistrationDiagnosis | None:
    sample = alignment.cloud.sample
    fit = find_better_fit(design, sample.apply_transform(MIRROR_MATRIX), alignment.best_fit, sample)
    if fit is None:
        return None
    mirrored_alignment = align_scan(design, points * MIRROR_MATRIX.diagonal()[:3], fit.tolerance_mm, fit.pose)
    if not (mirrored_alignment and mirrored_alignment.is_match):
        return None
    return RegistrationDiagnosis(
        alignment,
        "mirrored",
        Message(
            "registration.mirrored",
            mirrored_fraction=mirrored_alignment.best_fit.inlier_fraction,
            fraction=alignment.best_fit.inlier_fraction,
        ),
    )


def _diagnose_initial_pose(
    design: Design, alignment: ScanAlignment, searched_alignment: ScanAlignment, initial_pose: Floats
) -> RegistrationDiagnosis:
    distance_mm = compute_pose_distance_mm(
        searched_alignment.best_fit.pose, initial_pose, alignment.cloud.sample.xyz
    )
    if distance_mm < 0.02 * compute_part_size_mm(design.grid):
        return RegistrationDiagnosis(searched_alignment)  # the same pose, better converged
    return RegistrationDiagnosis(
        alignment,
        "pose",
        Message(
            "registration.wrong_pose",
            fraction=alignment.best_fit.inlier_fraction,
            distance_mm=distance_mm,
            best_fraction=searched_alignment.best_fit.inlier_fraction,
        ),
    )


def _diagnose_scale(design: Design, points: Floats, alignment: ScanAlignment) -> RegistrationDiagnosis | None:
    """Detect a scale error that is not a unit conversion, such as shrinkage or scanner miscalibration."""
    if alignment.is_match and alignment.warped_agreement is None:
        return None
    fit, sample = alignment.best_fit, alignment.cloud.sample
    part_size_mm = compute_part_size_mm(design.grid)
    factor = estimate_scale(design, fit, sample)
    # For a factor far from 1, initialize from the standard deviation of the scan, assuming full coverage.
    initial_factor = part_size_mm / float(np.sqrt(12 * sample.xyz.var(axis=0).sum()))
    if factor is None and 0.1 < abs(np.log(initial_factor)) < np.log(10):
        sample = sample.apply_transform(np.diag([initial_factor, initial_factor, initial_factor, 1]))
        factor = estimate_scale(design, search_fits(design, sample, fit.tolerance_mm)[0], sample)
        factor = factor and factor * initial_factor
    if factor is None or abs(factor - 1) < 2 * fit.tolerance_mm / part_size_mm:
        return None
    scaled_alignment = align_scan(design, points * factor, fit.tolerance_mm)
    if not (scaled_alignment and scaled_alignment.is_match and scaled_alignment.agreement > 0.9):
        return None
    return RegistrationDiagnosis(alignment, "scale", Message("registration.wrong_scale", factor=factor))


def _diagnose_mismatch(alignment: ScanAlignment) -> RegistrationDiagnosis | None:
    if alignment.is_match:
        return None
    if alignment.has_agreement:
        reason = Message("registration.low_coverage", coverage=alignment.coverage)
        return RegistrationDiagnosis(alignment, "coverage", reason)
    return RegistrationDiagnosis(
        alignment,
        "design",
        Message(
            "registration.wrong_design",
            inlier_fraction=alignment.inlier_fraction,
            tolerance_mm=alignment.best_fit.tolerance_mm,
            agreement=alignment.agreement,
        ),
    )


def _diagnose_ambiguity(alignment: ScanAlignment) -> RegistrationDiagnosis | None:
    if alignment.stiffness < MIN_STIFFNESS:
        return RegistrationDiagnosis(alignment, "ambiguous", Message("registration.unconstrained_pose"))
    best_fit = alignment.best_fit
    for alternative in alignment.fits[1:]:
        distance_mm = compute_pose_distance_mm(
            best_fit.pose, alternative.pose, alignment.cloud.sample.xyz[best_fit.inlier_mask]
        )
        # Fits to different regions of one warped part have similar poses and do not count as ambiguity.
        min_distance_mm = best_fit.tolerance_mm * (
            1 if alternative.inlier_mask[best_fit.inlier_mask].mean() > 0.9 else 25
        )
        if distance_mm > min_distance_mm and not is_better_fit(best_fit, alternative):
            reason = Message("registration.ambiguous_pose", distance_mm=distance_mm)
            return RegistrationDiagnosis(alignment, "ambiguous", reason)
    return None
