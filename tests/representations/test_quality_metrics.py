import json

import numpy as np
import pytest

from formrisk.core.settings import QualitySettings
from formrisk.representations.graph import Graph
from formrisk.representations.image import Image
from formrisk.representations.points import Points
from formrisk.representations.quality_metrics import compute_quality_metrics, meets_quality_limits
from formrisk.representations.uv import UV
from formrisk.representations.voxel import Voxel
from tests.channels.probes import build_design, build_pocket_block, build_two_plates
from tests.representations.invariants import SMALL_REPRESENTATIONS
from tests.support import shapes
from tests.support.shapes import build_shape_design


def compute_row(design, representation):
    return compute_quality_metrics(design, representation, representation.sample(design))


def test_rows_have_same_keys_and_are_json_serialisable():
    rows = [
        compute_row(build_shape_design("tray"), representation) for representation in SMALL_REPRESENTATIONS
    ]
    assert json.loads(json.dumps(rows, allow_nan=False)) == rows
    assert len({tuple(metrics) for metrics in rows}) == 1


@pytest.mark.parametrize("size", [100, 400])
def test_triangulated_sphere_metrics_match_analytic_values(size):
    actual = compute_row(build_shape_design("sphere"), Graph(size=size))
    edge_mm = np.sqrt(4 * np.pi * 50**2 / size * 2 / np.sqrt(3))
    assert actual["edge_length_mean_mm"] == pytest.approx(edge_mm, rel=0.05)
    # The mean distance from an equilateral triangle to the sphere is edge^2 / 8R; the area shrinks
    # accordingly.
    assert actual["surface_distance_mean_mm"] == pytest.approx(edge_mm**2 / (8 * 50), rel=0.15)
    assert actual["area_change"] == pytest.approx(-(edge_mm**2) / (5 * 50**2), rel=0.2)
    assert (actual["components"], actual["boundary_edges"], actual["non_manifold_edges"]) == (1, 0, 0)
    assert (actual["requested"], actual["achieved"], actual["grid_coverage"]) == (size, size, 1)


def test_sample_gap_matches_square_lattice():
    actual = compute_row(build_shape_design("plate"), Image(size=20))
    assert actual["sample_gap_max_mm"] == pytest.approx(10 / np.sqrt(2), rel=0.15)
    assert actual["sample_gap_mean_mm"] == pytest.approx(0.3826 * 10, rel=0.15)


def test_sample_gap_is_not_measured_through_wall():
    design = build_shape_design("thin_plate")
    assert compute_row(design, Voxel(size=16))["sample_gap_max_mm"] > 45
    assert compute_row(design, Image(size=16))["sample_gap_max_mm"] < 12


def test_reports_components_boundary_edges_and_coverage():
    assert compute_row(build_two_plates(), Graph(size=100))["components"] == 2
    assert compute_row(build_two_plates(), Graph(size=100))["boundary_edges"] > 20
    assert compute_row(build_two_plates(), UV(size=4))["components"] == 2
    assert compute_row(build_two_plates(), Points(size=100))["components"] is None
    occluded_fraction = 2 * np.pi * 20 * 40 / build_pocket_block().grid.area.sum()
    assert compute_row(build_pocket_block(), Image(size=64))["grid_coverage"] == pytest.approx(
        1 - occluded_fraction, abs=0.02
    )


def test_component_without_samples_has_undefined_gap_and_fails_limits():
    design = build_design(
        shapes.cut_shape(shapes.build_box(), shapes.build_box(20, 20, 20, (40, 20, 10)))
    )  # an enclosed cavity
    actual = compute_row(design, Image(size=16))
    assert actual["sample_gap_max_mm"] is None
    assert meets_quality_limits(actual, QualitySettings(feature_mm=1e6)) is False


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({}, None),
        ({"feature_mm": 10}, True),
        ({"feature_mm": 9.9}, False),
        ({"tolerance_mm": 1}, True),
        ({"feature_mm": 10, "tolerance_mm": 0.9}, False),
    ],
)
def test_compares_metrics_with_quality_limits(limits, expected):
    metrics = {"sample_gap_max_mm": 5.0, "surface_distance_max_mm": 1.0}
    assert meets_quality_limits(metrics, QualitySettings(**limits)) is expected
