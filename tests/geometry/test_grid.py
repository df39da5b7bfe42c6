import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from formrisk.geometry.clusters import coarsen
from formrisk.geometry.grid import build_grid
from formrisk.geometry.topology import (
    components,
    compute_area_vectors,
    dots,
    find_twin_half_edges,
    half_edge_ends,
    lengths,
    pair_keys,
)
from tests.support import shapes
from tests.support.shapes import build_shape_design, build_shape_surface


@pytest.mark.parametrize("node_count", [100, 1000])
@pytest.mark.parametrize(
    ("name", "euler_characteristic"), [("tray", 0), ("box", 2), ("torus", 0), ("thin_plate", 2)]
)
def test_cells_are_uniform_and_connected_and_preserve_topology(name, euler_characteristic, node_count):
    surface = build_shape_design(name).surface
    grid = build_grid(surface, node_count)
    assert len(grid) == node_count
    assert grid.area.sum() == pytest.approx(surface.triangle_areas().sum(), rel=1e-12)
    assert np.sort(grid.area)[-node_count // 100 :].sum() < 0.02 * grid.area.sum()
    mesh_edges = half_edge_ends(surface.triangles)
    is_internal = grid.vertex_node[mesh_edges[:, 0]] == grid.vertex_node[mesh_edges[:, 1]]
    assert components(len(surface.vertices), mesh_edges[is_internal]).max() + 1 == node_count
    assert np.isin(pair_keys(half_edge_ends(grid.faces)), pair_keys(grid.edges)).all()
    assert find_twin_half_edges(half_edge_ends(grid.faces)).min() >= -1
    if node_count == 1000:  # a coarser cell may contain the tray's entire hole
        assert node_count - len(grid.edges) + len(grid.faces) == euler_characteristic


def test_nodes_lie_on_exact_surface_and_edge_lengths_are_arc_lengths():
    grid = build_shape_design("sphere").grid
    np.testing.assert_allclose(lengths(grid.xyz), 50, atol=1e-9)
    start, end = grid.xyz[grid.edges.T]
    ratio = grid.edge_length_mm / (50 * np.arccos(dots(start, end) / 2500))
    assert ratio.min() > 0.999
    assert np.percentile(ratio, 90) < 1.01
    assert dots(compute_area_vectors(grid.xyz[grid.faces]), grid.normal[grid.faces[:, 0]]).min() > 0


def test_no_edge_crosses_thin_wall():
    grid = build_shape_design("thin_plate").grid
    start, end = grid.xyz[grid.edges.T]
    crossing = np.abs(start[:, 2] - end[:, 2]) > 1.99
    rim_distance = np.minimum(grid.xyz[:, :2], [200, 100] - grid.xyz[:, :2]).min(axis=1)[grid.edges[crossing]]
    assert crossing.any()
    assert rim_distance.max() < 1.5 * grid.spacing_mm
    assert (grid.edge_length_mm[crossing] > 0.75 * (rim_distance.sum(axis=1) + 2)).all()
    assert (grid.edge_length_mm >= lengths(end - start)).all()


def test_no_node_lies_on_sharp_edge():
    grid = build_shape_design("box").grid
    assert (np.isclose(grid.xyz, 0) | np.isclose(grid.xyz, [100, 60, 40])).sum(axis=1).max() == 1


def test_each_component_has_node_and_every_face_option_covers_all_faces(tmp_path):
    small_boxes = [shapes.build_box(0.5, 0.5, 0.5, (200 + 5 * i, 0, 0)) for i in range(3)]
    surface = build_shape_surface(shapes.build_compound(shapes.build_box(), *small_boxes), tmp_path)
    assert len(grid := build_grid(surface, 60)) == 60
    assert components(60, grid.edges).max() + 1 == 4
    assert len(grid := build_grid(surface, 60, every_face=True)) == 60
    assert set(grid.cad_face) == set(range(24))
    assert len(build_grid(surface, 2)) == 4
    assert len(build_grid(surface, 2, every_face=True)) == 24


def test_node_count_is_limited_to_vertex_count():
    surface = build_shape_design("plate", 50).surface
    assert len(build_grid(surface, 10_000)) == len(surface.vertices)


@given(seed=st.integers(0, 10_000), size=st.integers(1, 60), count=st.integers(1, 70))
def test_clusters_are_connected_and_conserve_area(seed, size, count):
    rng = np.random.default_rng(seed)
    xyz, area = rng.integers(0, 4, (size, 3)).astype(float), rng.choice([0, 1, 50.0], size)
    edges = rng.integers(0, size, (rng.integers(0, 3 * size), 2))
    clusters = coarsen(xyz, area, edges, count)
    assert len(clusters.area) == np.clip(count, components(size, edges).max() + 1, size)
    is_internal = clusters.label[edges[:, 0]] == clusters.label[edges[:, 1]]
    assert components(size, edges[is_internal]).max() + 1 == len(clusters.area)
    np.testing.assert_allclose(clusters.area @ clusters.xyz, area @ xyz)
    assert set(pair_keys(clusters.edges)) == set(pair_keys(clusters.label[edges[~is_internal]]))
