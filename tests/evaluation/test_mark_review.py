from dataclasses import replace

import numpy as np
import pytest

from formrisk.core.labels import Label, Output
from formrisk.evaluation.mark_review import HeldOutRun, LocatedMark, review_marks
from tests.support import shapes
from tests.support.messages import assert_message

DEFECTS = ((30, 30), (100, 70), (170, 30))
CLEAN_POINT = (100, 15)


def build_run(case, marks=DEFECTS, peaks=DEFECTS, shape="plate", types=None):
    """Return a run whose risk peaks at the (x, y) of `peaks`. Its design is the first letter of `case`."""
    grid = shapes.build_shape_design(shape).grid

    def compute_distances(points):
        return np.linalg.norm(grid.xyz[:, None, :2] - np.reshape(points, (-1, 2)), axis=2)

    located_marks = [
        LocatedMark(f"defects.csv:{index + 2}", (types or {}).get(index, "thin"), int(node), grid.xyz[node])
        for index, node in enumerate(compute_distances(marks).argmin(axis=0))
    ]
    risk = 0.005 + 0.9 * np.exp(-((compute_distances(peaks).min(axis=1, initial=np.inf) / 8) ** 2))
    label = Label(
        Output("binary"), (compute_distances(marks) < 8).any(axis=1) * 1.0, np.ones(len(grid), bool)
    )
    return HeldOutRun(case, case[0], grid, label, located_marks, risk, {"thin": risk, "web": risk / 2})


def review_with(*runs):
    return review_marks([*map(build_run, ("a0", "a1", "b0", "b1", "c0")), *runs])


def list_doubted(review):
    return [(item.kind, item.case, item.source_location) for item in review.items if item.is_doubted]


def test_marks_that_agree_within_their_position_error_are_not_doubted():
    review = review_with(build_run("a2", np.add(DEFECTS, (5, -4))))
    assert (len(review.items), list_doubted(review), review.reason) == (18, [], "")


def test_false_mark_is_doubted_and_comes_first():
    review = review_with(build_run("a2", (*DEFECTS, CLEAN_POINT)))
    assert list_doubted(review) == [("mark", "a2", "defects.csv:5")]
    assert review.items[0].doubt > 0.95
    assert review.items[0].risk == pytest.approx(0.005, abs=1e-3)


def test_mark_at_the_peak_of_a_run_with_a_low_risk_is_not_doubted():
    run = build_run("a2")
    assert list_doubted(review_with(replace(run, risk=run.risk / 20))) == []


@pytest.mark.parametrize("marks", [(), DEFECTS[1:]])
def test_confident_patch_without_a_mark_is_listed_on_ok_and_ng_runs(marks):
    review = review_with(build_run("a2", marks, (DEFECTS[0], *marks)))
    assert list_doubted(review) == [("unmarked_patch", "a2", "")]
    patch = review.items[0]
    assert (patch.type, patch.xyz[:2]) == ("thin", pytest.approx(DEFECTS[0], abs=4))
    assert patch.area_mm2 == pytest.approx(np.pi * 64 * np.log(0.9 / 0.495), rel=0.4)


def test_patch_outside_the_inspected_area_is_not_listed():
    run = build_run("a2", (), DEFECTS[:1])
    for mask in (run.grid.xyz[:, 0] > 60, run.grid.xyz[:, 0] > 999):
        assert list_doubted(review_with(replace(run, label=replace(run.label, mask=mask)))) == []


def test_patch_on_the_other_skin_of_a_mark_is_not_listed():
    run = build_run("d0", shape="thin_plate")
    mark_z = run.grid.normal[run.marks[0].node, 2]
    run = replace(run, risk=np.where(run.grid.normal[:, 2] * mark_z < 0, run.risk, 0.005))
    review = review_with(run)
    assert (list_doubted(review), review.withheld) == ([], [])


def test_outline_is_supported_by_a_risk_anywhere_inside_it():
    run = build_run("a2", [(60, 30)], DEFECTS[:1])
    is_inside = (np.abs(run.grid.xyz[:, :2] - (60, 30)) < (35, 6)).all(axis=1)
    label, mark = replace(run.label, values=is_inside * 1.0), replace(run.marks[0], has_outline=True)
    assert list_doubted(review_with(replace(run, label=label, marks=[mark]))) == []


@pytest.mark.parametrize("risk", [0.03, 0.9])
def test_constant_model_doubts_nothing(risk):
    runs = [build_run(case) for case in ("a0", "b0", "c0")]
    review = review_marks(replace(run, risk=np.full_like(run.risk, risk)) for run in runs)
    assert_message(review.reason, "mark_review.no_bce_gain")
    assert [(item.kind, item.doubt) for item in review.items] == [("mark", None)] * 9


def test_model_that_only_separates_ok_from_ng_runs_doubts_nothing():
    runs = [build_run(f"{design}{index}", DEFECTS * index) for design in "abc" for index in (0, 1)]
    review = review_marks(replace(run, risk=np.full_like(run.risk, run.label.values.mean())) for run in runs)
    assert_message(review.reason, "mark_review.no_ranking_skill", design_count=3)


def test_random_marks_are_not_reviewed():
    rng = np.random.default_rng(0)
    for _ in range(10):
        runs = [build_run(f"{design}0", rng.uniform(0, (200, 100), (4, 2))) for design in "abcd"]
        assert review_marks(runs).reason


def test_no_marks_give_a_reason():
    assert_message(review_marks([build_run("a0", ())]).reason, "mark_review.no_marks")


def test_nothing_is_doubted_for_a_type_or_a_design_that_the_model_misses():
    review = review_with(
        build_run("a2", (*DEFECTS, CLEAN_POINT), types={3: "scratch"}),
        build_run("d0", [CLEAN_POINT, (20, 85)], DEFECTS[:1]),
        build_run("b2", (*DEFECTS, CLEAN_POINT)),
    )
    assert list_doubted(review) == [("mark", "b2", "defects.csv:5")]
    assert_message(review.withheld, "mark_review.unskilled_type", type="scratch")
    assert_message(review.withheld, "mark_review.unskilled_design", design="d")


def test_patches_are_not_doubted_if_most_confident_patches_have_no_mark():
    peaks = (*DEFECTS, CLEAN_POINT)
    review = review_marks(build_run(f"{design}0", DEFECTS[:2], peaks) for design in "abcd")
    assert_message(review.withheld, "mark_review.unskilled_patches", unmarked_count=8, patch_count=16)
    assert list_doubted(review) == []
