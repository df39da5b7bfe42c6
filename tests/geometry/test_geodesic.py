import igl
import numpy as np
import pytest

from formrisk.core.surface import Design
from formrisk.geometry.geodesic import distance_from, nearest_covered, vertex_distance
from formrisk.geometry.grid import build_grid
from formrisk.geometry.queries import closest
from formrisk.geometry.topology import lengths
from tests.support import shapes
from tests.support.shapes import build_shape_design


def compute_plane_distance(xyz, source):
    return lengths(xyz - source)


def compute_sphere_distance(xyz, source):
    return 50 * np.arctan2(lengths(np.cross(xyz, source)), xyz @ source)


def compute_cylinder_distance(xyz, source):
    angle = np.angle((xyz[:, 0] + 1j * xyz[:, 1]) / complex(*source[:2]))
    return np.hypot(30 * angle, xyz[:, 2] - source[2])


@pytest.mark.parametrize(
    ("name", "compute_expected"),
    [
        ("plate", compute_plane_distance),
        ("sphere", compute_sphere_distance),
        ("cylinder", compute_cylinder_distance),
    ],
)
def test_distance_to_nearest_source_matches_analytic_geodesic(name, compute_expected):
    design, rng = build_shape_design(name), np.random.default_rng(0)
    for source_count in (1, 1, 3):
        sources = closest(
            design.surface, rng.choice(design.grid.xyz, source_count) + rng.normal(size=(source_count, 3))
        )
        expected = np.min([compute_expected(design.grid.xyz, source) for source in sources.xyz], axis=0)
        np.testing.assert_allclose(distance_from(design, sources.locations), expected, rtol=0.02, atol=0.3)


def test_distance_wraps_around_rim_and_does_not_cross_wall():
    design = build_shape_design("thin_plate")
    x, y, z = design.grid.xyz.T
    unfolded_y = np.where(z > 1.999, y, z - 2 - y)
    for source_y, wraps in ((50, False), (6, True)):
        distance = distance_from(
            design, closest(design.surface, np.array([[100, source_y, 3]])).locations, 20
        )
        expected = np.hypot(x - 100, unfolded_y - source_y)
        np.testing.assert_allclose(distance[expected < 19.6], expected[expected < 19.6], rtol=0.02, atol=0.3)
        assert np.isinf(distance[expected > 20.4]).all()
        assert np.isfinite(distance[z == 0]).any() == wraps


def test_distance_on_filleted_tray_matches_exact_geodesic():
    surface = build_shape_design("tray", 300).surface
    source = np.array([lengths(surface.vertices - [130, 30, -40]).argmin()])
    all_vertices = np.arange(len(surface.vertices))
    expected = igl.exact_geodesic(
        surface.vertices, surface.triangles.astype(np.int64), VS=source, VT=all_vertices
    )
    np.testing.assert_allclose(vertex_distance(surface, source), expected, rtol=0.03, atol=0.3)


def test_distance_to_trim_boundary_of_cylinder():
    surface = build_shape_design("cylinder").surface
    z = surface.vertices[:, 2]
    np.testing.assert_allclose(
        vertex_distance(surface, surface.trim_edges.ravel()), np.minimum(z, 100 - z), rtol=0.02, atol=0.5
    )


def test_distance_is_infinite_without_sources():
    design = build_shape_design("plate")
    assert np.isinf(distance_from(design, design.grid.locations[:0])).all()
    assert np.isinf(vertex_distance(design.surface, np.zeros(0, int))).all()


def test_nearest_covered_node_is_on_same_skin():
    grid = build_shape_design("thin_plate").grid
    x, y, z = grid.xyz.T
    uncovered = (z == 0) & (np.hypot(x - 100, y - 50) < 25)
    nearest = nearest_covered(grid, ~uncovered)
    assert not uncovered[nearest].any()
    assert (z[nearest[uncovered]] == 0).all()
    np.testing.assert_array_equal(nearest[~uncovered], np.flatnonzero(~uncovered))
    with pytest.raises(ValueError, match="`covered`"):
        nearest_covered(grid, np.zeros(len(grid), bool))


def test_disconnected_component_has_infinite_distance_and_euclidean_nearest_node(tmp_path):
    surface = shapes.build_shape_surface(
        shapes.build_compound(shapes.build_box(), shapes.build_box(corner=(101, 0, 0))), tmp_path
    )
    design = Design(surface, build_grid(surface, 200), np.array([0, 0, -1.0]))
    in_first_box = design.grid.xyz[:, 0] < 100.5
    np.testing.assert_array_equal(
        np.isfinite(distance_from(design, design.grid.locations[in_first_box][:1])), in_first_box
    )
    assert in_first_box[nearest_covered(design.grid, in_first_box)].all()
