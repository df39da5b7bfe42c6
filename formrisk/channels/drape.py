"""Channels that estimate how a sheet drapes over the part, from geometry alone."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from formrisk.channels.membrane_solver import solve_membrane_depths
from formrisk.core.arrays import Bools, Floats
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.inputs import Inputs
from formrisk.core.plugin_contracts import ChannelSet
from formrisk.core.records import record
from formrisk.core.surface import Design, Locations
from formrisk.geometry.depth_raster import rasterize_depths
from formrisk.geometry.formed_sheet import compute_extent_mm, get_formed_sheet
from formrisk.geometry.neighbourhoods import SCALE_FRACTIONS, compute_neighbourhood_mean
from formrisk.geometry.transfer import from_grid

# Radius of curvature of the free sheet, as a fraction of the part's size. Pressure is inversely proportional
# to it. Consecutive named radii are two pressure steps apart.
GAP_RADIUS_FRACTIONS = {"whole": 1.0} | dict(reversed(SCALE_FRACTIONS.items()))
RADIUS_FRACTIONS = (3.0, 1.7, 1.0, 0.55, 0.3, 0.17, 0.1, 0.055, 0.03, 0.017)
MAX_CELL_COUNT = 8000
MAX_CELLS_PER_SIDE = 400  # limits a part whose projection along the draw is almost a line


class Drape(ChannelSet):
    """The gap under a membrane at four pressures, the contact order, and the strain until contact."""

    def channels(self) -> tuple[Channel, ...]:
        units = {f"drape_gap_{name}": "mm" for name in GAP_RADIUS_FRACTIONS} | {
            "drape_order": "",
            "drape_strain": "",
        }
        return tuple(Channel(name, unit, "shape") for name, unit in units.items())

    def evaluate(self, design: Design, inputs: Inputs, at: Locations) -> ChannelValues:
        if (values := _compute_grid_values(design)) is None:
            return ChannelValues.unknown(self.channels(), len(at))
        return ChannelValues.of(self.channels(), from_grid(design, values, at))


@record
class _HeightMap:
    """The part's depth along the draw direction. Holes are filled, because they are trimmed after forming."""

    depth: Floats  # (rows, columns) in cells
    inside: Bools  # (rows, columns)
    cell_mm: float
    node_coordinates: Floats  # (2, N) the row and column of each grid node


@lru_cache(maxsize=2)
def _compute_grid_values(design: Design) -> Floats | None:
    if (height_map := _build_height_map(design)) is None:
        return None
    size = np.sqrt(height_map.inside.sum())
    gaps, contact_order, strain = [], np.zeros(height_map.depth.shape), np.zeros(height_map.depth.shape)
    is_free, previous_area = height_map.inside, np.ones(height_map.depth.shape)
    membrane_depths = solve_membrane_depths(
        height_map.depth, height_map.inside, [2 / (radius * size) for radius in RADIUS_FRACTIONS]
    )
    for radius, membrane_depth in zip(RADIUS_FRACTIONS, membrane_depths, strict=True):
        # Cells in contact do not slip. The area increase is distributed over the free cells within about the
        # width of the free region.
        area = np.sqrt(1 + np.square(np.gradient(membrane_depth)).sum(axis=0))
        sigma = max(min(radius / 4, 1 / 8) * size, 1)
        smoothed_area, smoothed_previous_area = (
            ndimage.gaussian_filter(cell_area * is_free, sigma) + 1e-9 for cell_area in (area, previous_area)
        )
        strain += is_free * np.log(smoothed_area / smoothed_previous_area)
        is_free, previous_area = membrane_depth < height_map.depth - 1e-4, area
        contact_order += is_free / len(RADIUS_FRACTIONS)
        if radius in GAP_RADIUS_FRACTIONS.values():
            gaps.append((height_map.depth - membrane_depth) * height_map.cell_mm)
    rasters = [*gaps, contact_order, strain]
    values = np.column_stack(
        [ndimage.map_coordinates(raster, height_map.node_coordinates, order=1) for raster in rasters]
    )
    # A steep wall is only 1 or 2 cells wide; smoothing along the surface reduces the aliasing.
    return compute_neighbourhood_mean(
        design.grid, values, SCALE_FRACTIONS["fine"] * size * height_map.cell_mm
    )


def _build_height_map(design: Design) -> _HeightMap | None:
    """Return the height map, or None if no ray along the draw direction hits the part."""
    draw, grid, xyz = design.draw_direction, design.grid, get_formed_sheet(design).xyz
    centre = np.average(xyz, axis=0, weights=grid.area)
    plane_axes = np.linalg.svd(draw[None])[2][1:]
    projected = (xyz - centre) @ plane_axes.T
    # The raster is aligned with the part's principal axes, so the result is rotation invariant.
    plane_axes = np.linalg.eigh(projected.T @ (projected * grid.area[:, None]))[1].T @ plane_axes
    outline = (design.surface.vertices - centre) @ plane_axes.T
    spans_mm, box_centre = np.ptp(outline, axis=0), (outline.min(axis=0) + outline.max(axis=0)) / 2
    cell_mm = max(
        np.sqrt(spans_mm.prod() / min(len(grid), MAX_CELL_COUNT)), spans_mm.max() / MAX_CELLS_PER_SIDE
    )
    shape = np.ceil(spans_mm / cell_mm - 1e-6).astype(int) + 2
    raster_origin = box_centre - (shape - 1) / 2 * cell_mm
    start = centre - compute_extent_mm(design.surface) * draw
    distance_mm = rasterize_depths(
        design.surface, start, np.vstack([plane_axes, draw]), raster_origin, cell_mm, tuple(shape)
    ).depth_mm
    if not (hit := np.isfinite(distance_mm)).any():
        return None
    nearest = ndimage.distance_transform_edt(~hit, return_distances=False, return_indices=True)
    depth = (distance_mm - distance_mm.min())[tuple(nearest)] / cell_mm
    node_coordinates = ((xyz - centre) @ plane_axes.T - raster_origin) / cell_mm
    return _HeightMap(depth, ndimage.binary_fill_holes(hit), cell_mm, node_coordinates.T)
