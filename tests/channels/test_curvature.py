from dataclasses import replace

import numpy as np
import pytest

from formrisk.channels.curvature import Curvature
from formrisk.core.surface import Locations
from tests.channels.probes import build_pocket_block, evaluate_channels
from tests.support.shapes import build_shape_design


@pytest.mark.parametrize(
    ("name", "expected_max", "expected_min"),
    [("sphere", 1 / 50, 1 / 50), ("plate", 0, 0), ("rod", 1 / 30, 0)],
)
def test_constant_curvature_matches_analytic_value(name, expected_max, expected_min):
    actual = evaluate_channels(Curvature(), build_shape_design(name), [(30, 7, 45), (-9, 30, 40)])
    np.testing.assert_allclose(actual["curvature_max"], expected_max, atol=1e-6)
    np.testing.assert_allclose(actual["curvature_min"], expected_min, atol=1e-6)
    np.testing.assert_allclose(actual["curvature_gaussian"], expected_max * expected_min, atol=1e-7)
    np.testing.assert_allclose(
        actual["normal_turning"], (expected_max + expected_min) / 2, rtol=0.4, atol=1e-9
    )


def test_torus_gaussian_curvature_matches_analytic_value():
    design = build_shape_design("torus")
    radius = np.hypot(*design.grid.xyz[:, :2].T)
    expected = (radius - 50) / (15**2 * radius)
    np.testing.assert_allclose(
        evaluate_channels(Curvature(), design)["curvature_gaussian"], expected, atol=2e-5
    )


def test_hole_has_negative_curvature():
    assert evaluate_channels(Curvature(), build_pocket_block(), [(70, 50, 40)])[
        "curvature_min"
    ] == pytest.approx(-1 / 20)


@pytest.mark.parametrize(("name", "point"), [("box", (50, -1, 41)), ("cone", (0, 0, 70))])
def test_sharp_feature_has_invalid_curvature_and_positive_normal_turning(name, point):
    actual = evaluate_channels(Curvature(), build_shape_design(name), [point])
    assert np.isnan([actual["curvature_max"], actual["curvature_gaussian"]]).all()
    assert actual["normal_turning"] > 0.02


@pytest.mark.parametrize("limit", [{"max_distance_mm": 0.01}, {"max_angle_deg": 0.01}])
def test_curvature_is_invalid_beyond_distance_or_angle_limit(limit):
    design = build_shape_design("sphere")
    centroid = Locations(np.array([100]), np.full((1, 3), 1 / 3))
    corner = Locations(np.array([100]), np.eye(1, 3))
    assert np.isfinite(Curvature().compute_principal_curvatures(design, centroid)).all()
    assert np.isnan(Curvature(**limit).compute_principal_curvatures(design, centroid)).all()
    assert np.isfinite(Curvature(**limit).compute_principal_curvatures(design, corner)).all()


def test_mesh_and_analytic_curvature_use_separate_channels():
    analytic_design = build_shape_design("sphere")
    mesh_design = replace(
        analytic_design, surface=replace(analytic_design.surface, curvature_source="discrete")
    )
    assert np.isnan(evaluate_channels(Curvature(), analytic_design)["mesh_curvature_max"]).all()
    actual = evaluate_channels(Curvature(), mesh_design)
    assert np.isnan([actual["curvature_max"], actual["curvature_min"], actual["curvature_gaussian"]]).all()
    assert np.nanmedian(actual["mesh_curvature_max"]) == pytest.approx(1 / 50)
