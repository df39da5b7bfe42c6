import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formrisk.channels.deviation_channel import ScanDeviationChannel
from formrisk.channels.field_channel import FieldChannel
from formrisk.channels.fixture import Fixture
from formrisk.channels.thermal_channels import Thermal
from formrisk.channels.thickness import Thickness
from formrisk.core.inputs import Inputs, PointField
from formrisk.core.messages import Message
from tests.channels.probes import evaluate_channels
from tests.support.messages import expect_error
from tests.support.shapes import build_shape_design

TOP_AND_BOTTOM = [(100, 50, 2), (100, 50, 0)]


def build_lattice(z, step=2.0, length=200):
    x, y = np.meshgrid(np.arange(0, length + 1, step), np.arange(0, 101, step))
    return np.column_stack([x.ravel(), y.ravel(), np.full(x.size, z)])


def build_point_inputs(xyz, **values):
    return Inputs(
        fields={name: PointField(xyz, np.broadcast_to(value, len(xyz))) for name, value in values.items()}
    )


def build_constant_inputs(name, value):
    return Inputs(fields={name: PointField(None, np.array([value]))})


def test_interpolates_linear_field_and_its_gradient():
    design, xyz = build_shape_design("plate"), build_lattice(0)
    inputs = build_point_inputs(xyz, temperature_max_c=150 + xyz @ [0.3, 0.4, 0], cooling_rate_c_s=4.0)
    actual = evaluate_channels(Thermal(), design, inputs=inputs)
    np.testing.assert_allclose(actual["temperature_max"], 150 + design.grid.xyz @ [0.3, 0.4, 0], atol=0.5)
    assert np.nanmedian(np.abs(actual["temperature_gradient"] - 0.5)) < 0.02
    np.testing.assert_allclose(actual["cooling_rate"], 4)


def test_constant_thickness_applies_to_all_nodes():
    actual = evaluate_channels(
        Thickness(), build_shape_design("tray"), inputs=build_constant_inputs("thickness_mm", 2.5)
    )
    assert (actual["wall_thickness"] == 2.5).all() and (actual["thickness_gradient"] == 0).all()


def test_thickness_is_not_estimated_from_solid():
    assert np.isnan(evaluate_channels(Thickness(), build_shape_design("thin_plate"))["wall_thickness"]).all()


@pytest.mark.parametrize(
    ("z", "expected"), [(2, [7, np.nan]), (2.5, [7, np.nan]), (0, [np.nan, 7]), (1, [7, 7])]
)
def test_point_applies_to_nearest_skin_or_to_both_from_mid_wall(z, expected):
    inputs = build_point_inputs(build_lattice(z, step=10), heat=7.0)
    actual = evaluate_channels(
        FieldChannel(column="heat"), build_shape_design("thin_plate"), TOP_AND_BOTTOM, inputs
    )
    np.testing.assert_allclose(actual["heat"], expected)


def test_ignores_closer_points_on_opposite_skin():
    xyz = np.vstack([build_lattice(2, step=20), build_lattice(0, step=10)])
    inputs = build_point_inputs(xyz, heat=xyz[:, 2] * 50)
    actual = evaluate_channels(
        FieldChannel(column="heat"), build_shape_design("thin_plate"), TOP_AND_BOTTOM, inputs
    )
    np.testing.assert_allclose(actual["heat"], [100, 0])


def test_thickness_applies_to_both_skins():
    actual = evaluate_channels(
        Thickness(),
        build_shape_design("thin_plate"),
        TOP_AND_BOTTOM,
        build_point_inputs(build_lattice(2), thickness_mm=1.8),
    )
    np.testing.assert_allclose(actual["wall_thickness"], 1.8)


def test_field_is_invalid_beyond_max_distance():
    design, inputs = build_shape_design("plate"), build_point_inputs(build_lattice(0, length=100), heat=7.0)
    points = [(90, 50, 0), (120, 50, 0)]
    np.testing.assert_allclose(
        evaluate_channels(FieldChannel(column="heat"), design, points, inputs)["heat"], [7, np.nan]
    )
    long_range_channel = FieldChannel(column="heat", max_distance_mm=30)
    np.testing.assert_allclose(evaluate_channels(long_range_channel, design, points, inputs)["heat"], [7, 7])


def test_scan_deviation_is_invalid_only_without_scan_coverage():
    design = build_shape_design("thin_plate")
    x, _, z = design.grid.xyz.T
    deviation = np.where((z > 1.9) & (x < 120), np.sin(x / 20), np.nan)
    actual = evaluate_channels(
        ScanDeviationChannel(),
        design,
        inputs=build_point_inputs(design.grid.xyz, scan_deviation_mm=deviation),
    )
    np.testing.assert_allclose(actual["scan_deviation"], deviation, atol=1e-4)
    assert ScanDeviationChannel().channels()[0].timing == "post_process"


@given(st.integers(0, 2**31), st.integers(1, 40))
def test_interpolated_values_stay_within_input_range(seed, count):
    design, rng = build_shape_design("tray", 300), np.random.default_rng(seed)
    values = rng.normal(size=count)
    inputs = build_point_inputs(rng.choice(design.grid.xyz, count), heat=values)
    actual = evaluate_channels(FieldChannel(column="heat"), design, inputs=inputs)["heat"]
    assert values.min() - 1e-6 <= np.nanmin(actual) <= np.nanmax(actual) <= values.max() + 1e-6


def test_rejects_points_far_from_surface():
    with expect_error("channels.points_too_far", column="thickness_mm") as error_info:
        evaluate_channels(
            Thickness(),
            build_shape_design("plate"),
            inputs=build_point_inputs(build_lattice(500), thickness_mm=2.0),
        )
    assert error_info.value.message.parameters["distance_mm"] == pytest.approx(500, abs=0.5)


@pytest.mark.parametrize("name", ["temperature_max", "temperature_max_k"])
def test_rejects_column_with_missing_or_different_unit(name):
    with expect_error("channels.column_unit_mismatch", column=name, expected="temperature_max_c"):
        evaluate_channels(Thermal(), build_shape_design("plate"), inputs=build_constant_inputs(name, 450.0))


def test_column_lookup_ignores_case_and_punctuation():
    design = build_shape_design("plate")
    assert (
        evaluate_channels(Thermal(), design, inputs=build_constant_inputs("cooling_rate_(°c/s)", 3.0))[
            "cooling_rate"
        ]
        == 3
    ).all()
    channel = FieldChannel(column="Pre-stretch (mm)", name="stretch", unit="mm", group="cae")
    assert [(declared.name, declared.unit, declared.group) for declared in channel.channels()] == [
        ("stretch", "mm", "cae")
    ]
    assert (
        evaluate_channels(channel, design, inputs=build_constant_inputs("pre_stretch_mm", 4.0))["stretch"]
        == 4
    ).all()


def test_missing_column_error_suggests_closest_name():
    design, inputs = build_shape_design("plate"), build_constant_inputs("moisture", 0.1)
    with expect_error(
        "channels.missing_column", column="mosture", suggestion=Message("text.suggestion", name="moisture")
    ):
        evaluate_channels(FieldChannel(column="mosture"), design, inputs=inputs)
    assert np.isnan(
        evaluate_channels(FieldChannel(column="mosture", required=False), design, inputs=inputs)["mosture"]
    ).all()


def test_fixture_distance_uses_geometry_or_column():
    design = build_shape_design("plate")
    actual = evaluate_channels(
        Fixture(), design, [(50, 30, 0), (130, 30, 0)], Inputs(fixture=build_shape_design("box").surface)
    )
    np.testing.assert_allclose(actual["fixture_distance"], [0, 30], atol=1e-6)
    np.testing.assert_array_equal(actual["fixture_contact"], [1, 0])
    assert evaluate_channels(Fixture(), design, inputs=build_constant_inputs("fixture_distance_mm", 0.5))[
        "fixture_contact"
    ].all()
