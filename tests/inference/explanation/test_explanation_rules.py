import numpy as np
import pytest

from formrisk.inference.diagnostics.local_shape import LocalShape
from formrisk.inference.explanation.explanation_records import (
    Explanation,
    HotspotEffect,
    HotspotExplanation,
    MechanismState,
    Remedy,
    RemedySearch,
    SettingChange,
)
from formrisk.inference.explanation.explanation_text import (
    describe_baseline_mismatch,
    describe_cause,
    describe_first_remedy,
)
from formrisk.inference.explanation.hotspot_causes import (
    HotspotQuery,
    compute_view_fractions,
    measure_mechanisms,
    select_cause,
)
from formrisk.inference.explanation.remedy_search import is_improvement
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.calibration.parameters import count_parameters
from tests.models.calibration import analytic_plant as plant
from tests.support.messages import assert_message

SHAPE = LocalShape(None, None, None, False, 90.0, 0.0)


def build_thinning(thickness_mm, probability):
    return MechanismState("thinning", thickness_mm, 0.8, 0.7, 0.9, probability)


def build_remedy(part_after_mm2, hotspot_after_mm2, changes=()):
    return Remedy(1, "zone", changes, None, 1000, part_after_mm2, (HotspotEffect(1, 20, hotspot_after_mm2),))


@pytest.mark.parametrize(
    ("state", "risk", "expected_cause", "expected_code"),
    [
        (build_thinning(0.68, 0.7), 0.8, "thinning", "against_limit"),
        (build_thinning(0.85, 0.1), 0.8, "thinning", "against_limit"),
        (build_thinning(1.0, 0.03), 0.04, "thinning", "within_limit"),
        (build_thinning(1.5, 0.1), 0.8, "learned", "learned"),
        (build_thinning(0.68, 0.01), 0.8, "learned", "learned_despite_limit"),
        (MechanismState("bridging", 0, 0, 0, 0, 0.1), 0.8, "learned", "learned"),
        (MechanismState("bridging", 0, 0, 0, 0, 0.7), 0.8, "bridging", "late_contact"),
        (None, 0.8, "learned", "unreached"),
    ],
)
def test_mechanism_is_the_cause_only_if_it_accounts_for_the_risk(state, risk, expected_cause, expected_code):
    mechanisms = (state,) if state else ()
    assert select_cause(mechanisms, risk) == expected_cause
    hotspot = HotspotExplanation(1, 0, SHAPE, expected_cause, mechanisms)
    assert_message(describe_cause(hotspot), f"explain.{expected_code}")


def test_cause_gives_the_value_the_limit_and_its_interval():
    hotspot = HotspotExplanation(1, 0, SHAPE, "thinning", (build_thinning(0.68, 0.7),))
    assert str(describe_cause(hotspot)) == (
        "Thinning: the wall is 0.680 mm, against a calibrated limit of 0.800 mm "
        "(90% interval: 0.700 to 0.900)."
    )


def test_view_fractions_match_the_formula_for_parallel_rectangles():
    def compute_corner_factor(a, b):
        terms = (x / np.hypot(1, x) * np.arctan(y / np.hypot(1, x)) for x, y in ((a, b), (b, a)))
        return sum(terms) / (2 * np.pi)

    footprints_mm = np.array([[0, 100, 0, 100], [-300, 0, 0, 100.0]])
    factors = np.array([compute_corner_factor(2, 2), compute_corner_factor(6, 2)])
    assert compute_view_fractions(np.zeros(2), footprints_mm, 50) == pytest.approx(factors / factors.sum())
    assert compute_view_fractions(np.full(2, np.nan), footprints_mm, 50) is None


@pytest.mark.parametrize(
    ("part_after_mm2", "hotspot_after_mm2", "expected"),
    [(990, 10, True), (999, 10, False), (1200, 0, False), (500, 19.5, False), (500, 10, True)],
)
def test_change_that_moves_the_defect_or_misses_the_hotspot_is_no_remedy(
    part_after_mm2, hotspot_after_mm2, expected
):
    assert is_improvement(build_remedy(part_after_mm2, hotspot_after_mm2)) is expected


def test_first_remedy_always_shows_an_untested_value():
    tested = [SettingChange(f"zone {zone}", 400, 380, "°C", (350, 420)) for zone in range(4)]
    untested = SettingChange("dwell", 60, 70, "s", (55, 65))
    for changes, code in ((untested,), "outside_range"), ((*tested, untested), "some_untested"):
        explanation = Explanation((), RemedySearch((build_remedy(500, 10, changes),), (1,)))
        assert_message(describe_first_remedy(explanation), f"explain.{code}")
    assert_message(describe_first_remedy(Explanation((), RemedySearch((), (1,)))), "explain.no_remedy")


@pytest.mark.parametrize(("ratio", "is_mismatch"), [(0.3, True), (0.8, False), (1.5, False), (3.7, True)])
def test_simulation_that_contradicts_the_prediction_is_a_warning(ratio, is_mismatch):
    search = RemedySearch((build_remedy(500, 10),), (1,), baseline_ratio=ratio)
    assert bool(describe_baseline_mismatch(Explanation((), search))) is is_mismatch


@pytest.mark.parametrize(("defect_type", "expected_fraction"), [("", 1), ("a", 1 / 7), ("rare", 1 / 7)])
def test_the_class_of_rare_types_is_distinct_from_a_defect_of_any_type(defect_type, expected_fraction):
    response, classes = plant.build_response(0), (*"abcdef", "")
    samples = np.zeros((1, count_parameters(1, len(classes))))
    calibration = Calibration(samples, (response.setup_id,), classes, 0, np.zeros((4, 8)), 0)
    query = HotspotQuery(np.arange(len(response.grid)), defect_type)
    (hotspot,) = measure_mechanisms([calibration], response, [query])
    expected = expected_fraction * calibration.predict_fields(response).by_mechanism.max()
    assert hotspot.mechanisms[0].probability == pytest.approx(expected)
