"""Join patches into one oriented surface, and find its trim boundary and its junctions."""

from dataclasses import replace

import numpy as np

from formrisk.core.arrays import Bools, Floats, Ints
from formrisk.core.messages import Message
from formrisk.core.surface import Surface
from formrisk.geometry.clusters import compute_morton_order
from formrisk.geometry.patches import Patches
from formrisk.geometry.topology import (
    components,
    compute_area_vectors,
    distinct,
    dots,
    find_twin_half_edges,
    get_next_half_edges,
    half_edge_ends,
    lengths,
    pair_keys,
)

SHARP_RADIANS = np.radians(5)  # exported fillets deviate from tangency by 1 to 2 degrees
# A shell is oriented by the draw direction if its signed projected area exceeds this fraction of the
# unsigned.
MIN_FACING_FRACTION = 0.05


def assemble_surface(patches: Patches, draw_direction: Floats) -> Surface:
    points = patches.points
    # Morton order improves CPU cache locality in every later traversal of the mesh.
    used_vertices = distinct(patches.vertex[patches.triangles].ravel())
    vertices = np.empty((patches.vertex.max() + 1, 3))
    vertices[patches.vertex] = points.xyz
    used_vertices = used_vertices[
        compute_morton_order(vertices[used_vertices], np.zeros(len(used_vertices), int))
    ]
    new_index = np.zeros(patches.vertex.max() + 1, np.int32)
    new_index[used_vertices] = np.arange(len(used_vertices))
    vertices, vertex = vertices[used_vertices], new_index[patches.vertex]
    patches = replace(
        patches, triangles=patches.triangles[np.argsort(vertex[patches.triangles[:, 0]], kind="stable")]
    )
    face = points.face[patches.triangles[:, 0]].astype(np.int32)

    is_flipped, is_closed = _orient_faces(patches, vertices, vertex[patches.triangles], face, draw_direction)
    corners = np.where(is_flipped[face, None], patches.triangles[:, ::-1], patches.triangles)
    triangles = vertex[corners]
    normal = np.where(is_flipped[points.face, None], -points.normal, points.normal)
    curvature = np.where(is_flipped[points.face, None], -points.curvature[:, ::-1], points.curvature)

    ends = half_edge_ends(triangles)
    twin = find_twin_half_edges(ends)
    first, second = _find_junction_half_edges(ends, twin, face)
    dihedral = compute_dihedral_angles(ends, normal[corners.ravel()], first, second)
    edge_vector = vertices[ends[first, 1]] - vertices[ends[first, 0]]
    is_convex = (
        dots(np.cross(normal[corners.ravel()[first]], normal[corners.ravel()[second]]), edge_vector) >= 0
    )

    component_count = components(len(vertices), ends).max() + 1
    component_messages = (
        (Message("geometry.disconnected_surface", component_count=component_count),)
        if component_count > 1
        else ()
    )

    on_sharp_junction = np.zeros(len(vertices), bool)
    on_sharp_junction[ends[first[dihedral > SHARP_RADIANS]]] = True
    curvature_valid = ~on_sharp_junction[triangles] & np.isfinite(curvature.sum(axis=1))[corners]
    return Surface(
        vertices=vertices,
        triangles=triangles,
        cad_face=face,
        corner_uv=points.uv.astype(np.float32)[corners],
        corner_normal=normal.astype(np.float32)[corners],
        corner_curvature=np.where(curvature_valid[..., None], curvature.astype(np.float32)[corners], 0),
        corner_curvature_valid=curvature_valid,
        trim_edges=ends[twin == -1],
        junction_edges=ends[first],
        junction_faces=np.stack([face[first // 3], face[second // 3]], axis=1),
        junction_dihedral=np.where(is_convex, dihedral, -dihedral).astype(np.float32),
        face_names=patches.face_names,
        face_closed=is_closed,
        curvature_source="analytic" if patches.evaluate else "discrete",
        source_unit=patches.source_unit,
        messages=patches.messages + component_messages,
    )


def compute_dihedral_angles(ends: Ints, corner_normal: Floats, first: Ints, second: Ints) -> Floats:
    """Return the angle in radians between the faces of half-edges `first` and `second`, for any winding.

    The result is the minimum over the edge's two ends, because one end may be an apex with no defined normal.
    """
    is_inconsistent = ends[first, 0] == ends[second, 0]
    a = corner_normal[np.stack([first, get_next_half_edges(first)])]
    b = corner_normal[np.stack([get_next_half_edges(second), second])]
    b = np.where(is_inconsistent[:, None], -b[::-1], b)
    return np.arctan2(lengths(np.cross(a, b)), dots(a, b)).min(axis=0)


def find_consistent_orientation(item_count: int, pairs: Ints, is_inconsistent: Bools) -> tuple[Ints, Bools]:
    """Return each item's connected component, and whether to flip it so that all `pairs` are consistent.

    This builds the orientation double cover: each item has a front and a back node, and matching sides are
    linked. An orientable component then has two copies, of which one is selected.
    """
    a, b = pairs.T
    links = np.concatenate([[2 * a, 2 * b + is_inconsistent], [2 * a + 1, 2 * b + ~is_inconsistent]], axis=1)
    front, back = components(2 * item_count, links.T).reshape(-1, 2).T
    return np.unique(np.minimum(front, back), return_inverse=True)[1], back < front


def _orient_faces(
    patches: Patches, vertices: Floats, triangles: Ints, face: Ints, draw_direction: Floats
) -> tuple[Bools, Bools]:
    """Return, for each face, whether to flip its normal and whether its shell is closed."""
    ends = half_edge_ends(triangles)
    twin = find_twin_half_edges(ends)
    half_edges = np.flatnonzero((twin >= 0) & (np.repeat(face, 3) != face[twin // 3]))
    pairs = np.stack([face[half_edges // 3], face[twin[half_edges] // 3]], axis=1)
    shell, is_flipped = find_consistent_orientation(
        len(patches.face_names), pairs, ends[half_edges, 0] == ends[twin[half_edges], 0]
    )

    def sum_by_shell(values: Floats) -> Floats:
        return np.bincount(shell[face], values, shell.max() + 1).astype(float)

    corners = vertices[triangles]
    area_vector = compute_area_vectors(corners) * np.where(is_flipped, -1, 1)[face, None]
    area, centre = lengths(area_vector), corners.mean(axis=1)
    shell_centre = np.stack([sum_by_shell(area * axis) for axis in centre.T], axis=1) / (
        sum_by_shell(area)[:, None] + 1e-300
    )
    volume = sum_by_shell(dots(centre - shell_centre[shell[face]], area_vector))
    facing_area = -sum_by_shell(area_vector @ draw_direction)
    is_closed = sum_by_shell((twin == -1).reshape(-1, 3).any(axis=1)) == 0
    is_closed[shell[patches.face_solid >= 0]] = True
    orient_by_draw = ~is_closed & (
        np.abs(facing_area)
        > MIN_FACING_FRACTION * sum_by_shell(np.abs(area_vector @ draw_direction)) + 1e-3 * sum_by_shell(area)
    )
    flip_shell = np.where(orient_by_draw, facing_area, volume) < 0

    # Every shell of a solid except the largest bounds a cavity, so its normals point into the cavity.
    solid = np.full(len(volume), -1)
    solid[shell] = patches.face_solid
    max_volume = np.zeros(solid.max() + 2)
    np.maximum.at(max_volume, solid, np.abs(volume))
    flip_shell ^= (solid >= 0) & (np.abs(volume) < max_volume[solid])
    return is_flipped ^ flip_shell[shell], is_closed[shell]


def _find_junction_half_edges(ends: Ints, twin: Ints, face: Ints) -> tuple[Ints, Ints]:
    """Return the pairs of half-edges shared by different faces, including those on non-manifold edges."""
    first = np.flatnonzero(twin > np.arange(len(twin)))
    non_manifold = np.flatnonzero(twin == -2)
    non_manifold = non_manifold[np.argsort(pair_keys(ends[non_manifold]), kind="stable")]
    same_edge = np.flatnonzero(np.diff(pair_keys(ends[non_manifold])) == 0)
    first, second = (
        np.concatenate([first, non_manifold[same_edge]]),
        np.concatenate([twin[first], non_manifold[same_edge + 1]]),
    )
    faces_differ = face[first // 3] != face[second // 3]
    return first[faces_differ], second[faces_differ]
