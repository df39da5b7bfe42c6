import numpy as np
import pytest
from pydantic import ValidationError

from formrisk.channels.curvature import Curvature
from formrisk.core.inputs import Inputs
from formrisk.representations.image import Image
from formrisk.representations.rasters import raster_maps
from tests.channels.probes import build_design, build_pocket_block, get_channel_columns
from tests.support import shapes
from tests.support.messages import assert_message, expect_error
from tests.support.shapes import build_shape_design


def test_sphere_channels_match_analytic_values_in_every_view():
    design, image = build_shape_design("sphere"), Image(size=32, cameras=[(1, 2, -2)])
    samples, cameras = image.sample(design), image.frame(design)
    assert samples.raster.shape == (7, 32, 32) and cameras.pixel_mm == pytest.approx(100 / 32, rel=0.01)
    assert len(samples) == pytest.approx(7 * np.pi * 16**2, rel=0.02)

    actual = get_channel_columns(samples.channels) | get_channel_columns(
        Curvature().evaluate(design, Inputs(), samples.locations)
    )
    lateral_offset_mm = (samples.raster.cells[:, 1:] + 0.5 - 16) * cameras.pixel_mm
    radius_mm = np.linalg.norm(lateral_offset_mm, axis=1)
    inner = radius_mm < 45
    height_mm = np.sqrt(50**2 - radius_mm[inner] ** 2)
    np.testing.assert_allclose(actual["view_depth"][inner], 50 - height_mm, atol=0.25)
    np.testing.assert_allclose(actual["view_alignment"][inner], height_mm / 50, atol=0.01)
    np.testing.assert_allclose(actual["silhouette_distance"], 50 - radius_mm, atol=cameras.pixel_mm)
    np.testing.assert_allclose(actual["curvature_max"][inner], 1 / 50, rtol=1e-5)
    view_normals = np.einsum(
        "nad,nd->na", cameras.axes[samples.raster.cells[:, 0]], design.surface.normals(samples.locations)
    )
    np.testing.assert_allclose(view_normals[:, :2], lateral_offset_mm / 50, atol=0.01)


def test_project_and_unproject_are_inverse():
    design, image = build_shape_design("tray"), Image(size=24, cameras=[(1, 1, -1)])
    samples, cameras = image.sample(design), image.frame(design)
    for view in range(7):
        in_view = samples.raster.cells[:, 0] == view
        centres = samples.raster.cells[in_view, 1:] + 0.5
        depth_mm = get_channel_columns(samples.channels)["view_depth"][in_view]
        np.testing.assert_allclose(cameras.project(view, samples.xyz[in_view]), centres, atol=1e-3)
        np.testing.assert_allclose(
            cameras.unproject(view, centres, depth_mm), samples.xyz[in_view], atol=1e-2
        )


def test_first_view_is_top_view_of_frontmost_skin():
    top_view, bottom_view = raster_maps(Image(size=20).sample(build_shape_design("thin_plate"))).xyz[:2]
    np.testing.assert_allclose(top_view[[5, 14], [0, 19]], [(5, 95, 2), (195, 5, 2)], atol=1e-3)
    np.testing.assert_allclose(bottom_view[5, 0], (195, 95, 0), atol=1e-3)
    assert np.isnan(top_view[:5]).all() and np.isnan(top_view[15:]).all()


def test_occluded_nodes_are_uncovered_until_camera_is_added():
    design = build_pocket_block()
    x, y, z = design.grid.xyz.T
    wall = (np.abs(np.hypot(x - 50, y - 50) - 20) < 0.2) & (z > 25) & (z < 57)
    samples = Image(size=48).sample(design)
    assert not samples.readout.covered[wall].any()
    assert samples.readout.covered[~wall].mean() > 0.95
    # Uncovered nodes take values from the pocket's floor or rim, never through the block.
    assert np.hypot(*(samples.readout(samples.xyz)[wall, :2] - 50).T).max() < 26

    covered = Image(size=48, cameras=[(1, 0, -2)]).sample(design).readout.covered
    assert covered[wall & (x > 65)].mean() > 0.95 and not covered[wall & (x < 50)].any()


def test_rejects_part_that_no_pixel_hits():
    strips = [shapes.build_polygon((0, y, 0), (400, y, 0), (400, y + 4, 0), (0, y + 4, 0)) for y in (0, 396)]
    with expect_error("representations.empty_image", size=8):
        Image(size=8).sample(build_design(shapes.build_compound(*strips), 100))


@pytest.mark.parametrize(
    ("parameters", "code"),
    [
        ({"cameras": [(0, 0, 0)]}, "representations.zero_camera_direction"),
        ({"size": 1024, "cameras": [(1, 1, 1)]}, "representations.too_many_pixels"),
    ],
)
def test_rejects_zero_camera_direction_and_too_many_pixels(parameters, code):
    with pytest.raises(ValidationError) as error_info:
        Image(**parameters)
    assert_message(error_info.value.errors()[0]["ctx"]["error"].args, code)
