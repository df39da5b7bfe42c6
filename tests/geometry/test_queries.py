from operator import attrgetter

import numpy as np
import pytest

from formrisk.core.arrays import unit_vectors
from formrisk.geometry.queries import cast_rays, closest
from formrisk.geometry.topology import lengths
from tests.support.shapes import build_shape_design


def test_closest_points_on_sphere_match_analytic_distance():
    surface, points = build_shape_design("sphere").surface, np.random.default_rng(0).normal(0, 40, (500, 3))
    nearest = closest(surface, points)
    np.testing.assert_allclose(nearest.distance_mm, np.abs(lengths(points) - 50), atol=0.05)
    np.testing.assert_allclose(surface.positions(nearest.locations), nearest.xyz, atol=1e-9)


@pytest.mark.parametrize("std", [(40, 40, 40), (40, 0, 0)])
def test_chunked_query_matches_unchunked_queries(std):
    surface = build_shape_design("sphere").surface
    points = np.random.default_rng(0).normal(30, std, (9000, 3))
    full_result, *half_results = (closest(surface, part) for part in (points, *np.split(points, 2)))
    for get_field in map(attrgetter, ("xyz", "distance_mm", "locations.triangle", "locations.barycentric")):
        np.testing.assert_array_equal(
            get_field(full_result), np.concatenate([get_field(half) for half in half_results])
        )


def test_closest_accepts_zero_or_one_point_and_rejects_nan():
    surface = build_shape_design("plate").surface
    assert closest(surface, np.array([[-3, 0, 4]])).distance_mm == pytest.approx([5])
    assert not len(closest(surface, np.zeros((0, 3))).locations)
    with pytest.raises(ValueError, match="`points`"):
        closest(surface, np.full((1, 3), np.nan))


def test_rays_return_first_hit_far_from_origin():
    translation = np.eye(4)
    translation[:3, 3] = 1e6
    surface = build_shape_design("thin_plate").moved(translation).surface
    hits = cast_rays(surface, 1e6 + np.array([[30.1, 40.2, 10], [300, 40, 10]]), np.array([0, 0, -5]))
    assert hits.hit.tolist() == [True, False]
    np.testing.assert_allclose(hits.distance_mm, [8, np.inf], atol=1e-3)
    np.testing.assert_allclose(surface.positions(hits.locations)[0] - 1e6, [30.1, 40.2, 2], atol=1e-3)


def test_rays_through_vertices_always_hit():
    surface = build_shape_design("sphere").surface
    assert cast_rays(surface, np.zeros(3), unit_vectors(surface.vertices)).hit.all()
