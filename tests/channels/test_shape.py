import numpy as np
import pytest

from formrisk.channels.shape import Shape
from tests.channels.probes import build_pocket_block, build_thin_cup, build_two_plates, evaluate_channels
from tests.support.shapes import build_shape_design


def test_flat_plate_has_zero_shape_channels():
    actual = evaluate_channels(Shape(), build_shape_design("plate"))
    np.testing.assert_allclose(actual.pop("part_size"), np.sqrt(200 * 100), rtol=1e-5)
    np.testing.assert_allclose(actual.pop("opening_view"), 1, atol=1e-6)
    for name, values in actual.items():
        np.testing.assert_allclose(values, 0, atol=1e-5, err_msg=name)


def test_round_pocket_floor_matches_analytic_values():
    actual = {
        name: values[0]
        for name, values in evaluate_channels(Shape(), build_pocket_block(), [(50, 50, 20)]).items()
    }
    assert (actual["draw_depth"], actual["floor_height"]) == pytest.approx((40, 20))
    assert actual["depth_fraction"] == pytest.approx(2 / 3)
    # view factor from a point to a coaxial disc
    assert actual["opening_view"] == pytest.approx(20**2 / (20**2 + 40**2), abs=0.04)
    assert actual["rim_distance"] == pytest.approx(40 + 20, rel=0.12)
    assert actual["relief_coarse"] > 0 < actual["concavity_coarse"]


def test_contact_curvature_on_pocket_floor_is_inverse_wall_distance():
    x, y, z = build_pocket_block().grid.xyz.T
    wall_distance_mm = 20 - np.hypot(x - 50, y - 50)
    floor = (np.abs(z - 20) < 1e-6) & (wall_distance_mm > 12)
    assert floor.sum() > 5
    np.testing.assert_allclose(
        evaluate_channels(Shape(), build_pocket_block())["contact_curvature"][floor],
        1 / wall_distance_mm[floor],
        rtol=0.1,
    )


def test_isolated_wall_has_view_factor_of_one_half():
    actual = evaluate_channels(Shape(), build_shape_design("box"), [(50, 0, 20), (0, 30, 20), (50, 30, 0)])
    np.testing.assert_allclose(actual["opening_view"], [0.5, 0.5, 0], atol=0.04)
    np.testing.assert_allclose(actual["wall_angle"], [np.pi / 2, np.pi / 2, 0], atol=1e-6)
    np.testing.assert_allclose(actual["contact_curvature"], 0, atol=1e-5)


def test_sphere_concavity_matches_heat_diffusion():
    actual = evaluate_channels(Shape(scales_mm=(10, 20, 40)), build_shape_design("sphere"))
    for scale, radius_mm in {"fine": 10, "medium": 20, "coarse": 40}.items():
        mean_offset_mm = 50 * (1 - np.exp(-(radius_mm**2) / (2 * 50**2)))
        assert actual[f"concavity_{scale}"].mean() == pytest.approx(-mean_offset_mm / radius_mm, rel=0.12)


def test_strain_on_a_cone_follows_the_sine_law():
    actual = evaluate_channels(Shape(scales_mm=(2, 3, 4)), build_shape_design("cone"), [(15, 0, 30)])
    assert actual["draw_strain_fine"] == pytest.approx(np.log(np.hypot(30, 60) / 30), rel=0.01)


def test_both_skins_of_thin_solid_have_same_values():
    inner = evaluate_channels(Shape(), build_thin_cup(), [(0, 0, 2), (38, 0, 2), (0, 48, 15), (-48, 0, 35)])
    outer = evaluate_channels(Shape(), build_thin_cup(), [(0, 0, 0), (38, 0, 0), (0, 50, 15), (-50, 0, 35)])
    assert inner["opening_view"][0] == pytest.approx(0.5, abs=0.05)
    for name, tolerance in {
        "opening_view": 0.07,
        "contact_curvature": 0.015,
        "concavity_medium": 0.05,
    }.items():
        np.testing.assert_allclose(outer[name], inner[name], atol=tolerance, err_msg=name)
    assert inner["part_size"][0] == pytest.approx(np.sqrt(np.pi * 48**2 + 2 * np.pi * 48 * 48), rel=0.05)


def test_rim_distance_is_invalid_on_component_below_rim():
    actual = evaluate_channels(Shape(), build_two_plates(), [(100, 50, 0), (100, 50, -1)])
    np.testing.assert_array_equal(actual["rim_distance"], [0, np.nan])
    np.testing.assert_allclose(actual["opening_view"], [1, 0], atol=0.01)


def test_normals_span_one_direction_on_a_face_two_at_an_edge_and_three_at_a_corner():
    actual = evaluate_channels(
        Shape(scales_mm=(5, 10, 20)), build_shape_design("box"), [(50, 30, 40), (50, 0, 40), (0, 0, 40)]
    )
    np.testing.assert_allclose(actual["bend_medium"], [0, 2**-0.5, 3**-0.5], atol=0.15)
    np.testing.assert_allclose(actual["corner_medium"], [0, 0, 3**-0.5], atol=0.15)
