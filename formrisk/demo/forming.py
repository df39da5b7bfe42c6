"""A simplified model of vacuum forming, with invented constants. The sheet stops stretching on mould contact.

The free sheet is modelled as a sphere whose radius decreases as the vacuum increases. It contacts a point
once the sphere fits there. The remaining free sheet must cover the rest of its pocket, so it thins, most of
all where it is softer than the rest of that pocket. A cold sheet is too stiff to reach a small radius, and
bridges the fillets.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from formrisk.core.arrays import Bools, Floats, Ints
from formrisk.demo.oven import FORMING_C, FormingRecipe, compute_sheet_temperature_c

MIN_THICKNESS_MM = 1.25
MAX_GAP_MM = 1.0
_RADII_MM = np.geomspace(400, 14, 24)
_PENETRATION_TOLERANCE_MM = 0.4  # how far the surface may penetrate the sphere without contact
_THINNING_EXPONENT = 0.33  # thickness is proportional to this power of the pocket's free fraction
_SOFTENING_C = 30.0  # the temperature increase that reduces stiffness by a factor of e
_REFERENCE_RADIUS_MM = 10.0  # minimum radius of a 3 mm sheet at its forming temperature and 80 kPa


@dataclass(frozen=True)
class Mould:
    """Uniformly distributed points on a design, and the order in which the sheet contacts them."""

    xyz: Floats  # (n, 3)
    clearance_mm: Floats  # (n,) radius of the largest sphere that can touch each point
    pockets: Ints  # (radii, n) connected component of the free sheet at each point; -1 after contact


@dataclass(frozen=True)
class FormedPart:
    """The state of a formed part at the points of its `Mould`."""

    temperature_c: Floats
    thickness_mm: Floats
    gap_mm: Floats  # distance from the mould

    @property
    def defects(self) -> dict[str, Bools]:
        return {"thinning": self.thickness_mm < MIN_THICKNESS_MM, "bridging": self.gap_mm > MAX_GAP_MM}


def build_mould(xyz: Floats, normal: Floats) -> Mould:
    """Return the `Mould` for the points `xyz`. `normal` must point away from the mould."""
    clearance_mm = _compute_clearance_mm(xyz.astype(np.float32), normal.astype(np.float32))
    neighbours = KDTree(xyz).query(xyz, k=9)[1]
    senders, receivers = np.repeat(neighbours[:, 0], 8), neighbours[:, 1:].ravel()
    pockets = []
    for radius_mm in _RADII_MM:
        is_free = clearance_mm < radius_mm
        is_free_edge = is_free[senders] & is_free[receivers]
        graph = coo_array(
            (np.ones(is_free_edge.sum()), (senders[is_free_edge], receivers[is_free_edge])),
            shape=(len(xyz), len(xyz)),
        )
        pockets.append(np.where(is_free, connected_components(graph, directed=False)[1], -1))
    return Mould(xyz, clearance_mm, np.array(pockets))


def _compute_clearance_mm(xyz: Floats, normal: Floats) -> Floats:
    # The sphere that is tangent at p and passes through q has the curvature 2 n.(q - p) / |q - p|^2.
    squared_norm = (xyz**2).sum(axis=1)
    curvature = []
    for rows in np.array_split(np.arange(len(xyz)), len(xyz) // 64 + 1):
        height = normal[rows] @ xyz.T - (
            (normal[rows] * xyz[rows]).sum(axis=1, keepdims=True) + _PENETRATION_TOLERANCE_MM
        )
        distance_squared = squared_norm[rows, None] + squared_norm - 2 * xyz[rows] @ xyz.T
        curvature.append(2 * (height / np.maximum(distance_squared, 1)).max(axis=1))
    return 1 / np.maximum(np.concatenate(curvature), 1e-6)


def simulate_forming(mould: Mould, recipe: FormingRecipe) -> FormedPart:
    temperature_c = compute_sheet_temperature_c(recipe, mould.xyz[:, :2])
    softness = np.exp((temperature_c - FORMING_C[recipe.grade]) / _SOFTENING_C)
    min_radius_mm = _REFERENCE_RADIUS_MM * (recipe.sheet_mm / 3) * (80 / recipe.vacuum_kpa) / softness
    strain = np.zeros(len(softness))
    for pockets, next_pockets in zip(mould.pockets, mould.pockets[1:], strict=False):
        is_free = pockets >= 0
        pocket_index = pockets[is_free]
        area = np.bincount(pocket_index)[pocket_index]
        remaining_area = np.bincount(pocket_index, next_pockets[is_free] >= 0)[pocket_index]
        relative_softness = (
            softness[is_free] * area / np.bincount(pocket_index, softness[is_free])[pocket_index]
        )
        # The offset of 30 points bounds the strain as the remaining area approaches zero.
        strain[is_free] += (
            _THINNING_EXPONENT * relative_softness * np.log((area + 30) / (remaining_area + 30))
        )
    # In a right-angled corner, the gap between a sphere of radius R and a fillet of radius r is
    # (sqrt(2) - 1)(R - r).
    gap_mm = (np.sqrt(2) - 1) * np.maximum(min_radius_mm - mould.clearance_mm, 0)
    return FormedPart(temperature_c, recipe.sheet_mm * np.exp(-strain), gap_mm)
