import numpy as np
import pytest
from pydantic import ValidationError

from formrisk.core.errors import InputError, Unusable
from formrisk.core.evidence import Evidence
from formrisk.targets.field import FieldTarget
from tests.support.messages import assert_message, expect_error
from tests.support.shapes import build_shape_design

X, Y = (axis.ravel() for axis in np.meshgrid(np.arange(1, 200, 4.0), np.arange(1, 100, 4.0)))


@pytest.fixture
def build_label(tmp_path):
    def build_from_points(shape, x, y, z, values, column="thickness_mm", **parameters):
        rows = np.column_stack(np.broadcast_arrays(x, y, z, values))
        np.savetxt(tmp_path / "field.csv", rows, "%.5f", ",", header="x,y,z,thickness_mm", comments="")
        evidence = Evidence(files={"field": tmp_path / "field.csv"})
        return (
            FieldTarget(column=column, **parameters)
            .build(build_shape_design(shape), evidence, None)
            .by_suffix[""]
        )

    return build_from_points


def test_recovers_linear_field_and_masks_missing_values(build_label):
    label = build_label("plate", X, Y, 0.5, np.where(X < 100, 1 + X / 100, np.nan))
    x = build_shape_design("plate").grid.xyz[:, 0]
    assert label.output.unit == "mm"
    assert label.mask[x < 98].all() and not label.mask[x > 102].any() and not label.values[~label.mask].any()
    np.testing.assert_allclose(label.values[x < 98], 1 + x[x < 98] / 100, atol=0.03)


def test_values_are_not_interpolated_across_skins(build_label):
    z = build_shape_design("thin_plate").grid.normal[:, 2]
    upper_label = build_label("thin_plate", X, Y, 2, 7)
    assert upper_label.mask[z > 0.5].all() and not upper_label.mask[z < -0.5].any()
    two_sided_label = build_label(
        "thin_plate", np.r_[X, X], np.r_[Y, Y + 2], np.repeat([2, 0], len(X)), np.repeat([7, 3], len(X))
    )
    np.testing.assert_allclose(two_sided_label.values[z > 0.5], 7)
    np.testing.assert_allclose(two_sided_label.values[z < -0.5], 3)


def test_mid_surface_values_label_both_skins(build_label):
    assert build_label("thin_plate", X, Y, 1.05, 7).mask.all()


def test_reports_reason_for_unusable_field(build_label):
    with expect_error("targets.field_too_far", Unusable, max_distance_mm=5):
        build_label("plate", X, Y, 50, 1)
    with expect_error("targets.empty_field", Unusable, columns=["thickness_mm"]):
        build_label("plate", X, Y, 0, np.nan)
    with expect_error("text.suggestion", name="thickness_mm"):
        build_label("plate", X, Y, 0, 1, column="thicknes_mm")
    with expect_error("targets.missing_field_table", Unusable):
        FieldTarget(column="a").build(build_shape_design("plate"), Evidence(), None)


def build_history_label(tmp_path, text, **parameters):
    (tmp_path / "log.csv").write_text(text, encoding="utf-8")
    target = FieldTarget(**{"column": "temperature_c", "max_distance_mm": 8} | parameters)
    return target.build(
        build_shape_design("plate"), Evidence(files={"field": tmp_path / "log.csv"}), None
    ).by_suffix[""]


def test_history_is_interpolated_in_time_but_not_extrapolated(tmp_path):
    rows = [
        "50,50,0,1,140",
        "150,50,0,0,20",
        "50,50,0,0,20",
        "50,50,0,0.25,",
        "50,50,0,0.5,110",
        "150,50,0,0.5,70",
    ]
    label = build_history_label(
        tmp_path, "\n".join(["x,y,z,Time (min),Temperature (°C)", *rows]), times=[0, 10, 45, 60]
    )
    assert (label.output.unit, label.output.times, label.values.shape) == ("°C", (0, 10, 45, 60), (1000, 4))
    assert label.mask.any() and (build_shape_design("plate").grid.xyz[label.mask, 0] < 60).all()
    np.testing.assert_allclose(label.values[label.mask] - [20, 50, 125, 140], 0, atol=1e-4)


def test_vector_history_has_time_axis_before_component_axis(tmp_path):
    text = "x,y,z,time,ux_mm,uy_mm,uz_mm\n50,50,0,0,0,0,0\n50,50,0,10,1,2,3"
    label = build_history_label(tmp_path, text, column=["ux_mm", "uy_mm", "uz_mm"], times=[5, 10])
    assert label.output.axes == (2, 3) and label.output.unit == "mm"
    np.testing.assert_allclose(label.values[label.mask][0], [[0.5, 1, 1.5], [1, 2, 3]])


@pytest.mark.parametrize(
    ("rows", "times", "error_type", "code", "parameters"),
    [
        ("5,5,0,0,20\n5,5,0,9,30", [], InputError, "targets.missing_times", {}),
        (
            "5,5,0,0,20\n5,5,0,9,30",
            [5, 10],
            Unusable,
            "targets.times_out_of_range",
            {"min_seconds": 0, "max_seconds": 9},
        ),
        ("5,5,0,0,20\n5,5,0,0,30", [0], InputError, "targets.duplicate_time", {"x": 5, "time_seconds": 0}),
        ("5,5,0,0,20\n5,5,0,,30", [0], InputError, "targets.missing_time_value", {}),
    ],
)
def test_rejects_invalid_history(tmp_path, rows, times, error_type, code, parameters):
    with expect_error(code, error_type, **parameters):
        build_history_label(tmp_path, f"x,y,z,time,temperature_c\n{rows}", times=times)


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        ({"column": "a", "times": [3, 3]}, "targets.times_not_increasing"),
        ({"column": ["a", "b", "A"]}, "targets.duplicate_vector_columns"),
        ({"column": ["ux_mm", "uy_mm", "uz_m"]}, "targets.mixed_vector_units"),
    ],
)
def test_invalid_settings_are_rejected(settings, code):
    with pytest.raises(ValidationError) as error_info:
        FieldTarget(**settings)
    assert_message(error_info.value.errors()[0]["ctx"]["error"].args, code)
