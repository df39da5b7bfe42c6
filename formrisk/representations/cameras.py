"""Orthographic cameras that frame a part."""

from collections.abc import Sequence

import numpy as np

from formrisk.core.arrays import Floats, unit_vectors
from formrisk.core.records import record
from formrisk.core.settings import Vector


@record
class Cameras:
    """Square views with a common pixel size. Row 0 is the top of an image, and images are not mirrored."""

    axes: Floats  # (views, 3, 3) unit vectors: down the rows, along the columns, and into the scene
    corner: Floats  # (views, 3) the top left corner, on the plane that touches the part's nearest point
    pixel_mm: float

    @classmethod
    def framing(cls, vertices: Floats, directions: Sequence[Vector], pixels: int) -> "Cameras":
        """Return cameras that look along `directions`. Up is +z, or +y in a view along z."""
        forward = unit_vectors(np.array(directions, float))
        up = np.where(np.abs(forward[:, 2:]) > 0.999, [0, 1, 0], [0, 0, 1])
        right = unit_vectors(np.cross(forward, up))
        axes = np.stack([np.cross(forward, right), right, forward], axis=1)
        view_coordinates = axes @ vertices.T
        low, high = view_coordinates.min(axis=2), view_coordinates.max(axis=2)
        side_mm = (high - low)[:, :2].max()
        corner = np.column_stack([(low + high - side_mm)[:, :2] / 2, low[:, 2]])
        return cls(axes, np.einsum("va,vad->vd", corner, axes), float(side_mm / pixels))

    def project(self, view: int, xyz: Floats) -> Floats:
        """Return the row and column (n, 2) of `xyz` in pixels. Pixel i has its centre at i + 0.5."""
        return (xyz - self.corner[view]) @ self.axes[view, :2].T / self.pixel_mm

    def unproject(self, view: int, pixel: Floats, depth_mm: Floats | float) -> Floats:
        """Return the points (n, 3) at `pixel` (n, 2), as row and column, and at `depth_mm`."""
        view_coordinates = np.column_stack([pixel * self.pixel_mm, np.broadcast_to(depth_mm, len(pixel))])
        return self.corner[view] + view_coordinates @ self.axes[view]
