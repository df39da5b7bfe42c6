"""The voxel representation: the cells of a regular 3D grid that intersect the surface."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from formrisk.core.arrays import Floats
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.core.samples import Raster, SampleKind, Samples, TensorLayout
from formrisk.core.surface import Design, Locations, Surface
from formrisk.geometry.topology import least_by, sum_by
from formrisk.representations.layout import WithReferenceLayout
from formrisk.representations.rasters import linear_stencil, stencil_readout

SIDE_MULTIPLE = 8  # lets many designs share an array shape, and therefore a compiled network
SUBDIVISIONS_PER_CELL = 2
MAX_SUBTRIANGLE_COUNT = 12_000_000


@record
class VoxelBox:
    """Cubic cells along the machine's axes."""

    corner: Floats  # (3,) mm, the minimum corner
    cell_mm: float
    shape: tuple[int, ...]  # (3,)

    def to_cell_coordinates(self, xyz: Floats) -> Floats:
        """Return `xyz` in cell units: voxel i spans i to i + 1."""
        return (xyz - self.corner) / self.cell_mm


class Voxel(WithReferenceLayout):
    """One sample in each voxel that intersects the surface. The interior is not represented.

    Two skins in one voxel share its sample, which lies on the skin that faces against the draw.
    """

    kind: ClassVar[SampleKind] = "raster3d"
    reference_layout: ClassVar[TensorLayout] = TensorLayout(
        ("occupancy", "normal_x", "normal_y", "normal_z"), validity_flags=False
    )

    size: int = Field(48, ge=4, le=256, description="Cells on the longest side.")
    cube: bool = Field(
        False, description="Use `size` cells on every side, so that all designs share an array shape."
    )

    def channels(self) -> tuple[Channel, ...]:
        return (Channel("occupancy", "", "depth"),)

    def frame(self, design: Design) -> VoxelBox:
        """Return the voxel box that contains `design`."""
        low, high = design.surface.vertices.min(axis=0), design.surface.vertices.max(axis=0)
        cell_mm = (high - low).max() / self.size * (1 + 1e-6)  # keeps the outermost faces inside
        cell_counts = np.maximum(np.ceil((high - low) / cell_mm), 1)
        step = self.size if self.cube else SIDE_MULTIPLE
        shape = np.minimum(np.ceil(cell_counts / step) * step, self.size)
        # Padding by whole cells leaves a flat part in the middle of one layer, not between two.
        corner = (low + high) / 2 - (cell_counts / 2 + (shape - cell_counts) // 2) * cell_mm
        return VoxelBox(corner, float(cell_mm), tuple(map(int, shape)))

    def sample(self, design: Design) -> Samples:
        surface, box = design.surface, self.frame(design)
        subtriangles = _subdivide_triangles(surface, box.cell_mm / SUBDIVISIONS_PER_CELL)
        position = box.to_cell_coordinates(surface.positions(subtriangles.centres))
        flat_index = np.ravel_multi_index(tuple(position.astype(int).T), box.shape, mode="clip")
        occupied, voxel = np.unique(flat_index, return_inverse=True)
        area = np.bincount(voxel, subtriangles.area).astype(float)

        centroid = sum_by(voxel, subtriangles.area[:, None] * position, len(area)) / area[:, None]
        faces_away = surface.corner_normal[:, 0] @ design.draw_direction > 1e-3
        # Distances within a voxel are below 2 cells, so a subtriangle that faces away is selected only if all
        # do.
        cost = (
            np.linalg.norm(position - centroid[voxel], axis=1) + 2 * faces_away[subtriangles.centres.triangle]
        )
        locations = subtriangles.centres[least_by(voxel, cost, len(area))]

        shape = (1, *box.shape)
        raster = Raster(shape, np.column_stack(np.unravel_index(occupied, shape)))
        stencil = linear_stencil(
            raster, np.zeros(len(design.grid), int), box.to_cell_coordinates(design.grid.xyz)
        )
        return Samples(
            locations,
            surface.positions(locations),
            area,
            stencil_readout(design.grid, stencil),
            raster=raster,
            channels=ChannelValues.of(self.channels(), area[:, None] / box.cell_mm**2),
            facts={"achieved": self.size, "cell_mm": box.cell_mm},
        )


@record
class _Subtriangles:
    centres: Locations  # (m,)
    area: Floats  # (m,) mm2, above zero


def _subdivide_triangles(surface: Surface, max_side_mm: float) -> _Subtriangles:
    """Subdivide each triangle into congruent subtriangles with no side longer than `max_side_mm`."""
    corners, area = surface.vertices[surface.triangles], surface.triangle_areas()
    side_mm = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)
    division_counts = np.ceil(side_mm / max_side_mm).astype(int) * (area > 0)
    if (division_counts**2).sum() > MAX_SUBTRIANGLE_COUNT:
        raise InputError(
            Message(
                "representations.too_many_voxel_triangles",
                count=(division_counts**2).sum(),
                max_count=MAX_SUBTRIANGLE_COUNT,
            )
        )
    triangles, weights = [], []
    for division_count in np.unique(division_counts[division_counts > 0]):
        steps = np.indices((division_count, division_count)).reshape(2, -1).T
        centres = np.vstack([steps + 1 / 3, steps + 2 / 3]) / division_count
        centres = centres[centres.sum(axis=1) < 1]
        triangle_indices = np.flatnonzero(division_counts == division_count)
        triangles.append(np.repeat(triangle_indices, len(centres)))
        weights.append(
            np.tile(np.column_stack([centres, 1 - centres.sum(axis=1)]), (len(triangle_indices), 1))
        )
    triangle = np.concatenate(triangles)
    return _Subtriangles(
        Locations(triangle, np.vstack(weights)), area[triangle] / division_counts[triangle] ** 2
    )
