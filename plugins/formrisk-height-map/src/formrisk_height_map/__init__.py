"""A height map representation: one orthographic view of a part along the draw direction."""

from typing import ClassVar

import numpy as np
from pydantic import Field
from scipy.ndimage import gaussian_filter, minimum_filter

from formrisk.api import (
    Bools,
    Channel,
    ChannelValues,
    Design,
    Floats,
    InputError,
    Locations,
    Raster,
    Representation,
    SampleKind,
    Samples,
)
from formrisk.api.geometry import (
    Cameras,
    Stencil,
    cast_rays,
    linear_stencil,
    paint,
    sample_areas,
    stencil_readout,
)

MAX_NODE_DISTANCE_PIXELS = 3  # a larger 3D distance indicates a depth discontinuity
MIN_VIEW_COSINE = 0.05


class HeightMap(Representation):
    """One view along the draw direction, in any pose, with depth, relief and draw ratio at each pixel."""

    kind: ClassVar[SampleKind] = "raster2d"

    size: int = Field(96, ge=8, le=1024, description="Pixels per side.")
    reach_mm: float = Field(30, gt=0, description="Neighbourhood radius for the relief and the draw ratio.")

    def channels(self) -> tuple[Channel, ...]:
        return (
            Channel("map_depth", "mm", "depth"),
            Channel("map_relief", "mm", "depth"),
            Channel("map_draw_ratio", "", "shape"),
        )

    def sample(self, design: Design) -> Samples:
        surface, draw_direction = design.surface, design.draw_direction
        camera = Cameras.framing(surface.vertices, [tuple(draw_direction)], self.size)
        centres = np.indices((self.size, self.size)).reshape(2, -1).T + 0.5
        hits = cast_rays(surface, camera.unproject(0, centres, -camera.pixel_mm), draw_direction)
        shape = (1, self.size, self.size)
        raster = Raster(shape, np.argwhere(hits.hit.reshape(shape)))
        locations = hits.locations[hits.hit]
        stencil = _build_node_stencil(design, camera, raster, locations) if len(locations) else None
        if stencil is None or not stencil.weight.any():
            raise InputError(
                f"With size={self.size}, no pixel of the view along the draw direction covers the part. "
                "Check the dataset's draw_direction, or increase the height map's size."
            )
        xyz = surface.positions(locations)
        depth_mm = (xyz - camera.corner[0]) @ draw_direction
        reach_pixels = min(self.reach_mm / camera.pixel_mm, self.size)
        min_depth_mm = minimum_filter(paint(raster, depth_mm, np.inf)[0], 2 * max(round(reach_pixels), 1) + 1)
        pixel = tuple(raster.cells.T[1:])
        channel_values = [
            depth_mm,
            depth_mm - min_depth_mm[pixel],
            _compute_draw_ratio(design, camera, self.size, reach_pixels)[pixel],
        ]
        return Samples(
            locations,
            xyz,
            sample_areas(design, locations),
            stencil_readout(design.grid, stencil),
            raster=raster,
            channels=ChannelValues.of(self.channels(), np.column_stack(channel_values)),
            facts={"achieved": self.size, "cell_mm": camera.pixel_mm},
        )


def _is_exposed(design: Design, locations: Locations) -> Bools:
    """Return whether each location is unoccluded along the draw direction, as a wall parallel to it is."""
    surface, offset_mm = design.surface, 0.01 * design.grid.spacing_mm
    ray_origins = surface.positions(locations) + offset_mm * surface.normals(locations)
    return ~cast_rays(surface, ray_origins, -design.draw_direction).hit


def _build_node_stencil(design: Design, camera: Cameras, raster: Raster, locations: Locations) -> Stencil:
    """Return each node's bilinear stencil, restricted to the pixels on the same region of the surface."""
    surface, grid = design.surface, design.grid
    bilinear = linear_stencil(raster, np.zeros(len(grid), int), camera.project(0, grid.xyz))
    distance_mm = np.linalg.norm(surface.positions(locations)[bilinear.index] - grid.xyz[:, None], axis=2)
    has_similar_normal = (
        np.einsum("nkd,nd->nk", surface.normals(locations)[bilinear.index], grid.normal) > 0.5
    )
    is_visible = _is_exposed(design, grid.locations) & (
        -grid.normal @ design.draw_direction > MIN_VIEW_COSINE
    )
    is_usable = (
        is_visible[:, None] & has_similar_normal & (distance_mm <= MAX_NODE_DISTANCE_PIXELS * camera.pixel_mm)
    )
    return Stencil(bilinear.index, bilinear.weight * is_usable)


def _compute_draw_ratio(design: Design, camera: Cameras, size: int, reach_pixels: float) -> Floats:
    """Return the exposed surface area divided by its projected area, smoothed around each pixel.

    Areas are summed over triangles, because a wall uses much of the sheet but covers no pixel.
    """
    surface, triangle_count = design.surface, len(design.surface.triangles)
    centroids = Locations(np.arange(triangle_count), np.full((triangle_count, 3), 1 / 3))
    area = surface.triangle_areas() * _is_exposed(design, centroids)
    projected_area = area * np.abs(surface.normals(centroids) @ design.draw_direction)
    pixel = camera.project(0, surface.positions(centroids)).astype(int)
    flat_index = np.ravel_multi_index(tuple(pixel.T), (size, size), mode="clip")
    # A kernel narrower than the triangles would leave empty pixels between their centroids.
    sigma_pixels = max(reach_pixels / 2, design.grid.spacing_mm / 2 / camera.pixel_mm)
    smoothed_area, smoothed_projected_area = (
        gaussian_filter(np.bincount(flat_index, weight, size * size).reshape(size, size), sigma_pixels)
        for weight in (area, projected_area)
    )
    return np.asarray(smoothed_area / np.where(smoothed_projected_area > 0, smoothed_projected_area, np.nan))
