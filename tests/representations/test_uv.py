from dataclasses import replace

import numpy as np
import pytest

from formrisk.representations.rasters import raster_maps
from formrisk.representations.uv import UV
from tests.channels.probes import build_design, build_pocket_block, get_channel_columns
from tests.support import shapes
from tests.support.messages import expect_error
from tests.support.shapes import build_shape_design


def test_cylinder_samples_are_uniform_in_angle_and_height():
    samples = UV(size=8).sample(build_shape_design("cylinder"))
    x, y, z = np.moveaxis(raster_maps(samples).xyz[0], 2, 0)
    u, v = (np.indices((8, 8)) + 0.5) / 8
    np.testing.assert_allclose(np.arctan2(y, x) % (2 * np.pi), 2 * np.pi * u, atol=1e-3)
    np.testing.assert_allclose(z, 100 * v, atol=1e-3)
    np.testing.assert_allclose(
        get_channel_columns(samples.channels)["uv_spacing"] ** 2, 6000 * np.pi / 64, rtol=0.02
    )


def test_sphere_sample_area_is_proportional_to_cosine_of_latitude():
    samples = UV(size=12).sample(build_shape_design("sphere"))
    cosine = np.hypot(*samples.xyz[:, :2].T) / 50
    np.testing.assert_allclose(samples.area, cosine / cosine.sum() * samples.area.sum(), rtol=0.25)


def test_trim_mask_marks_cell_centres_on_face():
    design = build_design(
        shapes.cut_shape(shapes.build_plate(100, 100), shapes.build_rod(33, 10, (50, 50, -5)))
    )
    samples = UV(size=10).sample(design)
    radius_mm = np.hypot(*(np.indices((10, 10)) * 10 - 45))
    inside = get_channel_columns(samples.channels)["trim_mask"] == 1
    np.testing.assert_array_equal(samples.raster.cells[inside, 1:], np.argwhere(radius_mm > 33))
    assert (~inside).any() and np.hypot(*(samples.xyz[:, :2] - 50).T).min() > 32.9
    assert (raster_maps(samples).triangle[0][radius_mm < 25] == -1).all()


@pytest.mark.parametrize("size", [2, 5])
def test_thin_ring_has_samples_and_readout_stays_within_each_face(size):
    design = build_design(shapes.cut_shape(shapes.build_rod(50, 30), shapes.build_rod(49.5, 30)))
    samples = UV(size=size).sample(design)
    face, readout = samples.raster.cells[:, 0], samples.readout
    np.testing.assert_array_equal(face, design.surface.cad_face[samples.locations.triangle])
    assert set(face) == {0, 1, 2, 3} and readout.covered.all()
    assert (face[readout.index] == design.grid.cad_face[:, None])[readout.weight > 0].all()


def test_box_link_channels_match_analytic_values():
    links = UV(size=2).sample(build_shape_design("box")).links
    actual = get_channel_columns(links.channels)
    assert np.bincount(links.edges[:, 1]).tolist() == [4] * 6
    np.testing.assert_allclose(actual["link_dihedral"], np.pi / 2, atol=1e-6)
    np.testing.assert_allclose(np.bincount(links.edges[:, 1], actual["link_share"]), 1, atol=1e-6)
    edge_direction = np.column_stack([actual[f"link_along_{axis}"] for axis in "xyz"])
    offset = np.column_stack([actual[f"link_{axis}"] for axis in "xyz"])
    np.testing.assert_allclose(actual["link_length"], edge_direction @ [100, 60, 40], atol=1e-3)
    np.testing.assert_allclose(np.abs(offset), (1 - edge_direction) * [50, 30, 20], atol=1e-3)


def test_only_pocket_floor_link_is_concave():
    actual = get_channel_columns(UV(size=2).sample(build_pocket_block()).links.channels)
    np.testing.assert_allclose(
        actual["link_length"][actual["link_dihedral"] < 0], [40 * np.pi] * 2, rtol=0.01
    )


def test_rejects_mesh_input_and_too_many_cells():
    design = build_shape_design("tray")
    with expect_error("representations.uv_requires_cad"):
        UV().sample(replace(design, surface=replace(design.surface, curvature_source="discrete")))
    with expect_error("representations.too_many_uv_cells"):
        UV(size=512).sample(design)
