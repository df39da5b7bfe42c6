"""Inflates a clamped, unevenly heated dome against a tool, by minimising its energy along one meridian.

The solver shares no code with the membrane residual, so each can test the other.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from formrisk.core.arrays import Floats
from formrisk.core.errors import InputError
from formrisk.core.messages import Message

_POISSON_RATIO = 0.4
_THERMAL_EXPANSION_PER_C = 1e-4
_STRAIN_FREE_C = 120.0
_CONTACT_STIFFNESS_MPA_PER_MM = 0.02
_SEGMENT_COUNT = 60


@dataclass(frozen=True)
class Dome:
    """A spherical cap with its rim at z = 0."""

    radius_mm: float  # of the sphere
    opening_rad: float  # the polar angle of the rim

    def compute_points(self, polar: Floats, azimuth: Floats) -> Floats:
        ring_radius, height = np.sin(polar), np.cos(polar) - np.cos(self.opening_rad)
        return self.radius_mm * np.column_stack(
            [ring_radius * np.cos(azimuth), ring_radius * np.sin(azimuth), height]
        )


@dataclass(frozen=True)
class DomeLoad:
    thickness_mm: float
    pressure_kpa: float
    gap_mm: float
    rim_c: float
    pole_c: float
    hot_spot_width_rad: float

    def compute_temperature_c(self, polar: Floats) -> Floats:
        return self.rim_c + (self.pole_c - self.rim_c) * np.exp(-((polar / self.hot_spot_width_rad) ** 2))


def simulate_inflation(dome: Dome, load: DomeLoad, query_polar: Floats) -> tuple[Floats, Floats]:
    """Return the radial and axial displacements in mm at the polar angles `query_polar`."""
    polar = np.linspace(0, dome.opening_rad, _SEGMENT_COUNT + 1)
    outward = np.stack([np.sin(polar), np.cos(polar)])
    rest_positions = dome.radius_mm * outward
    length, ring_radius = np.hypot(*np.diff(rest_positions)), _compute_midpoints(rest_positions[0])
    area = 2 * np.pi * ring_radius * length
    node_area = np.convolve(area, [0.5, 0.5])
    temperature_c = load.compute_temperature_c(_compute_midpoints(polar))
    stiffness = 60 * (4 / 60) ** ((temperature_c - 100) / 60) * load.thickness_mm / (1 - _POISSON_RATIO**2)
    thermal_strain = _THERMAL_EXPANSION_PER_C * (temperature_c - _STRAIN_FREE_C)
    is_free = np.ones(rest_positions.shape, bool)
    is_free[:, -1] = is_free[0, 0] = False

    def expand_displacement(free_dofs: Floats) -> Floats:
        displacement = np.zeros((len(free_dofs), *rest_positions.shape), free_dofs.dtype)
        displacement[:, is_free] = free_dofs
        return displacement

    def compute_energy(free_dofs: Floats) -> Floats:
        displacement = expand_displacement(free_dofs)
        r, z = np.moveaxis(rest_positions + displacement, 1, 0)
        meridional_strain = ((np.diff(r) ** 2 + np.diff(z) ** 2) / length**2 - 1) / 2 - thermal_strain
        hoop_strain = ((_compute_midpoints(r) / ring_radius) ** 2 - 1) / 2 - thermal_strain
        strain_energy = (
            meridional_strain**2 + hoop_strain**2 + 2 * _POISSON_RATIO * meridional_strain * hoop_strain
        ) @ (stiffness * area / 2)
        volume = (
            -np.pi / 3 * ((r[:, 1:] ** 2 + r[:, 1:] * r[:, :-1] + r[:, :-1] ** 2) * np.diff(z)).sum(axis=1)
        )
        penetration = (displacement * outward).sum(axis=1) - load.gap_mm
        contact_energy = (
            (penetration**2 * (penetration.real > 0)) @ node_area * _CONTACT_STIFFNESS_MPA_PER_MM / 2
        )
        return strain_energy + contact_energy - load.pressure_kpa / 1000 * volume

    def compute_energy_and_gradient(free_dofs: Floats) -> tuple[float, Floats]:
        # Complex-step differentiation has no cancellation error.
        complex_energy = compute_energy(free_dofs + 1e-20j * np.eye(len(free_dofs)))
        return complex_energy[0].real, complex_energy.imag * 1e20

    solution = minimize(
        compute_energy_and_gradient, np.zeros(is_free.sum()), jac=True, method="BFGS", tol=1e-4
    )
    if np.abs(solution.jac).max() > 1e-2:
        raise InputError(Message("demo.dome_not_converged"))
    radial_mm, axial_mm = expand_displacement(solution.x[None])[0]
    return np.interp(query_polar, polar, radial_mm), np.interp(query_polar, polar, axial_mm)


def _compute_midpoints(values: Floats) -> Floats:
    return (values[..., 1:] + values[..., :-1]) / 2
