"""The radii of the triangles that a sheet forms."""

import numpy as np

from formrisk.core.arrays import Bools, Floats
from formrisk.core.surface import Locations, Surface
from formrisk.geometry.formed_sheet import find_opposite_skin

MAX_RADIUS_MM = 1000.0  # the value of a flat face
_MIN_SHARP_RADIANS = np.radians(30)  # a smaller angle between two faces is not reported as a sharp edge


def get_triangle_centers(surface: Surface) -> Locations:
    triangle_count = len(surface.triangles)
    return Locations(np.arange(triangle_count), np.full((triangle_count, 3), 1 / 3))


def find_skin_triangles(surface: Surface) -> Bools:
    """Return the mask (T,) that excludes the cut edges of a thin solid."""
    is_closed, area_mm2 = surface.face_closed[surface.cad_face], surface.triangle_areas()
    if not is_closed.any():
        return ~is_closed
    is_skin = find_opposite_skin(surface, get_triangle_centers(surface)).is_found
    skin_area_mm2, face_area_mm2 = (np.bincount(surface.cad_face, area_mm2 * mask) for mask in (is_skin, 1))
    return ~is_closed | (skin_area_mm2 > face_area_mm2 / 2)[surface.cad_face]


def compute_radii_mm(surface: Surface, is_formed: Bools, sign: int = 0) -> Floats:
    """Return the smallest radius (T,) of each triangle; 0 at a sharp edge between triangles of `is_formed`.

    With a `sign` of 1, only convex curvature counts. With -1, only concave curvature counts.
    """

    def apply_sign(values: Floats) -> Floats:
        return sign * values if sign else np.abs(values)

    curvature = np.median(apply_sign(surface.corner_curvature).max(axis=2), axis=1)
    radius_mm = 1 / np.maximum(curvature, 1 / MAX_RADIUS_MM)
    is_sharp = np.zeros(len(surface.vertices), bool)
    is_sharp[surface.junction_edges[apply_sign(surface.junction_dihedral) > _MIN_SHARP_RADIANS]] = True
    is_sharp[surface.triangles[~is_formed]] = False
    return np.where(is_sharp[surface.triangles].any(axis=1), 0, radius_mm)
