import numpy as np
import pytest

from formrisk.core.inputs import HeaterLayer, Inputs, Reading
from formrisk.simulation.heater_banks import resolve_heater_banks
from formrisk.simulation.missing_zones import LayerSettings, fill_missing_zones
from tests.support.messages import assert_message

FOOTPRINTS = np.array([[x, x + 100, 0, 100] for x in range(0, 800, 100)], float)
OFFSETS = np.array([0, 10, -20, 30, 0, 5, -10, 20.0])
UPPER, LOWER = 400 + OFFSETS, 300 + OFFSETS / 2


def build_layer(values, footprints=FOOTPRINTS, blank=(), imputed=()):
    zones = np.arange(len(values))
    values = np.where(np.isin(zones, blank), np.nan, np.where(np.isin(zones, imputed), 390, values))
    return LayerSettings(values, np.isin(zones, imputed), footprints)


@pytest.mark.parametrize("footprints", [FOOTPRINTS, None])
def test_blank_and_imputed_zones_follow_the_opposite_layer(footprints):
    filled = fill_missing_zones(build_layer(UPPER, footprints, [7], [3]), build_layer(LOWER, footprints))
    assert filled.values == pytest.approx(UPPER)
    assert np.flatnonzero(filled.uses_opposite_layer).tolist() == [3, 7]


def test_zones_are_paired_by_location_and_not_by_number():
    halves = np.array([[x, x + 50, 0, 100] for x in range(750, -50, -50)], float)
    opposite = build_layer(np.repeat(LOWER[::-1], 2), halves)
    assert fill_missing_zones(build_layer(UPPER, blank=[3]), opposite).values == pytest.approx(UPPER)


@pytest.mark.parametrize(
    "opposite",
    [
        build_layer(LOWER, blank=[3]),
        build_layer(LOWER, imputed=[3]),
        build_layer(LOWER, blank=[0, 1, 2]),
        build_layer(LOWER, FOOTPRINTS + np.array([0, 0, 90, 90])),
        build_layer(LOWER[:7], None),
        build_layer(np.full(8, 300.1)),
    ],
)
def test_uninformative_opposite_layer_is_ignored(opposite):
    layer = build_layer(UPPER, blank=[3])
    filled = fill_missing_zones(layer, opposite)
    np.testing.assert_array_equal(filled.values, fill_missing_zones(layer, None).values)
    assert not filled.uses_opposite_layer.any()


def test_unrelated_layers_rarely_change_the_estimate():
    rng, changes = np.random.default_rng(0), []
    for upper, lower in rng.normal(400, 20, (300, 2, 17)):
        layer = build_layer(upper, None, blank=[3])
        filled = fill_missing_zones(layer, build_layer(lower, None))
        changes.append(filled.values[3] - fill_missing_zones(layer, None).values[3])
    assert np.mean(np.array(changes) != 0) < 0.1
    assert np.std(changes) < 2


def test_switched_off_opposite_zone_is_not_extrapolated():
    opposite = build_layer(np.where(np.arange(8) == 3, 0, LOWER))
    assert fill_missing_zones(build_layer(UPPER, blank=[3]), opposite).values[3] == pytest.approx(340)


def test_estimate_is_listed_and_limited_to_full_power():
    settings = {"upper": 80 + OFFSETS, "lower": 50 + OFFSETS}
    process = {f"{name} {zone}": Reading(settings[name][zone], "%") for name in settings for zone in range(8)}
    process["upper 3"] = Reading(70.0, "%", imputed=True)
    heaters = {
        name: HeaterLayer(tuple(f"{name} {zone}" for zone in range(8)), FOOTPRINTS) for name in settings
    }
    resolved = resolve_heater_banks(Inputs(process, heaters), None)
    (assumption,) = resolved.assumptions
    assert (assumption.key, assumption.value, resolved.banks[0].settings[3]) == ("heaters.upper.4", 100, 100)
    assert_message(assumption.basis, "forming.regressed_zone", channel="upper 3")
