import numpy as np
import pytest

from formrisk.representations.graph import Graph
from tests.support.shapes import build_shape_design


@pytest.mark.parametrize("size", [8, 100, 750, 2000])
def test_node_count_equals_size_below_and_above_grid_size(size):
    samples = Graph(size=size).sample(build_shape_design("tray"))
    assert len(samples) == samples.facts["achieved"] == size


def test_reports_achieved_size_when_limited_by_vertex_count():
    design = build_shape_design("plate", 100)
    samples = Graph(size=50_000).sample(design)
    assert len(design.grid) < samples.facts["achieved"] == len(samples) <= len(design.surface.vertices)


def test_readout_is_identity_at_grid_size():
    design = build_shape_design("tray")
    samples = Graph(size=len(design.grid)).sample(design)
    np.testing.assert_array_equal(samples.readout(samples.xyz), design.grid.xyz)


def test_edge_channels_are_offset_and_arc_length():
    samples = Graph(size=100).sample(build_shape_design("sphere"))
    sender, receiver = samples.xyz[samples.links.edges.T]
    values = samples.links.channels.values
    np.testing.assert_allclose(values[:, :3], receiver - sender, atol=1e-4)
    arc_mm = 100 * np.arcsin(np.linalg.norm(receiver - sender, axis=1) / 100)
    np.testing.assert_allclose(values[:, 3], arc_mm, rtol=0.05)


@pytest.mark.parametrize("size", [100, 400])
def test_skins_are_connected_only_at_rim(size):
    samples = Graph(size=size).sample(build_shape_design("thin_plate"))
    x, y, z = samples.xyz.T
    rim_distance_mm, edges = np.min([x, 200 - x, y, 100 - y], axis=0), samples.links.edges
    crossing = np.abs(np.subtract(*z[edges.T])) > 1.99
    assert crossing.any()
    assert (
        samples.links.channels.values[crossing, 3] >= 0.75 * rim_distance_mm[edges[crossing]].sum(axis=1)
    ).all()
    assert rim_distance_mm[edges[crossing]].max() < 1.2 * np.sqrt(samples.area.mean())
