"""The UV representation: a regular grid in the parameter space of each CAD face."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from formrisk.core.arrays import Floats
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.core.samples import Raster, SampleKind, Samples, TensorLayout
from formrisk.core.surface import Design, Locations, Surface
from formrisk.geometry.topology import least_by, lengths
from formrisk.representations.face_links import LINK_CHANNELS, face_links
from formrisk.representations.layout import POSITION_AND_NORMAL, WithReferenceLayout
from formrisk.representations.rasters import linear_stencil, stencil_readout

MAX_CELLS = 4_000_000
TRIMMED_CELL_FRACTION = 0.25  # approximate remaining area of a cell whose centre is trimmed away

SAMPLE_CHANNELS = (
    Channel("trim_mask", "", "depth"),
    Channel("uv_spacing", "mm", "shape"),
    Channel("face_size", "mm", "shape"),
)


class UV(WithReferenceLayout):
    """One patch for each CAD face, in face order. A node is interpolated only from the patch of its face.

    A sample lies at its cell's centre. If the centre is trimmed away, the sample lies in the remainder of the
    cell and its `trim_mask` is 0, which preserves narrow flanges and sliver faces.
    """

    kind: ClassVar[SampleKind] = "patches"
    reference_layout: ClassVar[TensorLayout] = TensorLayout(
        (*POSITION_AND_NORMAL, "uv_spacing", "trim_mask"), validity_flags=False
    )

    size: int = Field(16, ge=2, le=512, description="Samples per side on each face.")

    def channels(self) -> tuple[Channel, ...]:
        return SAMPLE_CHANNELS + LINK_CHANNELS

    def sample(self, design: Design) -> Samples:
        surface, grid = design.surface, design.grid
        self._check_surface(surface)
        corners, triangle_area = _compute_corner_coordinates(surface, self.size), surface.triangle_areas()
        shape = (len(surface.face_names), self.size, self.size)

        # Triangle centroids guarantee a sample on every face; grid nodes guarantee one in every cell that the
        # readout uses.
        triangle_centroids = Locations(np.arange(len(corners)), np.full((len(corners), 3), 1 / 3))
        candidates = _concatenate_locations(_locate_cell_centres(corners), triangle_centroids, grid.locations)
        position = candidates.interpolate_corners(corners[candidates.triangle])
        cell = np.clip(position.astype(int), 0, self.size - 1)
        flat_index = np.ravel_multi_index((surface.cad_face[candidates.triangle], *cell.T), shape)
        occupied, label = np.unique(flat_index, return_inverse=True)
        centre_distance = lengths(position - cell - 0.5)
        nearest = least_by(label, centre_distance, len(occupied))
        locations, inside = candidates[nearest], centre_distance[nearest] < 1e-6
        raster = Raster(shape, np.column_stack(np.unravel_index(occupied, shape)))

        face, face_area = raster.cells[:, 0], np.bincount(surface.cad_face, triangle_area)
        cells_covered = np.abs(_compute_twice_area(corners[locations.triangle])) / 2
        cell_area = (
            np.minimum(triangle_area[locations.triangle] / (cells_covered + 1e-12), face_area[face]) + 1e-30
        )
        area_weight = cell_area * np.where(inside, 1, TRIMMED_CELL_FRACTION)
        channel_values = np.column_stack([inside, np.sqrt(cell_area), np.sqrt(face_area[face])])
        return Samples(
            locations,
            surface.positions(locations),
            area_weight / np.bincount(face, area_weight)[face] * face_area[face],
            stencil_readout(grid, linear_stencil(raster, grid.cad_face, position[-len(grid) :])),
            face_links(surface),
            raster,
            ChannelValues.of(SAMPLE_CHANNELS, channel_values),
            facts={"achieved": self.size, "patches": shape[0]},
        )

    def _check_surface(self, surface: Surface) -> None:
        if surface.curvature_source == "discrete":
            raise InputError(Message("representations.uv_requires_cad"))
        face_count = len(surface.face_names)
        if face_count * self.size**2 > MAX_CELLS:
            raise InputError(
                Message(
                    "representations.too_many_uv_cells",
                    size=self.size,
                    count=face_count * self.size**2,
                    face_count=face_count,
                    max_count=MAX_CELLS,
                    max_size=int((MAX_CELLS / face_count) ** 0.5),
                )
            )


def _compute_corner_coordinates(surface: Surface, size: int) -> Floats:
    """Return triangle corners (T, 3, 2) in cell units, with each face's u and v scaled to 0..`size`."""
    low, high = (np.full((len(surface.face_names), 2), initial_value) for initial_value in (np.inf, -np.inf))
    np.minimum.at(low, surface.cad_face, surface.corner_uv.min(axis=1))
    np.maximum.at(high, surface.cad_face, surface.corner_uv.max(axis=1))
    low, high = low[surface.cad_face, None], high[surface.cad_face, None]
    return (surface.corner_uv - low) / np.where(high > low, high - low, 1) * size


def _compute_twice_area(corners: Floats) -> Floats:
    """Return twice the signed area of the planar triangles `corners` (n, 3, 2)."""
    return _compute_cross_2d(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])


def _compute_cross_2d(first: Floats, second: Floats) -> Floats:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def _locate_cell_centres(corners: Floats) -> Locations:
    """Return every cell centre inside a triangle, by testing the centres in each triangle's bounding box."""
    first_cell = np.ceil(corners.min(axis=1) - 0.5 - 1e-9).astype(int)
    span = np.floor(corners.max(axis=1) - 0.5 + 1e-9).astype(int) - first_cell + 1
    twice_area = _compute_twice_area(corners)
    counts = span.prod(axis=1) * (np.abs(twice_area) > 1e-12)
    triangle = np.repeat(np.arange(len(corners)), counts)
    rank = np.arange(len(triangle)) - np.repeat(counts.cumsum() - counts, counts)
    centre = first_cell[triangle] + np.column_stack(np.divmod(rank, span[triangle, 1])) + 0.5
    corner_offsets = corners[triangle] - centre[:, None]
    barycentric = (
        _compute_cross_2d(corner_offsets[:, [1, 2, 0]], corner_offsets[:, [2, 0, 1]])
        / twice_area[triangle, None]
    )
    inside = barycentric.min(axis=1) > -1e-9
    barycentric = np.maximum(barycentric[inside], 0)
    return Locations(triangle[inside], barycentric / barycentric.sum(axis=1, keepdims=True))


def _concatenate_locations(*parts: Locations) -> Locations:
    return Locations(
        np.concatenate([part.triangle for part in parts]), np.vstack([part.barycentric for part in parts])
    )
