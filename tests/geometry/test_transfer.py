import numpy as np
import pytest

from formrisk.geometry.queries import closest
from formrisk.geometry.topology import lengths
from formrisk.geometry.transfer import from_grid, readout_from, sample_areas, spread_points
from tests.support.shapes import build_shape_design


def is_away_from_rim(xyz, margin):
    return np.minimum(xyz[:, :2], [200, 100] - xyz[:, :2]).min(axis=1) > margin


def test_interpolation_at_grid_nodes_is_identity():
    design = build_shape_design("tray")
    values = np.random.default_rng(0).normal(size=(len(design.grid), 2, 3))
    np.testing.assert_allclose(readout_from(design, design.grid.locations)(values), values, atol=1e-5)
    np.testing.assert_allclose(from_grid(design, values, design.grid.locations), values, atol=1e-5)


@pytest.mark.parametrize("count", [1, 3, 150, 20_000])
def test_readout_rows_are_convex_combinations(count):
    design = build_shape_design("tray")
    readout = readout_from(design, locations := spread_points(design, count))
    assert len(locations) == count
    assert readout.covered.all()
    assert readout.weight.min() >= 0
    np.testing.assert_allclose(readout.weight.sum(axis=1), 1, rtol=1e-5)
    assert sample_areas(design, locations).sum() == pytest.approx(design.grid.area.sum())


@pytest.mark.parametrize("count", [300, 20_000])
def test_interpolation_preserves_linear_field_and_separates_skins(count):
    design = build_shape_design("thin_plate")
    locations, grid = spread_points(design, count), design.grid
    xyz, spacing = design.surface.positions(locations), np.sqrt(grid.area.sum() / count)
    grid_error = (readout_from(design, locations)(xyz) - grid.xyz)[is_away_from_rim(grid.xyz, 20)]
    sample_error = (from_grid(design, grid.xyz, locations) - xyz)[is_away_from_rim(xyz, 15)]
    for error, step in ((grid_error, spacing), (sample_error, grid.spacing_mm)):
        assert np.abs(error[:, 2]).max() < 1e-5
        assert lengths(error).mean() < 0.1 * step


def test_uncovered_skin_takes_values_from_rim():
    design = build_shape_design("thin_plate")
    xyz = design.grid.xyz
    top = xyz[:, 2] == 2
    readout = readout_from(design, design.grid.locations[top], covered=top)
    np.testing.assert_array_equal(readout.covered, top)
    assert not is_away_from_rim(readout(xyz[top])[~top], 1.5 * design.grid.spacing_mm).any()


@pytest.mark.parametrize("count", [400, 20_000])
def test_points_are_distributed_uniformly_by_area(count):
    design = build_shape_design("sphere")
    height = design.surface.positions(spread_points(design, count))[:, 2]
    # Equal slices of a sphere have equal areas.
    np.testing.assert_allclose(np.histogram(height, 4, (-50, 50))[0], count / 4, rtol=0.1)


def test_sample_area_is_voronoi_cell_area():
    design = build_shape_design("plate")
    locations = closest(design.surface, np.array([[20, 50, 0], [80, 50, 0]])).locations
    np.testing.assert_allclose(sample_areas(design, locations), [5_000, 15_000], rtol=0.1)
