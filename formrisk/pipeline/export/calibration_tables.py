"""Summarizes the posterior of a fit as table rows. `verify` recomputes them from the bundle."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from formrisk.bundle.calibration_files import (
    CONSTANTS_TABLE,
    FIT_COLUMNS,
    LAYOUTS_TABLE,
    MECHANISMS_TABLE,
    SimulationSetup,
)
from formrisk.core.arrays import Arrays, Floats, section
from formrisk.core.forming_response import MECHANISM_LIMITS, MECHANISMS, THINNING
from formrisk.core.output_names import SEED_SUFFIX, get_output_suffix, get_target_name
from formrisk.evaluation.scoring_metadata import Row
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.estimators.hybrid_state import read_learned_weights, read_state_calibrations
from formrisk.pipeline.export.layout_tables import iter_layout_rows

_QUANTILES = (0.5, 0.05, 0.95)
_PRIOR_COORDINATES = np.array([NormalDist().inv_cdf(quantile) for quantile in _QUANTILES])
_LIMIT_UNITS = ("mm", "mm", "°C", "")  # by mechanism
# Both are beyond the sampling error of a posterior that equals its prior.
_MIN_SHIFT_IN_STDS = 0.8
_MAX_NARROWED_WIDTH_RATIO = 0.6


def build_calibration_rows(
    fit: Mapping[str, Any], weight_arrays: Arrays, setups: Sequence[SimulationSetup]
) -> dict[str, list[Row]]:
    """Return the rows of one fit by table name. A fit without a calibrated simulation has none."""
    state = section(weight_arrays, "model/")
    tables: dict[str, list[Row]] = {CONSTANTS_TABLE: [], MECHANISMS_TABLE: [], LAYOUTS_TABLE: []}
    for target, calibration in read_state_calibrations(state).items():
        key_cells = {column: fit[column] for column in FIT_COLUMNS} | {"target": target}
        for setup in setups:
            rows = list(_iter_constant_rows(calibration, setup))
            if target:  # only marks and statuses inform a limit
                rows += _iter_limit_rows(calibration, setup)
            setup_cells = {"dataset": setup.dataset, "material": setup.material}
            tables[CONSTANTS_TABLE] += [key_cells | setup_cells | row for row in rows]
        for posterior in calibration.layouts:
            tables[LAYOUTS_TABLE] += [key_cells | row for row in iter_layout_rows(posterior)]
        tables[MECHANISMS_TABLE] += [
            key_cells | {"output": output, "learned_weight": weight} | _attribute_marks(calibration, output)
            for output, weight in sorted(read_learned_weights(state).items())
            if get_target_name(output) == target and get_output_suffix(output) != SEED_SUFFIX
        ]
    return tables


def _iter_constant_rows(calibration: Calibration, setup: SimulationSetup) -> Iterator[Row]:
    is_trained = setup.setup_id in calibration.setup_ids
    samples = calibration.get_constant_coordinates(setup.setup_id).T
    for prior, unit, role_samples in zip(setup.priors, setup.units, samples, strict=True):
        coordinates = np.quantile(role_samples, _QUANTILES) if is_trained else _PRIOR_COORDINATES
        values = prior.to_value(_PRIOR_COORDINATES), prior.to_value(coordinates)
        effect = "fixed" if prior.is_fixed else _classify_effect(coordinates, *values)
        yield {
            "kind": "constant",
            "name": prior.name,
            "unit": unit,
            "scale": prior.scale,
            "effect": effect,
        } | (_build_interval_cells(*values))


def _iter_limit_rows(calibration: Calibration, setup: SimulationSetup) -> Iterator[Row]:
    assumed_limits, is_limit_set = np.array(setup.limits), np.array(setup.is_limit_set)
    if calibration.reference_limit_mm and not is_limit_set[THINNING]:
        assumed_limits[THINNING] = calibration.reference_limit_mm  # at the training runs' median gauge

    def compute_limits(samples: Floats) -> Floats:
        limits = replace(calibration, samples=samples).shift_limits(assumed_limits, is_limit_set)
        return np.maximum(limits, 0).T  # a negative gap stands for contact before the full pressure

    # Each limit is a monotonic function of one parameter, so quantiles map to quantiles.
    quantile_samples = np.quantile(calibration.samples.astype(float), _QUANTILES, axis=0)
    prior_samples = np.ones_like(quantile_samples) * _PRIOR_COORDINATES[:, None]
    for name, unit, coordinates, *values in zip(
        MECHANISM_LIMITS.values(),
        _LIMIT_UNITS,
        replace(calibration, samples=quantile_samples).parameters.limit.T,
        compute_limits(prior_samples),
        compute_limits(quantile_samples),
        strict=True,
    ):
        effect = _classify_effect(coordinates, *values)
        yield {"kind": "limit", "name": name, "unit": unit, "scale": "linear", "effect": effect} | (
            _build_interval_cells(*values)
        )


def _build_interval_cells(prior: Floats, posterior: Floats) -> Row:
    """Each argument has the values at `_QUANTILES`. The last two can be in either order."""
    values = [float(value) for median, *ends in (prior, posterior) for value in (median, *sorted(ends))]
    return dict(zip(("prior", "prior_low", "prior_high", "median", "low", "high"), values, strict=True))


def _classify_effect(coordinates: Floats, prior: Floats, posterior: Floats) -> str:
    """Return how the data changed a parameter. `coordinates` has its posterior `_QUANTILES` in prior stds."""
    if abs(coordinates[0]) > _MIN_SHIFT_IN_STDS:
        return "raised" if posterior[0] > prior[0] else "lowered"
    is_narrowed = np.ptp(coordinates) < _MAX_NARROWED_WIDTH_RATIO * np.ptp(_PRIOR_COORDINATES)
    return "narrowed" if is_narrowed else "unchanged"


def _attribute_marks(calibration: Calibration, output: str) -> Row:
    """Return the fraction of the marks of `output` by cause. It is empty for a type without its own class."""
    suffix, fractions = get_output_suffix(output), calibration.mechanism_fractions
    if suffix and suffix not in calibration.classes:
        return dict.fromkeys((*MECHANISMS, "unexplained"))
    class_index = calibration.classes.index(suffix) if suffix else -1
    cells = dict(zip(MECHANISMS, fractions[:, class_index].tolist(), strict=True))
    return cells | {"unexplained": float(calibration.unexplained_fractions[class_index])}
