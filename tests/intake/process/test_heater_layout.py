import itertools

import numpy as np
import pytest

from formrisk.intake.process.heater_layout import HeaterLayout
from formrisk.intake.process.heaters import Heaters
from formrisk.report.sections.heater_sections import build_zone_map
from tests.intake.message_locations import expect_validation_error
from tests.intake.plant_files import build_process_rows, read_process_cases, write_table_file

TWO_LAYERS = {"upper": "U {zone}", "lower": "L {zone}", "zones": 2}
PROCESS_ROWS = build_process_rows(("U 1", 380), ("U 2", 390), ("L 1", 330), ("L 2", 340))
FOOTPRINTS_CSV = "zone,x_min,x_max,y_min,y_max\n1,-100,0,-40,40\n2,0,100,-40,40\n"
TWO_ZONES = {"rows": 1, "columns": 2, "size_mm": (200, 80)}


def format_zone_map(footprints):
    return " / ".join("".join(row[1:]).strip() for row in build_zone_map("", footprints).rows)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "1 2 3 / 4 5 6"),
        ({"serpentine": True}, "1 2 3 / 6 5 4"),
        ({"order": "columns"}, "1 3 5 / 2 4 6"),
        ({"start": "bottom_left"}, "4 5 6 / 1 2 3"),
        ({"start": "top_right"}, "3 2 1 / 6 5 4"),
        ({"start": "bottom_right", "order": "columns", "serpentine": True}, "6 3 2 / 5 4 1"),
        ({"rows": None, "columns": (1, 2, 2, 1), "serpentine": True}, "1 2 5 6 / 1 3 4 6"),
        ({"rows": (3, 1), "columns": None, "start": "bottom_left"}, "2 3 4 / 1 1 1"),
    ],
)
def test_numbering_order(settings, expected):
    layout = HeaterLayout(**{"rows": 2, "columns": 3, "pitch_mm": (100, 70)} | settings)
    assert format_zone_map(layout.build_footprints()) == expected


def test_strips_adjoin_the_grid_and_are_numbered_around_it():
    grid = {"rows": 1, "columns": 2, "pitch_mm": ((40, 60), 30)}
    layout = HeaterLayout(**grid, strips_before=("right",), strips_after=("bottom", "left"))
    assert layout.zone_count == 5
    assert layout.build_footprints().tolist() == [
        [50, 110, -15, 15],
        [-50, -10, -15, 15],
        [-10, 50, -15, 15],
        [-50, 50, -45, -15],
        [-90, -50, -15, 15],
    ]
    layout = HeaterLayout(**grid, strips_after=("top",), strip_width_mm=8)
    assert layout.build_footprints()[-1].tolist() == [-50, 50, 15, 23]


def test_unequal_widths_and_centre():
    layout = HeaterLayout(columns=(1, 2), pitch_mm=((40, 60), (10, 30)), centre_mm=(50, 100))
    assert layout.build_footprints().tolist() == [[0, 40, 80, 120], [40, 100, 110, 120], [40, 100, 80, 110]]


@pytest.mark.parametrize("seed", range(8))
def test_zones_tile_the_bank(seed):
    rng = np.random.default_rng(seed)
    counts = {("rows", "columns")[seed % 2]: rng.integers(1, 6, 4).tolist()}
    layout = HeaterLayout(**counts, size_mm=(600, 300), serpentine=seed > 3)
    footprints = layout.build_footprints()
    assert len(footprints) == layout.zone_count
    assert np.prod(footprints[:, 1::2] - footprints[:, ::2], axis=1).sum() == pytest.approx(600 * 300)
    for first, second in itertools.combinations(footprints, 2):
        assert (np.minimum(first, second)[1::2] <= np.maximum(first, second)[::2]).any()


def test_generates_the_footprints_of_the_shared_plant(shared_data):
    layout = HeaterLayout(
        columns=(1, 3, 3, 3, 3, 3, 1),
        pitch_mm=((125, 150, 150, 150, 150, 150, 125), (240, 180, 240)),
        start="bottom_left",
        serpentine=True,
    )
    table = np.loadtxt(shared_data / "plant/heaters.csv", delimiter=",", skiprows=1, usecols=(2, 3, 4, 5))
    np.testing.assert_array_equal(layout.build_footprints(), table[:17])


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"layout": TWO_ZONES}, "assumed"),
        ({"layout": TWO_ZONES, "layout_confirmed": True}, "confirmed"),
        ({"footprints": "zones.csv"}, "confirmed"),
        ({"footprints": "zones.csv", "layout_confirmed": False}, "assumed"),
    ],
)
def test_only_a_confirmed_layout_is_a_valid_projection(tmp_path, settings, expected):
    write_table_file(tmp_path / "zones.csv", FOOTPRINTS_CSV)
    (case,) = read_process_cases(tmp_path, PROCESS_ROWS, heaters=TWO_LAYERS | settings)
    assert case.inputs.heater_layout_status == expected
    assert case.inputs.heater_projection_valid == (expected == "confirmed")
    for layer in case.inputs.heaters.values():
        assert layer.layout_mm.shape == (2, 4)
        assert (layer.footprints_mm is None) == (expected == "assumed")


def test_lower_layer_can_have_its_own_layout():
    heaters = Heaters(**TWO_LAYERS, layout=TWO_ZONES, lower_layout=TWO_ZONES | {"start": "top_right"})
    footprints = heaters.generate_footprints()
    assert [format_zone_map(footprints[layer]) for layer in ("upper", "lower")] == ["1 2", "2 1"]


@pytest.mark.parametrize(
    ("settings", "code"),
    [
        (
            {"layout": TWO_ZONES | {"strips_before": ["top"], "strips_after": ["top"]}},
            "repeated_strip",
        ),
        ({"layout": TWO_ZONES | {"strip_width_mm": 20}}, "unused_strip_width"),
        ({"layout": TWO_ZONES | {"strips_after": ["top"]}}, "wrong_layout_zone_count"),
        ({"layout": TWO_ZONES | {"rows": 2}}, "wrong_layout_zone_count"),
        ({"layout": TWO_ZONES, "lower_layout": TWO_ZONES | {"rows": 2}}, "wrong_layout_zone_count"),
        ({"layout": TWO_ZONES | {"rows": None}}, "invalid_layout_counts"),
        ({"layout": TWO_ZONES | {"columns": (1, 1)}}, "invalid_layout_counts"),
        ({"layout": {"rows": (1, 1), "order": "columns", "size_mm": (9, 9)}}, "conflicting_layout_order"),
        ({"layout": TWO_ZONES | {"pitch_mm": (5, 5)}}, "invalid_layout_size"),
        ({"layout": {"rows": 1, "columns": 2, "pitch_mm": ((1, 2, 3), 5)}}, "wrong_pitch_count"),
        ({"layout": TWO_ZONES, "footprints": "zones.csv"}, "layout_and_footprints"),
        ({"lower_layout": TWO_ZONES}, "unused_lower_layout"),
        ({"layout_confirmed": True}, "nothing_to_confirm"),
    ],
)
def test_rejects_inconsistent_settings(settings, code):
    with expect_validation_error(f"heaters.{code}"):
        Heaters(**TWO_LAYERS | settings)
