"""Detect whether two files contain the same geometry, regardless of export format and pose.

Area and principal radii select the candidates. A candidate is then aligned by a rigid transform, and matches
only if the surfaces coincide everywhere. A moved hole or a mirror image is therefore a different geometry.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import igl
import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from formrisk.core.arrays import Bools, Floats, Ints, unit_vectors
from formrisk.core.records import record
from formrisk.geometry.assemble import compute_dihedral_angles
from formrisk.geometry.patches import Patches
from formrisk.geometry.queries import TriangleTree
from formrisk.geometry.topology import (
    compute_area_vectors,
    dots,
    find_twin_half_edges,
    get_next_half_edges,
    half_edge_ends,
    lengths,
    sum_by,
)

CHORD_ERROR = 1e-4  # tessellation tolerance of the CAD readers, as a fraction of sqrt(area)
TOLERANCE = 3 * CHORD_ERROR
SIZE_TOLERANCE = 3e-3  # maximum relative difference in size and radii between tessellations
COARSE_MESH_TOLERANCE = 0.05  # the same limit if one tessellation is a coarse mesh
CREASE_RADIANS = np.radians(45)  # a sharper edge must also be in the other part, at 75% of this angle or more
MAX_SAMPLE_POINTS = 200
MAX_CANDIDATE_POSES = 200


@record
class GeometryFingerprint:
    """A coarse tessellation centred on its area centroid, with the data needed to align it with another."""

    size_mm: float  # the square root of the area
    centre: Floats  # (3,)
    radii_mm: Floats  # (3,) root-mean-square extents along the axes, increasing
    axes: Floats  # (3, 3) principal axes as rows, right-handed
    landmarks: Floats  # (faces, 3) the centres of the faces
    vertices: Floats  # (V, 3) float32
    triangles: Ints  # (T, 3)
    sag_mm: Floats  # (T,) chord error: the distance between each triangle and the exact face
    outline: Ints  # (K, 2) vertex pairs along free boundaries and creases
    outline_sharp: Bools  # (K,) False for a shallow crease that another export might omit
    faceted: bool  # True for a mesh file, where only the vertices are known to lie on the part


def compute_fingerprint(patches: Patches) -> GeometryFingerprint:
    corners = patches.points.xyz[patches.triangles]
    area = lengths(compute_area_vectors(corners))
    centre = area @ corners.mean(axis=1) / area.sum()
    corners = corners - centre
    # The second moments of a triangle are exactly those of its three edge midpoints.
    midpoints = ((corners + np.roll(corners, 1, axis=1)) / 2).reshape(-1, 3)
    moments, axes = np.linalg.eigh((midpoints.T * np.repeat(area, 3)) @ midpoints / (3 * area.sum()))
    face = patches.points.face[patches.triangles[:, 0]]
    face_area = np.bincount(face, area)
    face_sum = sum_by(face, corners.mean(axis=1) * area[:, None], len(face_area))
    _, first_index, vertex = np.unique(
        patches.vertex[patches.triangles], return_index=True, return_inverse=True
    )
    triangles = vertex.reshape(-1, 3).astype(np.int32)
    ends = half_edge_ends(triangles)
    twin = find_twin_half_edges(ends)
    normal = patches.points.normal[patches.triangles]
    # The sagitta of an arc is approximately its chord length times its angle, divided by 8.
    sag = np.abs(dots(normal - np.roll(normal, 1, axis=1), corners - np.roll(corners, 1, axis=1))) / 8
    point = patches.triangles.ravel()
    seam_edges = np.flatnonzero((twin >= 0) & (point != point[get_next_half_edges(twin)]))
    dihedral = np.where(twin < 0, np.pi, 0)
    dihedral[seam_edges] = compute_dihedral_angles(ends, normal.reshape(-1, 3), seam_edges, twin[seam_edges])
    is_outline = dihedral > 0.75 * CREASE_RADIANS
    return GeometryFingerprint(
        size_mm=float(np.sqrt(area.sum())),
        centre=centre,
        radii_mm=np.sqrt(np.maximum(moments, 0)),
        axes=axes.T * np.sign(np.linalg.det(axes)),
        landmarks=face_sum[face_area > 0] / face_area[face_area > 0, None],
        vertices=corners.reshape(-1, 3)[first_index].astype(np.float32),
        triangles=triangles,
        sag_mm=sag.max(axis=1).astype(np.float32),
        outline=ends[is_outline],
        outline_sharp=dihedral[is_outline] > CREASE_RADIANS,
        faceted=patches.evaluate is None,
    )


def group_by_geometry(fingerprints: Sequence[GeometryFingerprint]) -> Ints:
    """Return one label per fingerprint, equal for equal geometry, numbered from 0 by first appearance."""
    if not len(fingerprints):
        return np.zeros(0, int)
    tree = KDTree(
        [
            [np.log(fingerprint.size_mm), *np.log(fingerprint.radii_mm + 0.1 * fingerprint.size_mm)]
            for fingerprint in fingerprints
        ]
    )
    representative = np.arange(len(fingerprints))
    search_radius = (
        COARSE_MESH_TOLERANCE if any(fingerprint.faceted for fingerprint in fingerprints) else SIZE_TOLERANCE
    )
    for index, fingerprint in enumerate(fingerprints):
        neighbours = tree.query_ball_point(tree.data[index], search_radius, p=np.inf, return_sorted=True)
        candidates = (
            other_index
            for other_index in neighbours
            if other_index < index
            and representative[other_index] == other_index
            and (
                np.abs(tree.data[index] - tree.data[other_index]).max() <= SIZE_TOLERANCE
                or _is_coarser(fingerprint, fingerprints[other_index])
                or _is_coarser(fingerprints[other_index], fingerprint)
            )
        )
        representative[index] = next(
            (
                other_index
                for other_index in candidates
                if _are_congruent(fingerprint, fingerprints[other_index])
            ),
            index,
        )
    return np.unique(representative, return_inverse=True)[1]


def has_same_placement(a: GeometryFingerprint, b: GeometryFingerprint) -> bool:
    """Return whether `a` and `b` have the same geometry and the same pose."""
    a, b = _order_coarser_first(a, b)
    return _are_coincident(a, b, np.eye(3), a.centre - b.centre)


def _is_coarser(a: GeometryFingerprint, b: GeometryFingerprint) -> bool:
    """Return whether `a` could be a coarse export of `b`; False for two meshes of similar resolution."""
    return a.faceted and (not b.faceted or 2 * len(a.triangles) < len(b.triangles))


def _order_coarser_first(
    a: GeometryFingerprint, b: GeometryFingerprint
) -> tuple[GeometryFingerprint, GeometryFingerprint]:
    return (b, a) if _is_coarser(b, a) else (a, b)


@lru_cache(maxsize=16)
def _get_triangle_tree(fingerprint: GeometryFingerprint) -> TriangleTree:
    return TriangleTree(fingerprint.vertices, fingerprint.triangles)


def _are_coincident(
    a: GeometryFingerprint, b: GeometryFingerprint, rotation: Floats, translation: Floats
) -> bool:
    """Return whether `a` and `b` coincide with each point p of `a` mapped to `rotation @ p + translation`."""
    a_transformed = a.vertices @ rotation.T + translation
    b_transformed = (b.vertices - translation) @ rotation
    if not _is_coarser(a, b):
        return _is_on_surface(a, a_transformed, b) and _is_on_surface(b, b_transformed, a)
    # A coarse mesh has creases that the part lacks, and chord error between its vertices. The chord error is
    # of the same order as the relative loss of size.
    size_loss = abs(1 - a.size_mm / b.size_mm)
    tolerance = min(TOLERANCE + 10 * size_loss, COARSE_MESH_TOLERANCE)
    return _is_on_surface(a, a_transformed, b, check_outline=False) and _is_on_surface(
        b, b_transformed, a, tolerance
    )


def _is_on_surface(
    fingerprint: GeometryFingerprint,
    transformed_vertices: Floats,
    other: GeometryFingerprint,
    tolerance_fraction: float = TOLERANCE,
    check_outline: bool = True,
) -> bool:
    tolerance = tolerance_fraction * fingerprint.size_mm
    # The boundary of a hole lies on the other surface even if that has no hole, so outlines are compared too.
    if check_outline and len(
        outline_vertices := transformed_vertices[np.unique(fingerprint.outline[fingerprint.outline_sharp])]
    ):
        if not len(other.outline):
            return False
        segments = other.vertices.astype(float), other.outline.astype(np.int64)
        if igl.point_mesh_squared_distance(outline_vertices, *segments)[0].max() > tolerance**2:
            return False
    nearest = _get_triangle_tree(other).find_closest_points(transformed_vertices)
    return bool((nearest.distance_mm <= tolerance + other.sag_mm[nearest.locations.triangle]).all())


def _are_congruent(a: GeometryFingerprint, b: GeometryFingerprint) -> bool:
    if has_same_placement(a, b):
        return True
    a, b = _order_coarser_first(a, b)
    sample_points = a.vertices[:: -(-len(a.vertices) // MAX_SAMPLE_POINTS)].astype(float)
    for rotation in _generate_candidate_rotations(a, b):
        if (
            _get_triangle_tree(b).find_closest_points(sample_points @ rotation.T).distance_mm.max()
            > 30 * TOLERANCE * a.size_mm
        ):
            continue
        if _are_coincident(a, b, rotation, np.zeros(3)) or _are_coincident(
            a, b, *_refine_alignment(sample_points, _get_triangle_tree(b), rotation)
        ):
            return True
    return False


def _generate_candidate_rotations(a: GeometryFingerprint, b: GeometryFingerprint) -> Iterator[Floats]:
    """Yield candidate rotations from `a` to `b`: by principal axes, then by face centres if ambiguous."""
    for signs in ([1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]):
        yield (b.axes.T * signs) @ a.axes
    if np.diff(a.radii_mm).min() > 0.05 * a.radii_mm[-1]:
        return
    tolerance = 3 * TOLERANCE * a.size_mm
    p = a.landmarks[lengths(a.landmarks).argmax()]
    q = a.landmarks[lengths(np.cross(p, a.landmarks)).argmax()]
    if lengths(np.cross(unit_vectors(p), q)) < tolerance:
        return
    p_matches, q_matches = (
        b.landmarks[np.abs(lengths(b.landmarks) - lengths(x)) < tolerance] for x in (p, q)
    )
    pairs = np.argwhere(np.abs(lengths(p_matches[:, None] - q_matches) - lengths(p - q)) < tolerance)
    for i, j in pairs[:MAX_CANDIDATE_POSES]:
        yield _build_orthonormal_frame(p_matches[i], q_matches[j]).T @ _build_orthonormal_frame(p, q)


def _build_orthonormal_frame(first: Floats, second: Floats) -> Floats:
    normal = np.cross(first, second)
    return unit_vectors(np.stack([first, np.cross(normal, first), normal]))


def _refine_alignment(sample_points: Floats, tree: TriangleTree, rotation: Floats) -> tuple[Floats, Floats]:
    """Return the pose after 3 point-to-plane ICP steps, which correct tessellation error in the axes."""
    translation = np.zeros(3)
    for _ in range(3):
        transformed = sample_points @ rotation.T + translation
        nearest = tree.find_closest_points(transformed)
        normal = unit_vectors(compute_area_vectors(tree.vertices[tree.triangles[nearest.locations.triangle]]))
        length_scale = np.abs(transformed).max()
        system = np.hstack([np.cross(transformed, normal) / length_scale, normal])
        step = np.linalg.lstsq(system, dots(nearest.xyz - transformed, normal), rcond=1e-3)[0]
        rotation_update = Rotation.from_rotvec(step[:3] / length_scale).as_matrix()
        rotation, translation = rotation_update @ rotation, rotation_update @ translation + step[3:]
    return rotation, translation
