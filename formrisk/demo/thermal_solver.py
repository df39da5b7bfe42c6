"""Simulates the heating of a bent steel blank, by the finite volume method on the flattened blank.

The solver shares no code with the heat residual, so each can test the other.
"""

from dataclasses import dataclass

import numpy as np

from formrisk.core.arrays import Floats

# Six zones, each x_min, x_max, y_min, y_max, above the blank and again below it.
ZONES_MM = np.array([(x, x + 110, y, y + 110) for y in (-110, 0) for x in (-165, -55, 55)], float)
HEATER_Z_MM = (70.0, -70.0)
CLAMP_MM = 30.0  # the length of the blank that is inside the cooled clamp
ROOM_C, CLAMP_C = 20.0, 40.0
_CELL_MM, _STEP_S = 5.0, 0.1
_HEAT_CAPACITY_J_M3K = 7850 * 480
_CONDUCTIVITY_W_MK = 45.0
_EMISSIVITY = 0.6
_CONVECTION_W_M2K = 12.0
_CONTACT_CONDUCTANCE_W_M2K = 300.0


@dataclass(frozen=True)
class Blank:
    """A rectangle bent along its length only, so geodesic distances equal those on the flat blank."""

    length_mm: float
    width_mm: float
    max_slope_rad: float
    wave_count: float

    def compute_points_and_normals(self, along_mm: Floats, across_mm: Floats) -> tuple[Floats, Floats]:
        """Return positions and normals (a, b, 3) at distances `along_mm` and `across_mm` from one corner."""
        arc_length_mm = np.linspace(0, self.length_mm, 2001)
        angle = self.max_slope_rad * np.sin(2 * np.pi * self.wave_count * arc_length_mm / self.length_mm)
        path = np.r_[0, np.cumsum(np.exp(0.5j * (angle[1:] + angle[:-1])) * np.diff(arc_length_mm))]
        profile = np.interp(along_mm, arc_length_mm, path - path.mean())[:, None]
        tilt, y = np.interp(along_mm, arc_length_mm, angle)[:, None], across_mm[None] - self.width_mm / 2
        xyz = np.stack(np.broadcast_arrays(profile.real, y, profile.imag), axis=-1)
        return xyz, np.stack(np.broadcast_arrays(-np.sin(tilt), 0 * y, np.cos(tilt)), axis=-1)


def simulate_heating(
    blank: Blank, thickness_mm: float, zones_c: Floats, ramp_s: float, times: Floats
) -> tuple[Floats, Floats]:
    """Return the cell centres (n, 3) and their temperatures in °C (T, n) at `times`.

    The zones ramp linearly from `ROOM_C` to `zones_c` (2, 6) over `ramp_s`. Time steps use the midpoint
    method.
    """
    along_mm, across_mm = (
        np.arange(_CELL_MM / 2, side_mm, _CELL_MM) for side_mm in (blank.length_mm, blank.width_mm)
    )
    xyz, normal = blank.compute_points_and_normals(along_mm, across_mm)
    view_factors = np.concatenate([_compute_view_factors(xyz, normal, z) for z in HEATER_Z_MM], axis=-1)
    total_view_factor = view_factors.sum(axis=-1)
    contact_conductance = _CONTACT_CONDUCTANCE_W_M2K * (along_mm < CLAMP_MM)[:, None]
    thickness_m = thickness_mm / 1000

    def compute_heating_rate(sheet_c: Floats, time_s: float) -> Floats:
        heater_c = ROOM_C + (zones_c.ravel() - ROOM_C) * min(time_s / ramp_s, 1)
        padded_c = np.pad(sheet_c, 1, mode="edge")
        neighbour_sum_c = padded_c[2:, 1:-1] + padded_c[:-2, 1:-1] + padded_c[1:-1, 2:] + padded_c[1:-1, :-2]
        flux = _CONDUCTIVITY_W_MK * thickness_m * (neighbour_sum_c - 4 * sheet_c) / (_CELL_MM / 1000) ** 2
        flux += (
            _EMISSIVITY
            * 5.670374e-8
            * (view_factors @ (heater_c + 273.15) ** 4 - total_view_factor * (sheet_c + 273.15) ** 4)
        )
        flux += 2 * _CONVECTION_W_M2K * (ROOM_C - sheet_c) + contact_conductance * (CLAMP_C - sheet_c)
        return flux / (_HEAT_CAPACITY_J_M3K * thickness_m)

    sheet_c = np.full(total_view_factor.shape, ROOM_C)
    frames = []
    output_steps = np.rint(times / _STEP_S).astype(int)
    for step in range(output_steps[-1]):
        midpoint_c = sheet_c + _STEP_S / 2 * compute_heating_rate(sheet_c, step * _STEP_S)
        sheet_c = sheet_c + _STEP_S * compute_heating_rate(midpoint_c, (step + 0.5) * _STEP_S)
        if step + 1 in output_steps:
            frames.append(sheet_c.ravel())
    return xyz.reshape(-1, 3), np.array(frames)


def _compute_view_factors(xyz: Floats, normal: Floats, z_mm: float, tiles_per_side: int = 8) -> Floats:
    """Return the view factors (a, b, 6) to each zone, integrated over small tiles."""
    tile_centres, view_factors = (np.arange(tiles_per_side) + 0.5) / tiles_per_side, []
    for x0, x1, y0, y1 in ZONES_MM:
        x, y = np.meshgrid(x0 + (x1 - x0) * tile_centres, y0 + (y1 - y0) * tile_centres)
        rays = np.column_stack([x.ravel(), y.ravel(), np.full(x.size, z_mm)]) - xyz[..., None, :]
        cosines = np.abs(np.einsum("abtd,abd->abt", rays, normal) * rays[..., 2])
        view_factors.append(
            (cosines / (np.pi * (rays**2).sum(axis=-1) ** 2)).mean(axis=-1) * (x1 - x0) * (y1 - y0)
        )
    return np.stack(view_factors, axis=-1)
