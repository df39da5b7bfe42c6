"""Build patches from a triangle mesh: faces bounded by creases, with estimated normals and curvature."""

import numpy as np
from scipy.spatial import KDTree

from formrisk.core.arrays import Floats, Ints, unit_vectors
from formrisk.core.messages import Message
from formrisk.geometry.assemble import find_consistent_orientation
from formrisk.geometry.patches import FacePoints, Patches, is_nondegenerate
from formrisk.geometry.topology import (
    components,
    compute_area_vectors,
    dots,
    find_twin_half_edges,
    get_next_half_edges,
    half_edge_ends,
    lengths,
    sum_by,
)

CREASE_RADIANS = np.radians(40)  # coarse exports use up to 30 degrees per facet on curved faces
WELD_TOLERANCE_FRACTION = 1e-6  # of the extent; the rounding error of float32 or of 7 decimal digits


def build_mesh_patches(
    xyz: Floats, triangles: Ints, unit: str, messages: tuple[Message, ...]
) -> Patches | None:
    """Return the patches of a mesh, or None if all `triangles` have zero area."""
    xyz, triangles = _weld_vertices(xyz, triangles)
    if not lengths(compute_area_vectors(xyz[triangles])).any():
        return None
    triangles = _make_winding_consistent(triangles)
    area_vector = compute_area_vectors(xyz[triangles])
    facet_normal = unit_vectors(area_vector)

    twin = find_twin_half_edges(half_edge_ends(triangles))
    half_edges = np.flatnonzero((twin >= 0) & (triangles.ravel() != triangles.ravel()[twin]))
    half_edges = half_edges[
        dots(facet_normal[half_edges // 3], facet_normal[twin[half_edges] // 3]) > np.cos(CREASE_RADIANS)
    ]
    face = components(len(triangles), np.stack([half_edges // 3, twin[half_edges] // 3], axis=1))
    point = components(triangles.size, np.stack([half_edges, get_next_half_edges(twin[half_edges])], axis=1))
    first_corner = np.unique(point, return_index=True)[1]
    vertex, point_face = triangles.ravel()[first_corner], face[first_corner // 3]

    corners = point.reshape(-1, 3)
    normal = _compute_point_normals(xyz[vertex], corners, facet_normal)
    uv = dots(
        _compute_tangents(unit_vectors(sum_by(face, area_vector, face.max() + 1)))[point_face],
        xyz[vertex, None],
    )
    return Patches(
        points=FacePoints(
            point_face, uv, xyz[vertex], normal, _estimate_curvature(xyz[vertex], corners, normal)
        ),
        vertex=vertex,
        triangles=corners,
        face_names=("",) * (face.max() + 1),
        face_solid=np.full(face.max() + 1, -1),
        face_curved=np.zeros(face.max() + 1, bool),
        evaluate=None,
        source_unit=unit,
        messages=messages,
    )


def _weld_vertices(xyz: Floats, triangles: Ints) -> tuple[Floats, Ints]:
    """Merge coincident vertices, and remove degenerate and duplicate triangles."""
    xyz, corner = np.unique(xyz[triangles.ravel()], axis=0, return_inverse=True)
    close_pairs = KDTree(xyz).query_pairs(
        WELD_TOLERANCE_FRACTION * np.ptp(xyz, axis=0).max(), output_type="ndarray"
    )
    vertex = components(len(xyz), close_pairs)
    triangles = vertex[corner].reshape(-1, 3)
    triangles = triangles[is_nondegenerate(triangles)]
    unique_indices = np.sort(np.unique(np.sort(triangles), axis=0, return_index=True)[1])
    return xyz[np.unique(vertex, return_index=True)[1]], triangles[unique_indices]


def _make_winding_consistent(triangles: Ints) -> Ints:
    ends = half_edge_ends(triangles)
    twin = find_twin_half_edges(ends)
    half_edges = np.flatnonzero(twin >= 0)
    pairs = np.stack([half_edges // 3, twin[half_edges] // 3], axis=1)
    is_flipped = find_consistent_orientation(
        len(triangles), pairs, ends[half_edges, 0] == ends[twin[half_edges], 0]
    )[1]
    return np.where(is_flipped[:, None], triangles[:, ::-1], triangles)


def _compute_point_normals(xyz: Floats, triangles: Ints, facet_normal: Floats) -> Floats:
    """Return area-weighted normals, so that the small facets of a fillet barely affect a large flat facet."""
    area = lengths(compute_area_vectors(xyz[triangles]))
    return unit_vectors(
        sum_by(triangles.ravel(), np.repeat(facet_normal * area[:, None], 3, axis=0), len(xyz))
    )


def _compute_tangents(normal: Floats) -> Floats:
    """Return two unit vectors (n, 2, 3) perpendicular to each `normal`; x and y for a zero normal."""
    normal = np.where(lengths(normal)[:, None] > 0.5, normal, [0, 0, 1])
    tangent = unit_vectors(np.cross(np.where(np.abs(normal[:, 1:2]) < 0.9, [0, 1, 0], [0, 0, 1]), normal))
    return np.stack([tangent, np.cross(normal, tangent)], axis=1)


def _estimate_curvature(xyz: Floats, triangles: Ints, normal: Floats) -> Floats:
    """Return principal curvatures from an area-weighted least-squares fit of normal changes along edges."""
    weight = np.repeat(lengths(compute_area_vectors(xyz[triangles])), 3)
    weight /= np.bincount(triangles.ravel(), weight)[triangles.ravel()] + 1e-300
    tangents = _compute_tangents(normal)
    point = triangles.ravel()
    system, target = np.zeros((len(xyz), 9)), np.zeros((len(xyz), 3))
    for side in range(3):
        start, end = np.repeat(triangles[:, side], 3), np.repeat(triangles[:, side - 1], 3)
        edge_vector = xyz[end] - xyz[start]
        scale = (np.sqrt(weight) / lengths(edge_vector))[:, None]
        x, y = (dots(tangents[point], edge_vector[:, None]) * scale).T
        p, q = (dots(tangents[point], (normal[end] - normal[start])[:, None]) * scale).T
        products = [x * x, x * y, 0 * x, x * y, x * x + y * y, x * y, 0 * x, x * y, y * y]
        system += sum_by(point, np.stack(products, axis=1), len(xyz))
        target += sum_by(point, np.stack([x * p, y * p + x * q, y * q], axis=1), len(xyz))
    xx, xy, yy = np.linalg.solve(system.reshape(-1, 3, 3) + 1e-6 * np.eye(3), target[..., None])[..., 0].T
    mean, half_difference = (xx + yy) / 2, np.hypot((xx - yy) / 2, xy)
    return np.stack([mean + half_difference, mean - half_difference], axis=1)
