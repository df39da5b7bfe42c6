from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import formrisk
from formrisk.core.inputs import Reading
from formrisk.core.labels import Output
from formrisk.inference.diagnostics.hotspots import compute_severity, find_hotspots, select_threshold
from formrisk.inference.diagnostics.labelled_skin import select_summary_nodes
from formrisk.inference.export.comparison_export import iter_change_sections
from formrisk.inference.prediction import Prediction
from formrisk.inference.revisions.prediction_comparison import attach_comparisons
from tests.inference.output_files import read_rows
from tests.support.messages import expect_error
from tests.support.shapes import (
    build_box,
    build_pose,
    build_shape_design,
    build_tray,
    cut_shape,
    transform_shape,
)
from tests.support.tools import build_open_box, build_thin_box, read_shape, revolve_profile

LEFT, RIGHT, CORNER = (40, 30, -40), (150, 80, -40), (196.6, 116.6, -36.6)
BINARY = Output("binary")


@cache
def get_design(name):
    builders = {
        "box": build_open_box,
        "solid": build_thin_box,
        "inner_solid": lambda: cut_shape(
            build_box(150, 100, 60, (0, 0, -60)), build_box(146, 96, 58, (2, 2, -58))
        ),
        "small_fillets": lambda: build_tray(4.0),
        "moved_hole": lambda: build_tray(8.0, (150.0, 50.0)),
    }
    return read_shape(builders[name]())


def get_tray(node_count=3000):
    return build_shape_design("tray", node_count)


def build_peaks(design, *peaks):
    """Return the maximum of Gaussian peaks, each given as (xyz, height) or (xyz, height, std_mm)."""
    values = np.zeros(len(design.grid))
    for xyz, height, *std_mm in peaks:
        distance = np.linalg.norm(design.grid.xyz - xyz, axis=1) / (std_mm or [8])[0]
        values = np.maximum(values, height * np.exp(-(distance**2) / 2))
    return values


def build_prediction(design, *peaks, values=None, output=BINARY, threshold=None, skin="", recipe=None):
    values = build_peaks(design, *peaks) if values is None else values
    nodes = select_summary_nodes(design, skin)
    field = compute_severity(output, values[nodes], None, design.grid.area)
    field = replace(field, severity=field.severity * (nodes == np.arange(len(nodes))))
    return Prediction(
        name="part",
        grid=design.grid,
        cad_to_machine=np.eye(4),
        outputs={"defect": output},
        values={"defect": values},
        spread={},
        uncalibrated={},
        hotspots=find_hotspots(
            design.grid, design.surface.face_names, field, np.full(len(nodes), ""), threshold
        ),
        trust=SimpleNamespace(basis=SimpleNamespace(target="defect")),
        summary_nodes=nodes,
        design=design,
        recipe=recipe or {},
        hotspot_threshold=select_threshold(field, threshold),
        is_threshold_set=threshold is not None,
    )


def list_changes(before, after):
    return [
        (change.status, *(state and state.ranks for state in (change.before, change.after)))
        for change in formrisk.compare_predictions(before, after).hotspots
    ]


def format_geometry_cells(comparison):
    prediction = replace(build_prediction(get_tray()), comparison=comparison)
    _, section = iter_change_sections([prediction], 10)
    return list(map(str, section.rows[0][2:]))


def compare_at_point(before_design, after_design, before_xyz, after_xyz=None):
    comparison = formrisk.compare_predictions(
        build_prediction(before_design, (before_xyz, 0.9)),
        build_prediction(after_design, (after_xyz or before_xyz, 0.9)),
    )
    (change,) = comparison.hotspots
    return comparison, change


@pytest.mark.parametrize("node_count", [3000, 1000])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([(LEFT, 0.9)], [(RIGHT, 0.9)], [("new", (), (1,)), ("gone", (1,), ())]),
        ([(LEFT, 0.9)], [(LEFT, 0.4)], [("better", (1,), (1,))]),
        ([(LEFT, 0.9)], [(LEFT, 0.9, 14)], [("worse", (1,), (1,))]),
        ([(LEFT, 0.9)], [((62, 30, -40), 0.9)], [("unchanged", (1,), (1,))]),
        ([], [], []),
        ([(LEFT, 0.9)], [], [("gone", (1,), ())]),
        # A stronger hotspot raises the default threshold above one that did not change.
        ([(LEFT, 0.3)], [(LEFT, 0.3), (RIGHT, 1)], [("new", (), (1,)), ("unchanged", (1,), ())]),
        ([(LEFT, 0.3), (RIGHT, 1)], [(LEFT, 0.3)], [("gone", (1,), ()), ("unchanged", (), (1,))]),
        (
            [(LEFT, 0.7), (RIGHT, 1)],
            [(LEFT, 0.3), (RIGHT, 1)],
            [("better", (2,), ()), ("unchanged", (1,), (1,))],
        ),
        # The only hotspot of a low-risk map covers both.
        ([(LEFT, 0.9), (RIGHT, 0.7)], [((100, 50, -40), 0.03, 99)], [("gone", (1,), ()), ("gone", (2,), ())]),
        ([(LEFT, 0.9), ((80, 30, -40), 0.7)], [((60, 30, -40), 0.9, 24)], [("worse", (1, 2), (1,))]),
        ([((60, 30, -40), 0.9, 24)], [(LEFT, 0.9), ((80, 30, -40), 0.7)], [("better", (1,), (1, 2))]),
    ],
)
def test_hotspots_are_matched_and_classified(before, after, expected, node_count):
    predictions = build_prediction(get_tray(), *before), build_prediction(get_tray(node_count), *after)
    assert list_changes(*predictions) == expected


def test_areas_are_measured_at_one_threshold():
    before, after = (build_prediction(get_tray(), (RIGHT, height, 14)) for height in (0.9, 0.6))
    (change,) = formrisk.compare_predictions(before, after).hotspots
    assert change.before.area_mm2 == pytest.approx(before.hotspots[0].area_mm2)
    for state, height in (change.before, 0.9), (change.after, 0.6):
        assert state.peak == pytest.approx(height, rel=0.03)
        assert state.area_mm2 == pytest.approx(2 * np.pi * 14**2 * np.log(height / 0.45), rel=0.12)


def test_explicit_threshold_defines_gone_except_within_the_tolerance():
    def compare_heights(*heights):
        return list_changes(*(build_prediction(get_tray(), (LEFT, h, 20), threshold=0.5) for h in heights))

    assert compare_heights(0.9, 0.4) == [("gone", (1,), ())]
    assert compare_heights(0.51, 0.49) == [("unchanged", (1,), ())]


def test_floor_of_shrunk_risks_does_not_hide_a_gone_hotspot():
    before, after = (
        build_prediction(get_tray(), values=0.1 + build_peaks(get_tray(), *peaks))
        for peaks in ([(LEFT, 0.2), (RIGHT, 0.15)], [(RIGHT, 0.15)])
    )
    assert list_changes(before, after) == [("gone", (1,), ()), ("unchanged", (2,), (1,))]


def test_regridding_leaves_hotspots_unchanged():
    """The narrowest peaks have a standard deviation of 0.75 node spacings on the coarser grid."""
    rng, statuses = np.random.default_rng(0), []
    for _ in range(15):
        centers = get_tray().grid.xyz[rng.choice(len(get_tray().grid), 4)]
        peaks = [(xyz, rng.uniform(0.4, 1), rng.uniform(5, 12)) for xyz in centers]
        comparison = formrisk.compare_predictions(
            *(build_prediction(get_tray(n), *peaks) for n in (3000, 1000))
        )
        statuses += [change.status for change in comparison.hotspots]
        assert (comparison.max_displacement_mm, comparison.matched_fraction) == (0, 1)
    assert statuses.count("unchanged") > 0.96 * len(statuses)
    assert not {"new", "gone"} & set(statuses)


def test_continuous_target_is_compared_about_the_median_of_the_reference():
    output, dip = Output("continuous", "mm"), build_peaks(get_tray(), (RIGHT, 0.8, 14))
    before, after = (build_prediction(get_tray(), values=gauge - dip, output=output) for gauge in (1.5, 1.7))
    (change,) = formrisk.compare_predictions(before, after).hotspots
    assert change.status == "better"
    assert (change.before.peak, change.after.peak) == pytest.approx((0.7, 0.9), abs=0.02)
    with expect_error("revisions.different_targets"):
        formrisk.compare_predictions(before, build_prediction(get_tray()))


def test_categorical_target_is_compared():
    output = Output("categorical", classes=("sound", "torn"))
    risks = [build_peaks(get_tray(), (xyz, 0.9)) for xyz in (LEFT, RIGHT)]
    predictions = [
        build_prediction(get_tray(), values=np.c_[1 - risk, risk], output=output) for risk in risks
    ]
    new, gone = formrisk.compare_predictions(*predictions).hotspots
    assert (new.status, new.after.kind, gone.status) == ("new", "torn", "gone")


@pytest.mark.parametrize("skin", ["", "upper", "lower"])
@pytest.mark.parametrize(("solid", "offset_mm"), [("solid", 0), ("inner_solid", 2)])
def test_thin_solid_equals_the_shell_of_either_skin(solid, offset_mm, skin):
    peak = (75, 50, -60), 0.9, 16
    comparison = formrisk.compare_predictions(
        build_prediction(get_design("box"), peak), build_prediction(get_design(solid), peak, skin=skin)
    )
    (change,) = comparison.hotspots
    assert (change.status, change.displacement_mm) == ("unchanged", 0)
    assert change.after.area_mm2 == pytest.approx(change.before.area_mm2, rel=0.25)
    assert comparison.skin_offset_mm == pytest.approx(offset_mm, abs=0.01)


def test_solid_equals_itself_on_another_grid():
    designs = build_shape_design("thin_plate"), build_shape_design("thin_plate", 3000)
    comparison, change = compare_at_point(*designs, (190, 50, 0))
    assert (change.status, comparison.max_displacement_mm) == ("unchanged", 0)


def test_changed_radius_is_measured():
    comparison, change = compare_at_point(get_tray(), get_design("small_fillets"), CORNER)
    assert (change.before.shape.radius_mm, change.after.shape.radius_mm) == pytest.approx((8, 4))
    assert change.displacement_mm == pytest.approx(4 * (np.sqrt(3) - 1), abs=0.15)
    assert change.nearest_change is None
    assert format_geometry_cells(comparison) == ["8.0 → 4.0", "0.0", "38 → 39", "moved 2.9 mm"]


def test_changed_draft_and_depth_are_measured():
    def build_cup(depth_mm, draft_deg):
        return revolve_profile(
            (0, -depth_mm), (50, -depth_mm), (50 + depth_mm * np.tan(np.radians(draft_deg)), 0)
        )

    _, change = compare_at_point(build_cup(40, 10), build_cup(52, 4), (50, 0, -40), (50, 0, -52))
    before, after = change.before.shape, change.after.shape
    assert (before.draft_deg, after.draft_deg) == pytest.approx((10, 4), abs=1)
    assert after.depth_mm - before.depth_mm == pytest.approx(12, abs=2)
    assert change.displacement_mm == pytest.approx(12, abs=0.5)


def test_unchanged_surface_gives_the_nearest_change():
    comparison, change = compare_at_point(get_tray(), get_design("moved_hole"), (150, 100, -40))
    assert change.displacement_mm == 0
    assert change.before.shape == change.after.shape
    nearest = change.nearest_change
    assert nearest.distance_mm == pytest.approx(42, abs=6)
    assert nearest.xyz_mm == pytest.approx((150, 58, -40), abs=6)
    assert nearest.displacement_mm == pytest.approx(8, abs=1.5)
    assert comparison.changed_fraction < 0.02
    assert format_geometry_cells(comparison)[-1].startswith(f"same; {nearest.distance_mm:.0f} mm from")


def test_corner_of_a_longer_revision_is_the_same_hotspot():
    longer = read_shape(transform_shape(build_tray(), np.diag([1.2, 1.2, 1.2, 1])))
    _, change = compare_at_point(get_tray(), longer, CORNER, tuple(1.2 * np.array(CORNER)))
    assert (change.before.ranks, change.after.ranks) == ((1,), (1,))
    assert change.after.shape.radius_mm == pytest.approx(9.6)


def test_revision_in_another_cad_frame_is_matched_in_the_machine_frame():
    pose = build_pose((90, 0, 30), (500, 0, 0))
    before = build_prediction(get_tray(), (LEFT, 0.9))
    after = build_prediction(get_tray(1000), (LEFT, 0.9))
    after = replace(after, grid=after.design.moved(pose).grid, cad_to_machine=np.linalg.inv(pose))
    (change,) = formrisk.compare_predictions(before, after).hotspots
    assert change.status == "unchanged"
    assert change.after.xyz_mm == pytest.approx(pose[:3, :3] @ LEFT + pose[:3, 3], abs=6)


def test_unrelated_designs_get_a_warning():
    plate = build_shape_design("plate")
    predictions = [build_prediction(get_design("box"), ((75, 50, -60), 0.9)), build_prediction(plate)]
    predictions = attach_comparisons(predictions)
    section, geometry_section = iter_change_sections(predictions, 10)
    assert section.note.code == "revisions.unrelated_designs"
    assert (section.rows[0][0], geometry_section.rows[0][-1].code) == ("gone", "revisions.surface_removed")


def test_many_recipes_are_counted_and_the_lowest_risk_is_detailed():
    predictions = [
        build_prediction(
            get_tray(), (LEFT, height), recipe={"dwell": Reading(30.0 + index, "s"), "grade": Reading("ABS")}
        )
        for index, height in enumerate([0.5, 0.9, 0.3, 0.52, 0.4])
    ]
    counts, detail = iter_change_sections(attach_comparisons(predictions), 10)
    assert [counts.columns[row.index("1")] for row in counts.rows] == [
        "better",
        "better",
        "unchanged",
        "worse",
    ]
    assert list(map(str, detail.lines)) == [
        "The geometry is the same.",
        "The recipe differs in 1 channel: dwell 30 s → 32 s.",
    ]


def test_format_1_bundle_finds_no_change_in_a_copy(tmp_path):
    directory = Path(__file__).parents[2] / "bundle" / "format_1_predictions"
    (copy := tmp_path / "copy.step").write_bytes((directory / "part.step").read_bytes())
    predictions = formrisk.open_bundle(directory / "bundle").predict_many(
        [directory / "part.step", copy],
        directory / "process.csv",
        tmp_path / "out",
        experiment="default",
        jobs=1,
    )
    rows = read_rows(tmp_path / "out" / "hotspot_changes.csv")
    assert predictions[0].comparison is None
    assert len(rows) == len(predictions[1].comparison.hotspots) == len(predictions[0].hotspots) > 0
    for row in rows:
        assert (row["scenario"], row["status"], row["geometry_differs"]) == ("copy", "unchanged", "false")
        assert row["peak_before"] == row["peak_after"]
    assert read_rows(tmp_path / "out" / "summary.csv")[1]["hotspots_unchanged"] == str(len(rows))
    assert "Hotspots from part to copy" in (tmp_path / "out" / "prediction.html").read_text("utf-8")
