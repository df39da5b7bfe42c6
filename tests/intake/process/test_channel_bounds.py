import pytest

from formrisk.core.messages import Message
from formrisk.intake.process.channel_bounds import read_bounds
from tests.intake.message_locations import expect_error_at

UNITS = {"Zone 01": "°C", "Zone 02": "°C", "진공": "kPa"}


def read_bound_ranges(tmp_path, text, encoding="utf-8"):
    (tmp_path / "bounds.csv").write_bytes(text.encode(encoding))
    bounds = read_bounds(tmp_path / "bounds.csv", UNITS, {})
    return {name: pytest.approx((bound.low, bound.high)) for name, bound in bounds.items()}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("channel,min,max\nZone 01,200,300.5\n진공,70,90\n", "utf-8-sig"),
        ("Limits;;\r\n\r\nChannel;Max;Min\r\n진공;90;70\r\n zone_1 ;300,5;200\r\n;;\r\n", "cp949"),
        ("항목\t하한\t상한\t단위\nZone 1\t392\t572.9\t°F\n진공\t0.7\t0.9\tbar\n", "utf-16"),
        ("name,lower limit,upper limit,why\nZone 1,200 °C,300.5 °C,burns\n진공 (bar),0.7,0.9,\n", "utf-8"),
    ],
)
def test_reads_bounds_in_any_encoding_separator_and_unit(tmp_path, text, encoding):
    assert read_bound_ranges(tmp_path, text, encoding) == {"Zone 01": (200, 300.5), "진공": (70, 90)}


def test_intersects_zone_row_with_zone_pattern_row(tmp_path):
    ranges = read_bound_ranges(tmp_path, "channel,min,max\nZone 2,250,400\nZone {zone},200,300\n")
    assert ranges == {"Zone 01": (200, 300), "Zone 02": (250, 300)}


@pytest.mark.parametrize(
    ("rows", "line", "code", "parameters"),
    [
        ("", "", "process.bounds_empty", {}),
        (",1,2", ":2", "process.bounds_missing_channel", {}),
        (
            "Zon 1,1,2",
            ":2",
            "process.bounds_unknown_channel",
            {"channel": "Zon 1", "suggestion": Message("text.suggestion", name="Zone 01")},
        ),
        ("Zone 1,3,2", ":2", "process.bounds_reversed", {"minimum": 3, "maximum": 2}),
        ("Zone 1,,2", ":2", "process.bounds_missing_limit", {}),
        ("Zone 1,1,inf", ":2", "tables.invalid_number", {"value": "inf"}),
        ("Zone 1,1,2\nzone 01,1,3", ":3", "process.bounds_duplicate_channel", {"channel": "zone 01"}),
        ("Zone 1,1 kg,2 kg", ":2", "tables.incompatible_unit", {"unit": "kg", "expected_unit": "°C"}),
        ("Zone 1,1,2\nZone {zone},5,6", ":3", "process.bounds_disjoint", {"channel": "Zone 01"}),
        ("Zone 1,1,2,5", ":2", "process.bounds_invalid_step", {"step": 5}),
    ],
)
def test_rejects_invalid_bounds(tmp_path, rows, line, code, parameters):
    with expect_error_at(f"bounds.csv{line}", code, **parameters):
        read_bound_ranges(tmp_path, f"channel,min,max,step\n{rows}\n")
