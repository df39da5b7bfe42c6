"""The output of a CAD reader: a separate triangulation of each face, and which points coincide."""

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from formrisk.core.arrays import Array, Bools, Floats, Ints
from formrisk.core.messages import Message
from formrisk.core.records import record


@record
class FacePoints:
    """Points on faces. Where faces meet, each face has a separate point."""

    face: Ints  # (P,)
    uv: Floats  # (P, 2)
    xyz: Floats  # (P, 3) mm
    normal: Floats  # (P, 3) on the side from which the face's triangles wind anticlockwise
    curvature: Floats  # (P, 2) larger first, positive where convex towards the normal; NaN if unknown

    def get_columns(self) -> list[Array]:
        return [getattr(self, column.name) for column in fields(self)]

    def __getitem__(self, index: Array | slice) -> "FacePoints":
        return FacePoints(*(column[index] for column in self.get_columns()))

    def __setitem__(self, index: Array | slice, points: "FacePoints") -> None:
        for column, values in zip(self.get_columns(), points.get_columns(), strict=True):
            column[index] = values


@dataclass(frozen=True)
class Patches:
    points: FacePoints
    vertex: Ints  # (P,) vertex index; points with the same index have identical xyz
    triangles: Ints  # (T, 3) points of one face, at three different vertices
    face_names: tuple[str, ...]
    face_solid: Ints  # (faces,) index of the face's solid in the file, or -1
    face_curved: Bools  # (faces,) if False, the triangles are exact and new points are interpolated
    evaluate: Callable[[Ints, Floats], FacePoints] | None  # exact points from (face, uv); None for a mesh
    source_unit: str
    messages: tuple[Message, ...] = ()


def is_nondegenerate(triangles: Ints) -> Bools:
    """Return whether each triangle has three distinct corners."""
    return (triangles != np.roll(triangles, 1, axis=1)).all(axis=1)
