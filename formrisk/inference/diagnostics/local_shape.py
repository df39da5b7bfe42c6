"""Measures the radius, draft and depth around a point of a design. It needs no tool and no simulation."""

from dataclasses import dataclass

import numpy as np

from formrisk.core.arrays import Floats, Ints
from formrisk.core.surface import Design
from formrisk.geometry.formed_sheet import MIN_DRAFT_SINE, get_formed_sheet
from formrisk.geometry.sheet import get_sheet_area
from formrisk.geometry.surface_radii import (
    MAX_RADIUS_MM,
    compute_radii_mm,
    find_skin_triangles,
    get_triangle_centers,
)
from formrisk.geometry.topology import lengths

_SCALE_FRACTION = 0.015  # of the square root of the sheet's area: the distance that counts as local
_REACH_IN_SCALES = 2
_MAX_CURVED_RADIUS_MM = 0.99 * MAX_RADIUS_MM  # allows for rounding in float32
_MIN_NORMAL_COSINE = -0.5  # a triangle that opposes the point's normal more is on the far side of a rib
_DRAFT_QUANTILE = 0.05  # of the area; the minimum would report every sliver of a mesh


@dataclass(frozen=True)
class LocalShape:
    """The shape of the skin that faces the sheet. A radius is 0 at a sharp edge, and None on a flat face."""

    radius_mm: float | None  # of the nearest tight feature; one of the next two
    concave_radius_mm: float | None  # as the sheet sees it: a corner that the sheet is drawn into
    convex_radius_mm: float | None
    is_concave: bool  # whether `radius_mm` is the concave radius
    draft_deg: float  # of the steepest wall at that feature, from 0 (along the draw direction) to 90
    depth_mm: float  # along the draw direction, from the part's highest point


class ShapeProbe:
    """Measures one design, in any frame. Construction is linear in the triangles, so reuse the object."""

    def __init__(self, design: Design) -> None:
        surface, self.design = design.surface, design
        self.sheet = get_formed_sheet(design)
        corner_sides = self.sheet.side[design.grid.vertex_node[surface.triangles]]
        is_thin_solid = (self.sheet.side < 0).any()
        is_formed = find_skin_triangles(surface) if is_thin_solid else np.ones(len(corner_sides), bool)
        # A cell at the rim covers both skins, so a triangle's own normal decides where it can.
        upward = surface.normals(get_triangle_centers(surface)) @ -design.draw_direction
        has_side = is_thin_solid & (np.abs(upward) > MIN_DRAFT_SINE)
        is_front = np.where(has_side, upward, corner_sides.sum(axis=1)) > 0
        self.front_triangles = front = np.flatnonzero(is_formed & is_front)
        centers = get_triangle_centers(surface)[front]
        self.center_xyz, self.center_normal = surface.positions(centers), surface.normals(centers)
        self._area_mm2 = surface.triangle_areas()[front]
        self._radii_mm = [compute_radii_mm(surface, is_formed, sign)[front] for sign in (-1, 1)]
        self._top_mm = float((surface.vertices[surface.triangles[front]] @ design.draw_direction).min())
        self._scale_mm = _SCALE_FRACTION * float(np.sqrt(get_sheet_area(design.grid).sum()))

    def measure_node(self, node: int) -> LocalShape:
        """Return the shape at a grid node. Both skins of a thin solid give that of the front skin."""
        return self.measure_point(self.sheet.xyz[node], self.sheet.normal[node])

    def measure_point(self, xyz: Floats, normal: Floats) -> LocalShape:
        """Return the shape at the point `xyz` of the front skin, where the outward normal is `normal`."""
        distance_mm = lengths(self.center_xyz - xyz)
        is_facing = self.center_normal @ normal > _MIN_NORMAL_COSINE
        distance_mm = np.where(is_facing | ~is_facing.any(), distance_mm, np.inf)
        distance_mm -= distance_mm.min()
        reach_mm = max(_REACH_IN_SCALES * self._scale_mm, self.design.grid.spacing_mm)
        nearby = np.flatnonzero(distance_mm <= reach_mm)
        (concave_cost, concave_mm), (convex_cost, convex_mm) = (
            self._select_radius(radii_mm, distance_mm, nearby) for radii_mm in self._radii_mm
        )
        is_concave = concave_cost <= convex_cost and concave_mm is not None
        radius_mm = concave_mm if is_concave else convex_mm
        # From the middle of a fillet, the wall starts within one radius.
        is_wall_candidate = distance_mm <= reach_mm + min(radius_mm or 0, 2 * reach_mm)
        draft_sine = _compute_quantile(
            np.abs(self.center_normal[is_wall_candidate] @ self.design.draw_direction),
            self._area_mm2[is_wall_candidate],
            _DRAFT_QUANTILE,
        )
        return LocalShape(
            radius_mm=radius_mm,
            concave_radius_mm=concave_mm,
            convex_radius_mm=convex_mm,
            is_concave=is_concave,
            draft_deg=float(np.degrees(np.arcsin(min(draft_sine, 1)))),
            depth_mm=max(float(xyz @ self.design.draw_direction) - self._top_mm, 0.0),
        )

    def _select_radius(
        self, radii_mm: Floats, distance_mm: Floats, nearby: Ints
    ) -> tuple[float, float | None]:
        """Return the lowest cost and its radius. The cost increases with the radius and with the distance."""
        curved = nearby[radii_mm[nearby] < _MAX_CURVED_RADIUS_MM]
        if not len(curved):
            return np.inf, None
        costs = (radii_mm[curved] + self._scale_mm / 2) * (1 + (distance_mm[curved] / self._scale_mm) ** 2)
        # A median over a small area rejects the outliers of a curvature that was estimated from a mesh.
        curved = curved[np.argsort(costs, kind="stable")]
        selected = curved[: np.searchsorted(np.cumsum(self._area_mm2[curved]), self._scale_mm**2 / 4) + 1]
        return float(costs.min()), _compute_quantile(radii_mm[selected], self._area_mm2[selected], 0.5)


def _compute_quantile(values: Floats, weights: Floats, quantile: float) -> float:
    return float(np.quantile(values, quantile, weights=weights + 1e-12, method="inverted_cdf"))
