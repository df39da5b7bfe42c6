"""Finds the vertices at which a sheet is clamped or in contact."""

from collections.abc import Iterator

import numpy as np

from formrisk.channels.fixture import Fixture
from formrisk.core.arrays import Bools
from formrisk.core.errors import InputError
from formrisk.core.inputs import Inputs
from formrisk.core.messages import Message
from formrisk.core.surface import Design, Locations
from formrisk.geometry.topology import build_vertex_corner_matrix
from formrisk.physics.finite_elements import find_rim_vertices

_FIXTURE_COLUMN = Fixture().column


def lacks_fixture(inputs: Inputs, has_fixture: bool) -> Iterator[Message]:
    if not has_fixture and _FIXTURE_COLUMN not in inputs.fields:
        yield Message("physics.requires_fixture", column=_FIXTURE_COLUMN)


def on_fixture(design: Design, inputs: Inputs, within_mm: float) -> Bools:
    """Return a (V,) mask of the surface vertices within `within_mm` of the fixture.

    Vertices resolve the outline of the contact area better than grid nodes.
    """
    vertex_corners = build_vertex_corner_matrix(design.surface)
    first_corner = vertex_corners.indices[vertex_corners.indptr[:-1]]
    fixture_channels = Fixture(contact_mm=within_mm).evaluate(
        design, inputs, Locations(first_corner // 3, np.eye(3)[first_corner % 3])
    )
    if not fixture_channels.valid.all():
        raise InputError(Message("physics.incomplete_fixture_column", column=_FIXTURE_COLUMN))
    distance_mm, contact = fixture_channels.values.T
    if not contact.any():
        raise InputError(
            Message("physics.fixture_too_far", limit_mm=within_mm, distance_mm=distance_mm.min())
        )
    return contact > 0


def on_rim(design: Design) -> Bools:
    """Return a (V,) mask of the vertices on the free boundary, including the boundaries of holes."""
    if not len(design.surface.trim_edges):
        raise InputError(Message("physics.no_rim"))
    return find_rim_vertices(design)
