"""The image representation: orthographic views of the surface."""

from typing import ClassVar

import numpy as np
from pydantic import Field, model_validator
from scipy.ndimage import distance_transform_edt

from formrisk.core.arrays import Floats, Ints
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.errors import InputError
from formrisk.core.messages import Message
from formrisk.core.samples import Raster, SampleKind, Samples, TensorLayout
from formrisk.core.settings import Vector
from formrisk.core.surface import Design, Locations
from formrisk.geometry.queries import cast_rays
from formrisk.geometry.transfer import sample_areas
from formrisk.representations.cameras import Cameras
from formrisk.representations.layout import POSITION_AND_NORMAL, WithReferenceLayout
from formrisk.representations.rasters import Stencil, linear_stencil, paint, stencil_readout

AXIS_VIEWS: tuple[Vector, ...] = ((0, 0, -1), (0, 0, 1), (-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0))
MAX_PIXELS = 6 * 1024**2
MIN_VIEW_COSINE = 0.05
MAX_DISTANCE_PIXELS = 3  # a pixel farther from a node shows a different region of the part
PIXELS_PER_NODE = 8


class Image(WithReferenceLayout):
    """Six opposing views along the machine's axes. All channels of a pixel come from its frontmost hit."""

    kind: ClassVar[SampleKind] = "raster2d"
    reference_layout: ClassVar[TensorLayout] = TensorLayout(
        (
            *("silhouette", "view_depth", *POSITION_AND_NORMAL, "view_alignment", "draw_alignment"),
            *("curvature_max", "curvature_min", "curvature_gaussian", "dihedral", "silhouette_distance"),
            *("wall_thickness", "temperature_max"),
        )
    )

    size: int = Field(64, ge=8, le=1024, description="Pixels per side.")
    cameras: tuple[Vector, ...] = Field(
        (),
        max_length=26,
        description="The viewing direction of each additional camera, in the machine frame.",
    )

    @model_validator(mode="after")
    def _validate_views(self) -> "Image":
        if not all(map(any, self.cameras)):
            raise ValueError(Message("representations.zero_camera_direction"))
        if (pixel_count := len(AXIS_VIEWS + self.cameras) * self.size**2) > MAX_PIXELS:
            raise ValueError(
                Message("representations.too_many_pixels", count=pixel_count, max_count=MAX_PIXELS)
            )
        return self

    def channels(self) -> tuple[Channel, ...]:
        return (
            Channel("silhouette", "", "depth"),
            Channel("view_depth", "mm", "depth"),
            Channel("view_alignment", "", "normal"),
            Channel("silhouette_distance", "mm", "boundary"),
        )

    def frame(self, design: Design) -> Cameras:
        """Return the cameras for `design`, which convert between points and pixels."""
        return Cameras.framing(design.surface.vertices, AXIS_VIEWS + self.cameras, self.size)

    def sample(self, design: Design) -> Samples:
        surface, cameras = design.surface, self.frame(design)
        view_count, forward = len(cameras.axes), cameras.axes[:, 2]
        centres = np.indices((self.size, self.size)).reshape(2, -1).T + 0.5
        origins = np.vstack(
            [cameras.unproject(view, centres, -cameras.pixel_mm) for view in range(view_count)]
        )
        hits = cast_rays(surface, origins, np.repeat(forward, len(centres), axis=0))
        shape = (view_count, self.size, self.size)
        raster, locations = Raster(shape, np.argwhere(hits.hit.reshape(shape))), hits.locations[hits.hit]

        stencil = _build_node_stencil(design, cameras, raster, locations) if len(locations) else None
        if stencil is None or not stencil.weight.any():
            raise InputError(
                Message("representations.empty_image", size=self.size, pixel_mm=cameras.pixel_mm)
            )
        xyz, view = surface.positions(locations), raster.cells[:, 0]
        channel_columns = [
            np.ones(len(locations)),
            np.einsum("nd,nd->n", xyz - cameras.corner[view], forward[view]),
            np.einsum("nd,nd->n", surface.normals(locations), -forward[view]),
            _compute_silhouette_distance(raster) * cameras.pixel_mm,
        ]
        return Samples(
            locations,
            xyz,
            sample_areas(design, locations),
            stencil_readout(design.grid, stencil),
            raster=raster,
            channels=ChannelValues.of(self.channels(), np.column_stack(channel_columns)),
            facts={"achieved": self.size, "cell_mm": cameras.pixel_mm},
        )


def _compute_silhouette_distance(raster: Raster) -> Floats:
    """Return the distance in pixels from each sample to the silhouette in its view."""
    inside = np.pad(paint(raster, np.ones(len(raster.cells), bool), False), ((0, 0), (1, 1), (1, 1)))
    background_distance = np.stack([distance_transform_edt(view_mask)[1:-1, 1:-1] for view_mask in inside])
    return background_distance[tuple(raster.cells.T)] - 0.5


def _build_node_stencil(design: Design, cameras: Cameras, raster: Raster, locations: Locations) -> Stencil:
    """Return the pixels around each node in the views where it is visible, weighted by view alignment."""
    surface, grid = design.surface, design.grid
    xyz, normal = surface.positions(locations), surface.normals(locations)
    index: Ints = np.zeros((len(grid), len(cameras.axes), 4), np.int32)
    weight: Floats = np.zeros(index.shape)
    for view, forward in enumerate(cameras.axes[:, 2]):
        cosine = -grid.normal @ forward
        # The back of an open shell is visible; the inside of a solid is not.
        alignment = np.where(surface.face_closed[grid.cad_face], cosine, np.abs(cosine))
        node = np.flatnonzero(alignment > MIN_VIEW_COSINE)
        ray_offset = 1e-3 * grid.spacing_mm * (np.sign(cosine[node, None]) * grid.normal[node] - forward)
        node = node[~cast_rays(surface, grid.xyz[node] + ray_offset, -forward).hit]

        stencil = linear_stencil(raster, np.full(len(node), view), cameras.project(view, grid.xyz[node]))
        distance_mm = np.linalg.norm(xyz[stencil.index] - grid.xyz[node, None], axis=2)
        normals_agree = np.einsum("nkd,nd->nk", normal[stencil.index], grid.normal[node]) > 0
        index[node, view] = stencil.index
        weight[node, view] = (
            stencil.weight * normals_agree * (distance_mm <= MAX_DISTANCE_PIXELS * cameras.pixel_mm)
        )
        weight[:, view] *= cosine[:, None] ** 4
    index, weight = index.reshape(len(grid), -1), weight.reshape(len(grid), -1)
    top_indices = np.argsort(-weight, axis=1, kind="stable")[:, :PIXELS_PER_NODE]
    return Stencil(np.take_along_axis(index, top_indices, 1), np.take_along_axis(weight, top_indices, 1))
