from dataclasses import replace

import numpy as np
import pytest

from formrisk.core.forming_settings import Forming
from formrisk.core.inputs import HeaterLayer, Inputs, Reading
from formrisk.inference.diagnostics.local_shape import LocalShape
from formrisk.inference.diagnostics.process_novelty import TrainingRuns
from formrisk.inference.explanation.explanation_records import HotspotExplanation, MechanismState, ZoneShare
from formrisk.inference.explanation.recipe_settings import RecipeSettings, Setting
from formrisk.inference.explanation.remedy_candidates import list_candidates, list_refinements
from formrisk.inference.recipe_evaluation import replace_process_values
from formrisk.simulation.conditions import read_condition
from formrisk.simulation.constants import resolve_constants
from formrisk.simulation.recipe_resolution import resolve_recipe

CONDITIONS = {"sheet_thickness": "gauge", "heating_time": "dwell", "pressure": "vacuum"}
ZONES = [f"{layer} {zone}" for layer in ("top", "bottom") for zone in (1, 2, 3)]
SHAPE = LocalShape(6.0, 6.0, None, True, 3.0, 40.0)


def build_inputs(readings=None, conditions=CONDITIONS, **forming):
    process = {"gauge": Reading(2.0, "mm"), "dwell": Reading(60.0, "s"), "vacuum": Reading(-70.0, "kPa")}
    process |= dict.fromkeys(ZONES, Reading(380.0, "°C")) | (readings or {})
    heaters = {"upper": HeaterLayer(tuple(ZONES[:3])), "lower": HeaterLayer(tuple(ZONES[3:]))}
    return Inputs(process, heaters, forming=Forming(material="abs", conditions=conditions, **forming))


def build_settings(inputs, columns=None):
    runs = TrainingRuns([], {name: np.array(column, float) for name, column in (columns or {}).items()}, {})
    recipe = resolve_recipe(inputs.forming, inputs).recipe
    return RecipeSettings(inputs, recipe, resolve_constants(inputs.forming).constants, runs)


def build_hotspot(cause, mechanism=None, zone=2):
    zones = [
        ZoneShare(layer, f"{prefix} {number}", 380.0, "°C", fraction)
        for layer, prefix in (("upper", "top"), ("lower", "bottom"))
        for number, fraction in ((zone, 0.6), (zone % 3 + 1, 0.3))
    ]
    state = MechanismState(mechanism or cause, 1.0, 1.0, 0.9, 1.1, 0.5)
    return HotspotExplanation(1, 0, SHAPE, cause, (state,), tuple(zones))


def get_first_values(candidates, kind):
    candidate = next(candidate for candidate in candidates if candidate.kind == kind)
    return {change.channel: change.after for change in candidate.changes}


@pytest.mark.parametrize(
    ("reading", "reference", "expected_after", "expected_kpa"),
    [
        (Reading(-60.0, "kPa"), None, -69.0, 69.0),
        (Reading(-90.0, "kPa"), None, -95.0, 95.0),
        (Reading(90.0, "kPa"), None, 95.0, 95.0),
        (Reading(-0.9, "bar"), None, -0.95, 95.0),
        (Reading(-600.0, "mmHg"), None, -690.0, 92.0),
        (Reading(41.325, "kPa"), "absolute", 32.0, 69.325),
        (Reading(10.0, "kPa"), "absolute", 7.0, 94.325),
        (Reading(4.0, "bar"), None, 4.6, 460.0),
    ],
)
def test_pressure_step_keeps_the_unit_and_sign_and_stays_within_the_atmosphere(
    reading, reference, expected_after, expected_kpa
):
    inputs = build_inputs({"vacuum": reading}, pressure_reference=reference)
    settings = build_settings(inputs)
    change = settings.conditions["pressure"].apply_step(1)
    assert (change.after, change.unit) == (expected_after, reading.unit)
    changed = replace_process_values(inputs, settings.get_process_values([change]))
    assert read_condition("pressure", inputs.forming, changed).value == pytest.approx(expected_kpa, abs=0.01)


def test_setting_at_or_past_its_limit_moves_only_away_from_it():
    pressure = build_settings(build_inputs({"vacuum": Reading(-98.0, "kPa")})).conditions["pressure"]
    assert pressure.apply_step(1) is None
    assert pressure.apply_step(-1).after == -83
    powers = {zone: Reading(value, "%") for zone, value in zip(ZONES, [100, 96, 0, 2, 50, 50.0], strict=True)}
    zones = build_settings(build_inputs(powers)).zones
    assert zones["top 1"].apply_step(1) is zones["top 3"].apply_step(-1) is None
    assert (zones["top 2"].apply_step(1).after, zones["bottom 1"].apply_step(-1).after) == (100, 0)


@pytest.mark.parametrize(
    ("tested_range", "expected_after", "is_tested"),
    [((300, 450), 410, True), ((300, 395.5), 395.5, True), ((300, 384), 410, False), (None, 410, False)],
)
def test_step_stops_at_the_tested_range_or_is_flagged(tested_range, expected_after, is_tested):
    change = Setting("zone", 380.0, "°C", 30.0, (0, 2500), tested_range).apply_step(1)
    assert (change.after, change.is_tested) == (expected_after, is_tested)


def test_change_is_in_the_unit_of_the_sheet_and_the_model_receives_its_own():
    inputs = build_inputs({"top 1": Reading(400.0, "°C", raw_unit="°F")})
    settings = build_settings(inputs, {"top 1": [300, 350, 400]})
    change = settings.zones["top 1"].change_to(settings.zones["top 1"].usual_value)
    assert (change.before, change.after, change.unit, change.tested_range) == (752, 660, "°F", (572, 752))
    assert settings.get_process_values([change]) == {"top 1": pytest.approx((660 - 32) / 1.8)}


def test_constant_condition_is_changed_in_the_manifest_and_an_assumed_one_is_not_changed():
    settings = build_settings(build_inputs(conditions={"sheet_thickness": "0.1 inch"}))
    assert list(settings.conditions) == ["sheet_thickness"]
    change = settings.conditions["sheet_thickness"].apply_step(1)
    assert (change.channel, change.is_tested) == ("forming.conditions.sheet_thickness", False)
    assert settings.get_constant_conditions([change]) == {"sheet_thickness": "0.11 inch"}
    assert settings.get_process_values([change]) == {}


def test_zones_that_the_simulation_does_not_read_are_not_changed():
    inputs = build_inputs({"top 2": Reading(380.0, "°C", imputed=True)})
    assert set(build_settings(inputs).zones) == set(ZONES) - {"top 2"}
    layer = replace(inputs.heaters["lower"], history_s=np.array([0.0, 60]), history_c=np.full((2, 3), 390.0))
    recorded = replace(inputs, heaters=inputs.heaters | {"lower": layer})
    assert list(build_settings(recorded).zones) == ["top 1", "top 3"]
    conditions = {"sheet_thickness": "gauge", "pressure": "vacuum", "sheet_temperature": "150 °C"}
    settings = build_settings(build_inputs(conditions=conditions))
    assert not settings.zones
    assert list(settings.conditions) == ["sheet_temperature", "pressure", "sheet_thickness"]


@pytest.mark.parametrize(("cause", "sign"), [("thinning", -1), ("bridging", 1)])
def test_candidates_oppose_the_mechanism(cause, sign):
    candidates = list_candidates(build_settings(build_inputs()), [build_hotspot(cause)])

    def get_zone_signs(kind):
        return {name: np.sign(value - 380) for name, value in get_first_values(candidates, kind).items()}

    main_zones, neighbours = ["top 2", "bottom 2"], ["top 3", "bottom 3"]
    assert get_zone_signs("zone") == dict.fromkeys(main_zones, sign)
    assert get_zone_signs("zone_group") == dict.fromkeys(main_zones + neighbours, sign)
    assert get_zone_signs("zone_contrast") == get_zone_signs("zone") | dict.fromkeys(neighbours, -sign)
    assert np.sign(get_first_values(candidates, "heating_time")["dwell"] - 60) == sign
    assert np.sign(-70 - get_first_values(candidates, "pressure")["vacuum"]) == sign
    assert get_first_values(candidates, "sheet_thickness") == pytest.approx(
        {"gauge": 2 - 0.2 * sign, "dwell": 60 - 6 * sign}
    )
    (radius,) = (candidate.radius for candidate in candidates if candidate.radius)
    assert (radius.before_mm, radius.after_mm) == (6, 10)


def test_learned_cause_tries_both_directions_and_no_radius():
    candidates = list_candidates(build_settings(build_inputs()), [build_hotspot("learned", "thinning")])
    groups = [candidate for candidate in candidates if candidate.kind == "zone_group"]
    assert [np.sign(group.changes[0].after - 380) for group in groups] == [-1, 1]
    assert not any(candidate.radius for candidate in candidates)


def test_only_unusual_zones_return_to_their_median_and_refinements_share_no_channel():
    inputs = build_inputs({"top 1": Reading(440.0, "°C"), "top 2": Reading(385.0, "°C")})
    settings = build_settings(inputs, dict.fromkeys(ZONES, (370, 378, 450)))
    candidates = list_candidates(settings, [build_hotspot("thinning", zone=1), build_hotspot("thinning")])
    assert get_first_values(candidates[:1], "usual_zones") == {"top 1": 378}
    assert len(set(candidates)) == len(candidates)
    combination, doubled, *_ = list_refinements(settings, candidates)
    assert [change.channel for change in combination.changes].count("top 1") == 1
    assert (combination.kind, doubled.kind) == ("combination", "zone_group")
    for change, single in zip(doubled.changes, candidates[1].changes, strict=True):
        assert change.after - change.before == 2 * (single.after - single.before)
