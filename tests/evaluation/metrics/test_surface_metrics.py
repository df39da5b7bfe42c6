from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from formrisk.core.labels import Label, Output
from formrisk.evaluation.metrics.node_scoring import score_nodes
from formrisk.evaluation.metrics.surface_metrics import DefectsFound, FalseAlarms, Localisation
from tests.evaluation.score_builders import build_chain_grid, build_scored_nodes


def parse_pattern(text):
    return [float(letter == "x") for letter in text]


def test_localisation_follows_surface_through_unscored_nodes():
    folded_xyz = np.array(
        [(2 * x, 0, z) for z, xs in ((0, range(5)), (2, range(4, -1, -1))) for x in xs], float
    )
    label = Label(
        Output("binary"), np.array(parse_pattern("x.........")), np.array(parse_pattern("xx......xx"), bool)
    )
    risk = np.array(parse_pattern(".........x"))
    assert (
        score_nodes(Localisation(), label, risk, replace(build_chain_grid(10), xyz=folded_xyz), label.mask)
        == 18
    )


def test_localisation_averages_over_tied_peaks():
    assert Localisation().score(build_scored_nodes(parse_pattern("x...."), [0.1] * 5)) == np.mean(
        [0, 2, 4, 6, 8]
    )
    assert Localisation().score(build_scored_nodes(parse_pattern("x...."), parse_pattern("x...."))) == 0
    assert Localisation().score(build_scored_nodes(parse_pattern("....."), parse_pattern("x...."))) is None


def test_localisation_uses_euclidean_distance_between_components():
    grid = replace(build_chain_grid(4), edges=np.array([[0, 1], [2, 3]]), edge_length_mm=np.ones(2))
    assert (
        Localisation().score(build_scored_nodes(parse_pattern("x..."), parse_pattern("...x"), grid=grid)) == 6
    )


@pytest.mark.parametrize(
    ("predicted", "expected_recall", "expected_false_alarms"),
    [
        ("..xx..........x...............", 1, 0),
        ("...xx...xx.x..................", 0.5, 2),
        ("..............................", 0, 0),
        ("xxxxxxxxxxxxxxxxxxxxxxxxxxxxxx", 0, 1),
    ],
)
def test_defects_and_alarms_are_counted_as_patches(predicted, expected_recall, expected_false_alarms):
    nodes = build_scored_nodes(parse_pattern("...x..........x..............."), parse_pattern(predicted))
    assert (DefectsFound().score(nodes), FalseAlarms().score(nodes)) == (
        expected_recall,
        expected_false_alarms,
    )


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_patches_match_scipy_component_labelling(pairs):
    truth, predicted = np.array(pairs).T
    (defect_labels, defect_count) = ndimage.label(truth)
    (alarm_labels, alarm_count) = ndimage.label(predicted)
    nodes = build_scored_nodes(truth, predicted)
    assert FalseAlarms(overlap=0.01).score(nodes) == alarm_count - len(set(alarm_labels[truth & predicted]))
    expected = len(set(defect_labels[truth & predicted])) / defect_count if defect_count else None
    assert DefectsFound(overlap=0.01).score(nodes) == expected
