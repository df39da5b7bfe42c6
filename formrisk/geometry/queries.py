"""Closest points and ray hits on a surface."""

import igl
import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene

from formrisk.core.arrays import Bools, Floats, Ints, unit_vectors
from formrisk.core.records import record
from formrisk.core.surface import Locations, Surface
from formrisk.geometry.topology import cache_per_surface, dots

_CHUNK_SIZE = 8192


@record
class Nearest:
    locations: Locations  # (n,)
    xyz: Floats  # (n, 3)
    distance_mm: Floats  # (n,) never negative


@record
class Hits:
    hit: Bools  # (n,)
    locations: Locations  # (n,) a corner of triangle 0 where the ray misses
    distance_mm: Floats  # (n,) infinite where the ray misses


class TriangleTree:
    """An AABB tree for closest-point queries on any triangle mesh."""

    def __init__(self, vertices: Floats, triangles: Ints) -> None:
        self.vertices = np.ascontiguousarray(vertices, np.float64)
        self.triangles = np.ascontiguousarray(triangles, np.int64)
        self._get_triangle_tree = igl.AABB()
        self._get_triangle_tree.init(self.vertices, self.triangles)

    def find_closest_points(self, points: Floats) -> Nearest:
        points = np.ascontiguousarray(points, np.float64).reshape(-1, 3)
        if not np.isfinite(points).all():
            raise ValueError("`points` contains NaN or infinity; expected finite coordinates.")
        if len(points) <= _CHUNK_SIZE:
            return self._query_chunk(points)
        # Nearby points query the same triangles, so spatially sorted chunks improve CPU cache locality.
        point_count, order = len(points), _argsort_by_cell(points)
        triangle, weights = np.empty(point_count, np.int32), np.empty((point_count, 3))
        xyz, distance = np.empty((point_count, 3)), np.empty(point_count)
        for rows in np.split(order, range(_CHUNK_SIZE, point_count, _CHUNK_SIZE)):
            nearest = self._query_chunk(points.take(rows, 0))
            triangle[rows], weights[rows] = nearest.locations.triangle, nearest.locations.barycentric
            xyz[rows], distance[rows] = nearest.xyz, nearest.distance_mm
        return Nearest(Locations(triangle, weights), xyz, distance)

    def _query_chunk(self, points: Floats) -> Nearest:
        squared_distance, triangle, xyz = self._get_triangle_tree.squared_distance(
            self.vertices, self.triangles, points
        )
        a, b, c = (self.vertices.take(corner, 0) for corner in self.triangles.take(triangle, 0).T)
        normal = np.cross(b - a, c - a)
        scale = dots(normal, normal) + 1e-300
        u, v = dots(np.cross(xyz - a, c - a), normal) / scale, dots(np.cross(b - a, xyz - a), normal) / scale
        return Nearest(_build_locations(triangle, u, v), xyz, np.sqrt(squared_distance))


def closest(surface: Surface, points: Floats) -> Nearest:
    """Return the closest point on `surface` to each of `points` (n, 3)."""
    return _get_triangle_tree(surface).find_closest_points(points)


def cast_rays(surface: Surface, origins: Floats, directions: Floats) -> Hits:
    """Return each ray's first hit on either side of `surface`.

    `origins` and `directions` broadcast to (n, 3).
    """
    scene, scene_origin = _get_embree_scene(surface)
    ray_origins, ray_directions = np.broadcast_arrays(
        np.atleast_2d(origins) - scene_origin, unit_vectors(np.asarray(directions))
    )
    intersections = scene.run(
        np.ascontiguousarray(ray_origins, np.float32),
        np.ascontiguousarray(ray_directions, np.float32),
        output=1,
    )
    hit = intersections["primID"] >= 0
    locations = _build_locations(*(np.where(hit, intersections[name], 0) for name in ("primID", "u", "v")))
    return Hits(hit, locations, np.where(hit, intersections["tfar"].astype(float), np.inf))


def _argsort_by_cell(points: Floats) -> Ints:
    """Return indices that sort `points` by cell, 32 per axis. NumPy sorts 16-bit keys in linear time."""
    x, y, z = (((a - a.min()) * (31.99 / (np.ptp(a) + 1e-9))).astype(np.uint16) for a in points.T)
    return np.argsort(x << 10 | y << 5 | z, kind="stable")


def _build_locations(triangle: Ints, u: Floats, v: Floats) -> Locations:
    weights = np.clip(np.stack([1 - u - v, u, v], axis=1, dtype=float), 0, 1)
    return Locations(triangle.astype(np.int32), weights / weights.sum(axis=1, keepdims=True))


@cache_per_surface
def _get_triangle_tree(surface: Surface) -> TriangleTree:
    return TriangleTree(surface.vertices, surface.triangles)


@cache_per_surface
def _get_embree_scene(surface: Surface) -> tuple[EmbreeScene, Floats]:
    # Embree uses float32, so the part is centred on the origin to preserve precision.
    scene_origin = surface.vertices.mean(axis=0)
    scene = EmbreeScene(robust=True)
    TriangleMesh(
        scene, (surface.vertices - scene_origin).astype(np.float32), surface.triangles.astype(np.int32)
    )
    # A ray exactly through an edge can miss both triangles, which is common with regular rays on a regular
    # mesh. Ray origins are therefore offset by 1e-6 of the part's size.
    return scene, scene_origin + 1e-6 * np.ptp(surface.vertices, axis=0).max() * np.array([0.57, 0.31, 0.76])
