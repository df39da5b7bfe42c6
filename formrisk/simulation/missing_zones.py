"""Estimates the settings of blank heater zones, from their own layer and from the opposite layer."""

import numpy as np

from formrisk.core.arrays import Bools, Floats
from formrisk.core.records import record

_MIN_PAIR_COUNT = 5  # of zones that have a value in both layers
# The slope is ignored up to this t statistic, which unrelated layers exceed in about 5% of runs.
_MIN_T_STATISTIC = 2.0
_MIN_COVERAGE = 0.5  # the fraction of a footprint that measured zones of the opposite layer must cover


@record
class LayerSettings:
    """The Z zones of one layer before any is estimated."""

    values: Floats  # (Z,) NaN where blank
    is_imputed: Bools  # (Z,) whether the value was interpolated by zone number when the sheet was read
    footprints_mm: Floats | None  # (Z, 4) x_min, x_max, y_min, y_max

    @property
    def is_measured(self) -> Bools:
        return np.asarray(np.isfinite(self.values) & ~self.is_imputed)


@record
class FilledZones:
    values: Floats  # (Z,) all finite
    uses_opposite_layer: Bools  # (Z,)


def fill_missing_zones(layer: LayerSettings, opposite: LayerSettings | None) -> FilledZones:
    """Estimate each blank or imputed zone of `layer`.

    The estimate within the layer is blended with a regression on `opposite` at the same location. The weight
    of the regression is `1 - (_MIN_T_STATISTIC / t)²`, or zero if that is negative.
    """
    values = np.where(
        np.isfinite(layer.values), layer.values, _interpolate_zones(layer.values, layer.footprints_mm)
    )
    unchanged = FilledZones(values, np.zeros(len(values), bool))
    if opposite is None or layer.is_measured.all():
        return unchanged
    opposite_values = _project_opposite_layer(layer, opposite)
    is_paired = layer.is_measured & np.isfinite(opposite_values)
    slope, weight = _fit_slope(opposite_values[is_paired], values[is_paired])
    if not weight:
        return unchanged
    residuals = np.where(is_paired, values - slope * opposite_values, np.nan)
    estimates = slope * opposite_values + _interpolate_zones(residuals, layer.footprints_mm)
    # A zone that is switched off in one layer only is far outside the range of the regression.
    low, high = values[is_paired].min(), values[is_paired].max()
    estimates = np.clip(estimates, low - (high - low), high + (high - low))
    is_estimated = ~layer.is_measured & np.isfinite(opposite_values)
    return FilledZones(np.where(is_estimated, values + weight * (estimates - values), values), is_estimated)


def _interpolate_zones(values: Floats, footprints_mm: Floats | None) -> Floats:
    """Return the mean of the finite `values` at each zone, weighted by inverse squared distance if known."""
    is_known = np.isfinite(values)
    weights = np.ones((len(values), int(is_known.sum())))
    if footprints_mm is not None:
        centres = footprints_mm.reshape(-1, 2, 2).mean(axis=2)
        weights /= 1 + ((centres[:, None] - centres[is_known]) ** 2).sum(axis=2)
    return np.asarray(weights @ values[is_known] / weights.sum(axis=1))


def _project_opposite_layer(layer: LayerSettings, opposite: LayerSettings) -> Floats:
    """Return the mean measured setting of `opposite` over each zone of `layer`, or NaN.

    Without footprints, layers with equal zone counts are paired by zone number.
    """
    if layer.footprints_mm is None or opposite.footprints_mm is None:
        if len(layer.values) != len(opposite.values):
            return np.full(len(layer.values), np.nan)
        return np.where(opposite.is_measured, opposite.values, np.nan)
    bounds = layer.footprints_mm.reshape(-1, 1, 2, 2)
    opposite_bounds = opposite.footprints_mm[opposite.is_measured].reshape(1, -1, 2, 2)
    extents = np.minimum(bounds, opposite_bounds)[..., 1] - np.maximum(bounds, opposite_bounds)[..., 0]
    overlaps_mm2 = np.maximum(extents, 0).prod(axis=2)
    covered_mm2 = overlaps_mm2.sum(axis=1)
    is_covered = covered_mm2 > _MIN_COVERAGE * np.ptp(bounds[:, 0], axis=2).prod(axis=1)
    sums = overlaps_mm2 @ opposite.values[opposite.is_measured]
    return np.asarray(sums / np.where(is_covered, covered_mm2, np.nan))


def _fit_slope(x: Floats, y: Floats) -> tuple[float, float]:
    """Return the least-squares slope of `y` on `x`, and the weight of that regression, from 0 to 1."""
    if len(x) < _MIN_PAIR_COUNT or np.allclose(x, x[0]) or np.allclose(y, y[0]):
        return 0.0, 0.0
    x, y = x - x.mean(), y - y.mean()
    slope = float(x @ y / (x @ x))
    explained = slope**2 * float(x @ x)
    threshold = _MIN_T_STATISTIC**2 * float(np.square(y - slope * x).sum()) / (len(x) - 2)
    return slope, 1 - threshold / explained if explained > threshold else 0.0
