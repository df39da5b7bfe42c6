"""Surface curvature channels."""

import numpy as np
from pydantic import Field, PositiveFloat

from formrisk.core.arrays import Floats
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Grid, Locations
from formrisk.geometry.transfer import from_grid

# A location with less interpolation weight on valid corners lies on a junction or a singular point.
MIN_VALID_WEIGHT = 0.05


class Curvature(ChannelSet):
    """Principal curvatures (positive on a boss, negative in a hole) and the normal's rate of change.

    Estimates from a triangle mesh use separate channels, so they are never mixed with analytic CAD values.
    """

    max_distance_mm: PositiveFloat | None = Field(
        None, description="Maximum distance to a CAD curvature sample. By default, three grid spacings."
    )
    max_angle_deg: float = Field(
        30, gt=0, le=180, description="Maximum angle between the normals of a CAD sample and the location."
    )

    def channels(self) -> tuple[Channel, ...]:
        return (
            Channel("curvature_max", "1/mm", "curvature", vector="curvature"),
            Channel("curvature_min", "1/mm", "curvature", vector="curvature"),
            Channel("curvature_gaussian", "1/mm2", "curvature"),
            Channel("mesh_curvature_max", "1/mm", "curvature", vector="mesh_curvature"),
            Channel("mesh_curvature_min", "1/mm", "curvature", vector="mesh_curvature"),
            Channel("normal_turning", "rad/mm", "curvature"),
        )

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        principal = self.compute_principal_curvatures(design, at)
        values = np.full((len(at), 6), np.nan)
        if design.surface.curvature_source == "analytic":
            values[:, :2], values[:, 2] = principal, principal.prod(axis=1)
        else:
            values[:, 3:5] = principal
        values[:, 5] = from_grid(design, _compute_normal_turning(design.grid), at)
        return ChannelValues.of(self.channels(), values)

    def compute_principal_curvatures(self, design: Design, at: Locations) -> Floats:
        """Return principal curvatures (n, 2) interpolated from triangle corners; NaN where unknown."""
        surface = design.surface
        corners = surface.vertices[surface.triangles[at.triangle]]
        distance_mm = np.linalg.norm(corners - at.interpolate_corners(corners)[:, None], axis=2)
        normal_cosine = np.einsum("ncd,nd->nc", surface.corner_normal[at.triangle], surface.normals(at))
        weight = at.barycentric * (
            surface.corner_curvature_valid[at.triangle]
            & (distance_mm <= (self.max_distance_mm or 3 * design.grid.spacing_mm))
            & (normal_cosine >= np.cos(np.radians(self.max_angle_deg)))
        )
        total_weight = weight.sum(axis=1, keepdims=True)
        weighted_sum = np.einsum("nc,nck->nk", weight, surface.corner_curvature[at.triangle])
        return weighted_sum / np.where(total_weight >= MIN_VALID_WEIGHT, total_weight, np.nan)


def _compute_normal_turning(grid: Grid) -> Floats:
    """Return the angle between adjacent nodes' normals per mm of edge length; NaN at an isolated node."""
    first, second = grid.normal[grid.edges.T]
    angle = 2 * np.arcsin(np.minimum(np.linalg.norm(first - second, axis=1) / 2, 1))
    total_angle, total_length_mm = (
        np.bincount(grid.edges.ravel(), np.repeat(edge_values, 2), len(grid))
        for edge_values in (angle, grid.edge_length_mm)
    )
    return total_angle / np.where(total_length_mm > 0, total_length_mm, np.nan)
