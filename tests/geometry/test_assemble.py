"""Compare assembled surfaces with the analytic properties of their source shapes."""

import numpy as np
import pytest

from formrisk.core.records import digest
from formrisk.geometry.queries import closest
from formrisk.geometry.topology import (
    compute_area_vectors,
    dots,
    find_twin_half_edges,
    half_edge_ends,
    lengths,
)
from tests.support import shapes
from tests.support.shapes import build_shape_design, build_shape_surface


def get_corners(surface):
    return surface.vertices[surface.triangles]


def compute_trim_length(surface):
    start, end = surface.vertices[surface.trim_edges.T]
    return lengths(end - start).sum()


def get_curvature_near(surface, point):
    locations = closest(surface, np.array([point])).locations
    return locations.interpolate_corners(surface.corner_curvature[locations.triangle])[0]


def test_sphere_has_analytic_curvature_and_normals():
    surface = build_shape_design("sphere").surface
    assert surface.corner_curvature_valid.all()  # the poles too
    np.testing.assert_allclose(surface.corner_curvature, 1 / 50, rtol=1e-4)
    np.testing.assert_allclose(surface.corner_normal, get_corners(surface) / 50, atol=1e-3)
    np.testing.assert_allclose(lengths(surface.vertices), 50, atol=0.02)


def test_cylinder_seam_is_neither_trim_nor_junction():
    surface = build_shape_design("cylinder").surface
    assert surface.corner_curvature_valid.all()
    np.testing.assert_allclose(surface.corner_curvature - [1 / 30, 0], 0, atol=1e-7)
    np.testing.assert_allclose(lengths(surface.vertices[:, :2]), 30, atol=0.02)
    assert compute_trim_length(surface) == pytest.approx(4 * np.pi * 30, rel=1e-3)
    assert not len(surface.junction_edges)
    u, v = np.moveaxis(surface.corner_uv, 2, 0)
    np.testing.assert_allclose(
        np.stack([30 * np.cos(u), 30 * np.sin(u), v], axis=2), get_corners(surface), atol=0.02
    )


def test_torus_has_analytic_curvature_and_area():
    surface = build_shape_design("torus").surface
    axis_distance = lengths(get_corners(surface)[..., :2])
    np.testing.assert_allclose(surface.corner_curvature[..., 0], 1 / 15, rtol=1e-5)
    np.testing.assert_allclose(
        surface.corner_curvature[..., 1], (axis_distance - 50) / (15 * axis_distance), atol=2e-5
    )
    assert surface.triangle_areas().sum() == pytest.approx(4 * np.pi**2 * 50 * 15, rel=1e-3)


def test_curvature_is_invalid_only_at_apex_and_sharp_junction():
    surface = build_shape_design("cone").surface
    z, axis_distance = get_corners(surface)[..., 2], lengths(get_corners(surface)[..., :2])
    singular = (z > 60 - 1e-6) | ((z < 1e-6) & (axis_distance > 29.97))
    np.testing.assert_array_equal(surface.corner_curvature_valid, ~singular)


def test_hole_and_boss_have_opposite_curvature_signs(tmp_path):
    drilled = shapes.cut_shape(shapes.build_box(), shapes.build_rod(10, 60, (25, 30, -10)))
    surface = build_shape_surface(
        shapes.fuse_shapes(drilled, shapes.build_rod(10, 20, (75, 30, 40))), tmp_path
    )
    np.testing.assert_allclose(get_curvature_near(surface, (35, 30, 20)), [0, -0.1], atol=1e-6)
    np.testing.assert_allclose(get_curvature_near(surface, (85, 30, 50)), [0.1, 0], atol=1e-6)
    midpoints = surface.vertices[surface.junction_edges].mean(axis=1)
    at_boss_base = lengths(midpoints - [75, 30, 40]) < 11
    np.testing.assert_allclose(
        surface.junction_dihedral, np.where(at_boss_base, -np.pi / 2, np.pi / 2), atol=1e-4
    )


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("draw", [-1, 1])
def test_open_shell_normals_oppose_draw_direction(tmp_path, reverse, draw):
    shell = shapes.build_tray().Reversed() if reverse else shapes.build_tray()
    surface = build_shape_surface(shell, tmp_path, draw_direction=(0, 0, draw))
    assert (surface.corner_normal[..., 2] * draw).max() < 1e-5
    assert not surface.face_closed.any()
    assert get_curvature_near(surface, (120, 2, -38)).sum() == pytest.approx(draw / 8)


def test_cavity_normals_point_into_cavity(tmp_path):
    surface = build_shape_surface(
        shapes.cut_shape(shapes.build_box(), shapes.build_box(20, 20, 20, (10, 10, 10))), tmp_path
    )
    volume = dots(get_corners(surface)[:, 0], compute_area_vectors(get_corners(surface))).sum() / 3
    assert volume == pytest.approx(100 * 60 * 40 - 20**3)


def test_fillet_junction_has_zero_dihedral():
    surface = build_shape_design("tray").surface
    assert np.median(np.abs(surface.junction_dihedral)) < 1e-4
    assert (surface.junction_faces[:, 0] != surface.junction_faces[:, 1]).all()
    assert compute_trim_length(surface) == pytest.approx(640 - 64 + 2 * 2 * np.pi * 8, rel=1e-3)


@pytest.mark.parametrize("name", ["plate", "thin_plate", "rod", "cone", "sphere", "tray"])
def test_mesh_is_conforming_and_winding_matches_normals(name):
    surface = build_shape_design(name).surface
    ends = half_edge_ends(surface.triangles)
    twin = find_twin_half_edges(ends)
    assert twin.min() == (-1 if name in ("plate", "tray") else 0)
    np.testing.assert_array_equal(ends[twin >= 0], ends[twin[twin >= 0], ::-1])
    assert dots(compute_area_vectors(get_corners(surface)), surface.corner_normal.mean(axis=1)).min() > 0


def test_refinement_bounds_vertex_count_and_edge_length_on_slivers(tmp_path):
    strip = shapes.cut_shape(shapes.build_plate(2000, 100), shapes.build_rod(5, 10, (30, 50, -5)))
    surface = build_shape_surface(strip, tmp_path, vertices=10_000)
    assert 7_000 < len(surface.vertices) < 15_000
    start, end = surface.vertices[half_edge_ends(surface.triangles).T]
    assert lengths(end - start).max() < 1.6 * np.sqrt(200_000 / 10_000)


def test_reading_is_deterministic():
    assert digest(build_shape_design.__wrapped__("tray")) == digest(build_shape_design("tray"))
