"""A simulated formed part, its revisions, and simulated scans of them."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from formrisk.core.arrays import transform_points
from formrisk.core.evidence import Evidence
from formrisk.core.settings import GridSettings, RegistrationSettings
from formrisk.core.surface import Locations
from formrisk.intake.cad import read_design
from formrisk.registration import register_scan


def _smoothstep(distance_mm, transition_mm):
    t = np.clip(distance_mm / transition_mm, 0, 1)
    return t * t * (3 - 2 * t)


def _compute_distance_inside_box(x, y, x0, x1, y0, y1, corner_radius=25):
    dx = np.maximum(x0 + corner_radius - x, x - x1 + corner_radius)
    dy = np.maximum(y0 + corner_radius - y, y - y1 + corner_radius)
    return corner_radius - np.hypot(np.maximum(dx, 0), np.maximum(dy, 0)) - np.minimum(np.maximum(dx, dy), 0)


@cache
def build_formed_design(length=600, width=400, depth=60, wall=0.0, bosses=(25, 15), nodes=3000):
    """Build a flanged tray with its flange at z = 0 and two different bosses on its floor.

    A nonzero `wall` makes it a solid of that thickness. Without bosses, it is symmetric under a 180 degree
    rotation.
    """
    x, y = np.meshgrid(np.arange(0, length + 1, 5.0), np.arange(0, width + 1, 5.0), indexing="ij")
    z = -depth * _smoothstep(_compute_distance_inside_box(x, y, 30, length - 30, 30, width - 30), 25)
    z += bosses[0] * _smoothstep(_compute_distance_inside_box(x, y, 90, 260, 90, 190), 20)
    z += bosses[1] * _smoothstep(_compute_distance_inside_box(x, y, 380, 470, 150, 320), 20)
    index = np.arange(x.size).reshape(x.shape)
    a, b, c, d = (
        corners.ravel() for corners in (index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:])
    )
    mesh = trimesh.Trimesh(
        np.column_stack([x.ravel(), y.ravel(), z.ravel()]), np.r_[np.c_[a, b, c], np.c_[a, c, d]]
    )
    if wall:
        boundary = np.r_[index[:-1, 0], index[-1, :-1], index[:0:-1, -1], index[0, :0:-1]]
        next_boundary, vertex_count = np.roll(boundary, -1), x.size
        rim = np.r_[
            np.c_[next_boundary, boundary, boundary + vertex_count],
            np.c_[next_boundary, boundary + vertex_count, next_boundary + vertex_count],
        ]
        vertices = np.r_[mesh.vertices, mesh.vertices - wall * mesh.vertex_normals]
        mesh = trimesh.Trimesh(vertices, np.r_[mesh.faces, mesh.faces[:, ::-1] + vertex_count, rim])
    with tempfile.TemporaryDirectory() as directory:
        mesh.export(path := Path(directory) / "formed.ply")
        return read_design(path, GridSettings(nodes=nodes), (0, 0, -1)).design


def simulate_scan(design, point_count=12_000, side=0, deviation_function=None, noise_std=0.1, seed=0):
    """Return scan points in the CAD frame. `side` 1 samples only upward faces, and -1 downward faces.

    `deviation_function(xyz)` gives the deviation along the normal.
    """
    rng, surface = np.random.default_rng(seed), design.surface
    area = surface.triangle_areas()
    if side:
        area = area * (side * surface.corner_normal[..., 2].mean(axis=1) > 0.1)
    locations = Locations(
        rng.choice(len(area), point_count, p=area / area.sum()), rng.dirichlet(np.ones(3), point_count)
    )
    xyz = surface.positions(locations)
    height = rng.normal(0, noise_std, point_count) + (deviation_function(xyz) if deviation_function else 0)
    return xyz + height[:, None] * surface.normals(locations)


def build_bump_function(centre, radius, height):
    return lambda xyz: height * _smoothstep(radius - np.hypot(*(xyz[:, :2] - centre).T), radius / 2)


def bend_points(points, start_x, degrees, bend_length_mm=100):
    """Bend the points beyond `start_x` upward by `degrees`, over an arc of `bend_length_mm`."""
    radius = bend_length_mm / np.radians(degrees)
    distance_past_start = np.maximum(points[:, 0] - start_x, 0)
    angle = np.minimum(distance_past_start, bend_length_mm) / radius
    straight_length = np.maximum(distance_past_start - bend_length_mm, 0)
    point_radius = radius - points[:, 2]
    x = np.minimum(points[:, 0], start_x) + point_radius * np.sin(angle) + straight_length * np.cos(angle)
    return np.column_stack(
        [x, points[:, 1], radius - point_radius * np.cos(angle) + straight_length * np.sin(angle)]
    )


def build_random_pose(seed):
    rng, pose = np.random.default_rng(seed), np.eye(4)
    pose[:3, :3], pose[:3, 3] = Rotation.random(rng=rng).as_matrix(), rng.uniform(-1000, 1000, 3)
    return pose


def write_ply(path, points):
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(points)}\n{axes}end_header\n"
    path.write_bytes(header.encode() + np.asarray(points, "<f4").tobytes())
    return path


def to_scanner_frame(points, pose):
    """Transform CAD `points` to the frame of a scanner whose `scan_to_cad` is `pose`."""
    return transform_points(np.linalg.inv(pose), points)


def register_points(design, points, regions=None, tolerance_mm=None, **evidence):
    with tempfile.TemporaryDirectory() as directory:
        scan = write_ply(Path(directory) / "scan.ply", points)
        settings = RegistrationSettings(tolerance_mm=tolerance_mm)
        return register_scan(design, Evidence(scan=scan, **evidence), settings, regions or {})


def compute_pose_error_mm(registration, points, pose):
    """Return the mean distance between `points` under the estimated pose and under the true `pose`."""
    estimated_points = transform_points(registration.scan_to_cad @ registration.convention, points)
    return np.linalg.norm(estimated_points - transform_points(pose, points), axis=1).mean()
