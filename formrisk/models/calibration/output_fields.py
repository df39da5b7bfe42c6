"""Derives the simulation's prediction of each output of a binary target from the calibrated fields."""

from collections.abc import Collection

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.output_names import SEED_SUFFIX, get_output_suffix
from formrisk.core.surface import Grid
from formrisk.geometry.neighbourhoods import (
    compute_area_per_mark_mm2,
    compute_neighbourhood_mean,
    compute_patch_radius_mm,
)
from formrisk.models.calibration.calibrated_simulation import CalibratedFields, Calibration
from formrisk.models.calibration.observations import MARK_ERROR_FRACTION

# The weight of the discs around the marks in a prediction. It ranks them below the defect itself.
_DISC_WEIGHT = 0.15


def compute_simulated_outputs(
    calibration: Calibration, fields: CalibratedFields, grid: Grid, names: Collection[str]
) -> dict[str, Floats]:
    """Return each of the outputs `names`. A type that was too rare to have its own class gets zeros."""
    by_suffix = dict(zip(calibration.classes, fields.by_class, strict=True))
    by_suffix |= dict.fromkeys(["", SEED_SUFFIX], fields.defect)
    suffixes = [get_output_suffix(name) for name in names]
    defect = np.column_stack([by_suffix.get(suffix, 0 * fields.defect) for suffix in suffixes])
    error_mm = MARK_ERROR_FRACTION * compute_patch_radius_mm(grid)
    radius_mm = max(calibration.mark_radius_mm, error_mm)
    # A disc's RMS radius is its radius over the square root of 2.
    nearby = np.clip(
        compute_neighbourhood_mean(grid, defect, np.hypot(radius_mm / np.sqrt(2), error_mm)), 0, 1
    )
    marks_per_mm2 = calibration.mark_density / compute_area_per_mark_mm2(grid)
    outputs = {}
    for name, suffix, node_defect, node_nearby in zip(names, suffixes, defect.T, nearby.T, strict=True):
        if suffix == SEED_SUFFIX:
            outputs[name] = -np.expm1(-marks_per_mm2 * grid.area * (node_defect + node_nearby) / 2)
        else:
            disc_area_mm2 = np.pi * calibration.mark_radius_mm**2
            in_disc = (
                -np.expm1(-marks_per_mm2 * disc_area_mm2 * node_nearby) if disc_area_mm2 else node_nearby
            )
            outputs[name] = (1 - _DISC_WEIGHT) * node_defect + _DISC_WEIGHT * in_disc
    return outputs
