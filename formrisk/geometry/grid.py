"""Build a design's grid: the centres of geodesic Voronoi cells of its surface, and their dual triangles."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from formrisk.core.arrays import Bools, Floats, Ints
from formrisk.core.surface import Grid, Locations, Surface
from formrisk.geometry.clusters import GraphPartition, build_euclidean_graph, partition_graph
from formrisk.geometry.patches import is_nondegenerate
from formrisk.geometry.topology import (
    build_vertex_corner_matrix,
    dots,
    find_row_entries,
    half_edge_ends,
    least_by,
    lengths,
    pair_keys,
    sum_by,
    unique_edges,
)

VERTICES_PER_NODE = 5  # fewer vertices give irregular cells
MAX_PATH_STRETCH = 1.25  # approximate upper bound on the ratio of edge-path length to geodesic distance


def build_grid(surface: Surface, nodes: int, *, every_face: bool = False) -> Grid:
    """Return a grid with `nodes` nodes.

    The count is higher if needed to give each connected component (with `every_face`, each CAD face) a node.
    It is lower only if `surface` has fewer than `nodes` vertices.
    """
    xyz, triangles = surface.vertices, surface.triangles
    triangle_area = surface.triangle_areas()
    area = np.bincount(triangles.ravel(), np.repeat(triangle_area / 3, 3), len(xyz)).astype(float)
    mesh_edges = unique_edges(half_edge_ends(triangles))
    on_junction = np.zeros(len(xyz), bool)
    on_junction[surface.junction_edges] = True
    is_sharp = np.bincount(triangles[~surface.corner_curvature_valid], minlength=len(xyz)) > 0
    is_sharp[surface.trim_edges] = True

    face_seed = _select_face_seeds(surface, triangle_area, on_junction) if every_face else np.zeros(0, int)
    cells = partition_graph(
        xyz,
        area,
        build_euclidean_graph(xyz, mesh_edges),
        nodes,
        group_labels=_classify_normal_directions(surface),
        seed_penalty_mm=is_sharp * 0.3 * np.sqrt(area.sum() / nodes),
        pinned=face_seed[face_seed >= 0],
    )
    required_face = np.full(len(xyz), -1)
    required_face[face_seed[face_seed >= 0]] = np.flatnonzero(face_seed >= 0)
    locations = _locate_nodes(
        surface, cells.seed, triangle_area, required_face[cells.seed], is_sharp[cells.seed]
    )
    position, normal = surface.positions(locations), surface.normals(locations)
    edges, edge_length = _build_grid_edges(xyz, mesh_edges, cells, position, normal)
    return Grid(
        locations=locations,
        xyz=position,
        normal=normal,
        area=np.bincount(cells.label, area).astype(float),
        cad_face=surface.cad_face[locations.triangle],
        faces=_build_dual_triangles(cells.label[triangles]),
        edges=edges,
        edge_length_mm=edge_length,
        vertex_node=cells.label,
    )


def _classify_normal_directions(surface: Surface) -> Ints:
    """Return the signed axis (0 to 5) nearest to each vertex normal. Opposite skins always differ."""
    corners = build_vertex_corner_matrix(surface)
    normal = surface.corner_normal.reshape(-1, 3)[corners.indices[corners.indptr[:-1]]]
    return np.hstack([normal, -normal]).argmax(axis=1)


def _select_face_seeds(surface: Surface, triangle_area: Floats, on_junction: Bools) -> Ints:
    """Return a distinct vertex near the centroid of each CAD face; -1 for a face with no triangle."""
    face_count, vertex = len(surface.face_names), surface.triangles.ravel()
    face, weight, xyz = np.repeat(surface.cad_face, 3), np.repeat(triangle_area, 3), surface.vertices[vertex]
    face_centre = sum_by(face, xyz * weight[:, None], face_count) / (
        np.bincount(face, weight, face_count)[:, None] + 1e-300
    )
    interior = np.flatnonzero(~on_junction[vertex])
    nearest = least_by(face[interior], lengths(xyz - face_centre[face])[interior], face_count)
    seed = np.concatenate([vertex[interior], [-1]])[nearest]
    # A face with no interior vertex is assigned a boundary vertex by bipartite matching.
    needs_seed = seed[face] < 0
    candidates = csr_array(
        (np.ones(needs_seed.sum()), (face[needs_seed], vertex[needs_seed])),
        shape=(face_count, len(on_junction)),
    )
    return np.where(seed < 0, maximum_bipartite_matching(candidates, perm_type="column"), seed)


def _locate_nodes(
    surface: Surface, seed: Ints, triangle_area: Floats, required_face: Ints, is_sharp: Bools
) -> Locations:
    """Return each node's location: its seed, moved into an adjacent triangle if on a sharp or trim edge."""
    corners = build_vertex_corner_matrix(surface)
    node, entry = find_row_entries(corners, seed)
    corner = corners.indices[entry]
    on_other_face = (required_face[node] >= 0) & (surface.cad_face[corner // 3] != required_face[node])
    corner = corner[least_by(node, np.where(on_other_face, np.inf, -triangle_area[corner // 3]), len(seed))]
    seed_weights = np.eye(3)[corner % 3]
    return Locations(
        (corner // 3).astype(np.int32), np.where(is_sharp[:, None], 0.15 + 0.55 * seed_weights, seed_weights)
    )


def _build_grid_edges(
    xyz: Floats, mesh_edges: Ints, cells: GraphPartition, position: Floats, normal: Floats
) -> tuple[Ints, Floats]:
    """Return the pairs of adjacent cells, and the estimated geodesic distance between their nodes."""
    a, b = mesh_edges[cells.label[mesh_edges[:, 0]] != cells.label[mesh_edges[:, 1]]].T
    pairs = np.sort(np.stack([cells.label[a], cells.label[b]], axis=1))
    path_length = cells.distance[a] + lengths(xyz[a] - xyz[b]) + cells.distance[b]
    keys, edge = np.unique(pair_keys(pairs), return_inverse=True)
    shortest = least_by(edge, path_length, len(keys))
    edges, path_length = pairs[shortest], path_length[shortest]
    chord = lengths(position[edges[:, 0]] - position[edges[:, 1]])
    normal_angle = np.arccos(np.clip(dots(normal[edges[:, 0]], normal[edges[:, 1]]), -1, 1))
    # The arc length from the normals is exact on a plane or a sphere. Elsewhere `path_length` bounds it.
    arc = np.clip(chord / np.sinc(normal_angle / (2 * np.pi)), path_length / MAX_PATH_STRETCH, path_length)
    return edges, np.maximum(arc, chord)


def _build_dual_triangles(corner_node: Ints) -> Ints:
    """Return a triangle for each three cells that meet. Duplicate triangles enclose no volume and cancel."""
    faces = corner_node[is_nondegenerate(corner_node)]
    sorted_faces = np.sort(faces).astype(np.int64)
    keys = sorted_faces[:, 0] << 42 | sorted_faces[:, 1] << 21 | sorted_faces[:, 2]
    _, first_index, occurrence_count = np.unique(keys, return_index=True, return_counts=True)
    return faces[first_index[occurrence_count % 2 == 1]]
