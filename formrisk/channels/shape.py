"""Non-local shape channels that indicate the sheet's strain and contact order at each location."""

from functools import lru_cache

import numpy as np
from pydantic import Field, PositiveFloat
from scipy.sparse.csgraph import dijkstra

from formrisk.core.arrays import Floats, unit_vectors
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.surface import Design, Grid, Locations
from formrisk.geometry.formed_sheet import FormedSheet, compute_extent_mm, get_formed_sheet
from formrisk.geometry.neighbourhoods import SCALE_FRACTIONS, compute_neighbourhood_mean
from formrisk.geometry.queries import cast_rays
from formrisk.geometry.topology import length_graph
from formrisk.geometry.transfer import from_grid

RIM_DEPTH_FRACTION = 0.05
MIN_PROJECTED_AREA_FRACTION = 0.05  # keeps the strain finite on a wall parallel to the draw
HEMISPHERE_RAY_COUNT = 48
MAX_OBSTACLE_COUNT = 4000


class Shape(ChannelSet):
    """Draw depth, opening view factor, part size, and strain, concavity and corners at three scales.

    All are invariant under a rigid transform of both the part and the draw direction. Both skins of a thin
    solid get the formed sheet's values.
    """

    scales_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = Field(
        None, description="The fine, medium and coarse radii. By default 3%, 10% and 30% of part_size."
    )

    def channels(self) -> tuple[Channel, ...]:
        units = {
            **{"draw_depth": "mm", "floor_height": "mm", "depth_fraction": "", "wall_angle": "rad"},
            **{"part_size": "mm", "rim_distance": "mm", "opening_view": "", "contact_curvature": "1/mm"},
        }
        for scale in SCALE_FRACTIONS:
            units |= {f"draw_strain_{scale}": "", f"concavity_{scale}": "", f"relief_{scale}": "mm"}
            units |= {f"corner_{scale}": "", f"bend_{scale}": ""}
        return tuple(
            Channel(name, unit, "shape", role="design_size" if name == "part_size" else "")
            for name, unit in units.items()
        )

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        surface, draw = design.surface, design.draw_direction
        levels_mm = surface.vertices @ draw
        depth_mm, total_depth_mm = surface.positions(at) @ draw - levels_mm.min(), np.ptp(levels_mm)
        is_flat = total_depth_mm < 1e-6 * compute_extent_mm(surface)
        values = [
            depth_mm,
            total_depth_mm - depth_mm,
            np.zeros(len(at)) if is_flat else depth_mm / total_depth_mm,
            np.arccos(np.minimum(np.abs(surface.normals(at) @ draw), 1)),
            from_grid(design, _compute_grid_values(design, self.scales_mm), at),
        ]
        return ChannelValues.of(self.channels(), np.column_stack(values))


@lru_cache(maxsize=2)
def _compute_grid_values(design: Design, scales_mm: tuple[float, ...] | None) -> Floats:
    """Return the expensive channels at the grid nodes: `part_size` and all that follow it."""
    grid, draw, sheet = design.grid, design.draw_direction, get_formed_sheet(design)
    size_mm = np.sqrt(grid.area[sheet.side > 0].sum())
    columns = [
        np.full(len(grid), size_mm),
        _compute_rim_distance_mm(grid, sheet.xyz @ draw),
        _compute_opening_view(design, sheet),
        _compute_contact_curvature(sheet, grid.spacing_mm),
    ]
    normal_products = np.einsum("ni,nj->nij", sheet.normal, sheet.normal).reshape(-1, 9)
    node_values = np.column_stack([sheet.xyz, np.abs(sheet.normal @ draw), normal_products])
    for radius_mm in scales_mm or [fraction * size_mm for fraction in SCALE_FRACTIONS.values()]:
        means = compute_neighbourhood_mean(grid, node_values, radius_mm)
        to_centre_mm, projected_fraction = means[:, :3] - sheet.xyz, means[:, 3]
        # Normals span one direction on a plane, two along a fillet, and three where fillets meet.
        normal_rms = np.sqrt(np.linalg.eigvalsh(means[:, 4:].reshape(-1, 3, 3)).clip(0))
        columns += [
            -np.log(np.clip(projected_fraction, MIN_PROJECTED_AREA_FRACTION, 1)),
            (to_centre_mm * sheet.normal).sum(axis=1) / radius_mm,
            -to_centre_mm @ draw,
            normal_rms[:, 0],
            normal_rms[:, 1],
        ]
    return np.column_stack(columns)


def _compute_rim_distance_mm(grid: Grid, level_mm: Floats) -> Floats:
    """Return the graph distance from the sheet's first contact level; NaN on a component below it."""
    margin_mm = max(RIM_DEPTH_FRACTION * np.ptp(level_mm), 0.01 * grid.spacing_mm)
    rim = np.flatnonzero(level_mm <= level_mm.min() + margin_mm)
    distance_mm = dijkstra(
        length_graph(len(grid), grid.edges, grid.edge_length_mm), indices=rim, min_only=True
    )
    return np.where(np.isfinite(distance_mm), distance_mm, np.nan)


def _compute_opening_view(design: Design, sheet: FormedSheet) -> Floats:
    """Return the view factor to the sheet's initial plane: 1 on an open floor, 1/2 on an isolated wall."""
    ray_origins = sheet.xyz + 0.02 * design.grid.spacing_mm * sheet.normal
    visible_weight = np.zeros(len(ray_origins))
    for direction in _sample_hemisphere(-design.draw_direction):
        cosine = sheet.normal @ direction
        if len(facing := np.flatnonzero(cosine > 0)):
            visible_weight[facing] += (
                cosine[facing] * ~cast_rays(design.surface, ray_origins[facing], direction).hit
            )
    return np.minimum(visible_weight / (HEMISPHERE_RAY_COUNT / 2), 1)


def _sample_hemisphere(pole: Floats) -> Floats:
    """Return uniformly distributed directions on the hemisphere around `pole` (Fibonacci lattice)."""
    tangent = unit_vectors(np.cross(pole, np.eye(3)[np.abs(pole).argmin()]))
    height = (np.arange(HEMISPHERE_RAY_COUNT) + 0.5) / HEMISPHERE_RAY_COUNT
    azimuth, radius = np.arange(HEMISPHERE_RAY_COUNT) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - height**2)
    local_directions = np.column_stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height])
    return local_directions @ np.array([tangent, np.cross(pole, tangent), pole])


def _compute_contact_curvature(sheet: FormedSheet, spacing_mm: float) -> Floats:
    """Return the inverse radius of the largest empty sphere tangent at each node; 0 if it is unbounded.

    A sheet under pressure is locally spherical, so it contacts nodes with high values last, or not at all.
    """
    xyz = sheet.xyz - sheet.xyz.mean(axis=0)
    front = xyz[sheet.side > 0]
    # The golden-ratio sequence subsamples any node ordering uniformly.
    obstacles = front[np.argsort(np.arange(len(front)) * 0.6180339887 % 1)[:MAX_OBSTACLE_COUNT]]
    terms = np.vstack([obstacles.T, (obstacles**2).sum(axis=1), np.ones(len(obstacles))], dtype=np.float32)
    ones, height_mm = np.ones((len(xyz), 1)), (sheet.normal * xyz).sum(axis=1, keepdims=True)
    # The tangent sphere through an obstacle has curvature 2 * rise / squared_distance.
    rise = np.hstack([sheet.normal, 0 * ones, -height_mm], dtype=np.float32)
    # Adding spacing_mm**2 prevents the facets adjacent to a node from producing a high curvature.
    regularised_mm2 = (xyz**2).sum(axis=1, keepdims=True) + spacing_mm**2
    squared_distance = np.hstack([-2 * xyz, ones, regularised_mm2], dtype=np.float32)
    blocks = (slice(start, start + 64) for start in range(0, len(xyz), 64))
    max_ratios = [((rise[block] @ terms) / (squared_distance[block] @ terms)).max(axis=1) for block in blocks]
    return np.maximum(2 * np.concatenate(max_ratios), 0)
