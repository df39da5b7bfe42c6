"""The adjacency graph of CAD faces, with channels on its edges."""

import numpy as np

from formrisk.core.arrays import Floats
from formrisk.core.channel_values import Channel, ChannelValues
from formrisk.core.samples import Links
from formrisk.core.surface import Surface
from formrisk.geometry.topology import sum_by

LINK_CHANNELS = (
    Channel("link_dihedral", "rad", "boundary"),
    Channel("link_length", "mm", "boundary"),
    Channel("link_share", "", "boundary"),
    *(Channel(f"link_along_{axis}", "", "normal", vector="link_along") for axis in "xyz"),
    *(Channel(f"link_{axis}", "mm", "position", vector="link") for axis in "xyz"),
)


def face_links(surface: Surface) -> Links:
    """Return a link in each direction between faces that share an edge, with `LINK_CHANNELS`."""
    face_count = len(surface.face_names)
    start, end = surface.vertices[surface.junction_edges.T]
    length_mm = np.linalg.norm(end - start, axis=1)
    is_valid = (surface.junction_faces[:, 0] != surface.junction_faces[:, 1]) & (length_mm > 0)
    directed_pairs = np.vstack([surface.junction_faces[is_valid], surface.junction_faces[is_valid, ::-1]])
    keys, link = np.unique(directed_pairs @ np.array([face_count, 1], np.int64), return_inverse=True)
    sender, receiver = np.divmod(keys, face_count)

    segments = np.column_stack([length_mm, length_mm * surface.junction_dihedral, np.abs(end - start)])
    totals = sum_by(link, np.tile(segments[is_valid], (2, 1)), len(keys))
    shared_mm, means = totals[:, 0], totals[:, 1:] / totals[:, :1]
    length_fraction = shared_mm / np.bincount(receiver, shared_mm, face_count)[receiver]
    centre = _compute_face_centres(surface)
    values = np.column_stack(
        [means[:, 0], shared_mm, length_fraction, means[:, 1:], centre[receiver] - centre[sender]]
    )
    return Links(np.column_stack([sender, receiver]), ChannelValues.of(LINK_CHANNELS, values))


def _compute_face_centres(surface: Surface) -> Floats:
    area, centres = surface.triangle_areas()[:, None], surface.vertices[surface.triangles].mean(axis=1)
    totals = sum_by(surface.cad_face, np.hstack([area, area * centres]), len(surface.face_names))
    return totals[:, 1:] / np.maximum(totals[:, :1], 1e-30)
