"""Computes the temperature anomaly that a layout gives a run's sheet, and its effect on the margins."""

import numpy as np
from scipy import sparse

from formrisk.core.arrays import Floats, Ints
from formrisk.core.forming_response import MECHANISMS, THINNING
from formrisk.core.zone_heating import ZoneHeating

_LATTICE_SIZE = 24  # points along each axis of the sheet
# The standard deviation of the area from which a hot spot draws material, over the sheet's mean side.
_SURROUNDING_STD_FRACTION = 0.25
_MIN_VIEW_FACTOR = 0.05


class AnomalyLattice:
    """The anomalies of the runs that share one sheet, under each of K layouts, on a lattice over it."""

    def __init__(self, sheet_bounds_mm: Floats, footprints_mm: Floats, distances_mm: Floats) -> None:
        """`footprints_mm` is (K, Z, 4), and `distances_mm` (K,) is from the heaters to the sheet."""
        self._bounds_mm = sheet_bounds_mm
        positions_mm = np.linspace(sheet_bounds_mm[0], sheet_bounds_mm[1], _LATTICE_SIZE, dtype=np.float32).T
        x_weights, y_weights = (
            _compute_band_view_factors(
                positions_mm[axis], footprints_mm[..., 2 * axis : 2 * axis + 2], distances_mm
            )
            for axis in (0, 1)
        )
        self._x_weights, self._y_weights = x_weights.mT, y_weights
        # Reflectors return the flux that misses the zones. Far outside the bank, the anomaly decays to 0.
        self._total = np.maximum(self._x_weights @ y_weights, _MIN_VIEW_FACTOR)
        std_mm = _SURROUNDING_STD_FRACTION * np.sqrt(np.ptp(sheet_bounds_mm, axis=0).prod())
        kernels = np.exp(-(((positions_mm[:, :, None] - positions_mm[:, None]) / std_mm) ** 2) / 2)
        self._smoothing = (kernels / kernels.sum(axis=2, keepdims=True)).astype(np.float32)

    def compute_margin_shifts(self, heating: ZoneHeating, nodes: Ints) -> Floats:
        """Return the change (mechanisms, n, K) in the margins of `nodes`."""
        zone_anomalies = heating.zone_anomalies.astype(np.float32)
        anomalies = (self._x_weights * zone_anomalies) @ self._y_weights / self._total
        excesses = anomalies - self._smoothing[0] @ anomalies @ self._smoothing[1].T
        interpolation = self._build_interpolation(heating.source_xy[nodes])
        anomalies, excesses = (
            interpolation @ field.reshape(len(field), -1).T for field in (anomalies, excesses)
        )
        shifts = np.array([excesses if index == THINNING else anomalies for index in range(len(MECHANISMS))])
        return np.asarray(shifts * heating.sensitivities[:, nodes, None])

    def _build_interpolation(self, xy: Floats) -> sparse.csr_array:
        low, high = self._bounds_mm
        position = np.clip((xy - low) / (high - low), 0, 1) * (_LATTICE_SIZE - 1)
        cell = np.minimum(position.astype(int), _LATTICE_SIZE - 2)
        corners = cell[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]
        weights = (1 - np.abs(position[:, None] - corners)).prod(axis=2).astype(np.float32)
        return sparse.csr_array(
            (weights.ravel(), (corners @ [_LATTICE_SIZE, 1]).ravel(), 4 * np.arange(len(xy) + 1)),
            shape=(len(xy), _LATTICE_SIZE**2),
        )


def _compute_band_view_factors(positions_mm: Floats, ranges_mm: Floats, distances_mm: Floats) -> Floats:
    """Return the view factors (K, Z, n) to infinite bands. A rectangle's is about the product of two."""
    offsets_mm = ranges_mm.astype(np.float32)[..., None] - positions_mm
    sines = offsets_mm / np.sqrt(offsets_mm**2 + distances_mm.astype(np.float32)[:, None, None, None] ** 2)
    return np.asarray((sines[:, :, 1] - sines[:, :, 0]) / 2)
