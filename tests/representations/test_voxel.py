import numpy as np
import pytest

from formrisk.representations.rasters import paint
from formrisk.representations.voxel import Voxel
from tests.channels.probes import build_design
from tests.support import shapes
from tests.support.messages import expect_error
from tests.support.shapes import build_shape_design


@pytest.mark.parametrize(
    ("voxel", "shape"),
    [(Voxel(size=32), (32, 24, 8)), (Voxel(size=6), (6, 6, 6)), (Voxel(size=20, cube=True), (20, 20, 20))],
)
def test_short_sides_round_up_and_each_sample_lies_in_its_voxel(voxel, shape):
    design = build_shape_design("tray")
    samples, box = voxel.sample(design), voxel.frame(design)
    assert samples.raster.shape == (1, *shape) and box.cell_mm == pytest.approx(200 / voxel.size, rel=1e-4)
    np.testing.assert_array_equal(np.floor(box.to_cell_coordinates(samples.xyz)), samples.raster.cells[:, 1:])


def test_sphere_occupies_only_voxels_that_intersect_its_surface():
    design, voxel = build_shape_design("sphere"), Voxel(size=16)
    samples, box = voxel.sample(design), voxel.frame(design)
    occupied = paint(samples.raster, np.ones(len(samples), bool), False)[0]
    centres = np.abs(box.corner + (np.moveaxis(np.indices(box.shape), 0, 3) + 0.5) * box.cell_mm)
    nearest_mm = np.linalg.norm(np.maximum(centres - box.cell_mm / 2, 0), axis=3)
    furthest_mm = np.linalg.norm(centres + box.cell_mm / 2, axis=3)
    assert not occupied[(nearest_mm > 50) | (furthest_mm < 49.9)].any()
    assert occupied[(nearest_mm < 48.5) & (furthest_mm > 51.5)].all()


@pytest.mark.parametrize(("name", "skin_count", "z"), [("plate", 1, 0), ("thin_plate", 2, 2)])
def test_flat_part_occupies_one_layer_and_samples_upper_skin(name, skin_count, z):
    samples = Voxel(size=16).sample(build_shape_design(name))
    assert len(samples) == 16 * 8
    assert np.median(samples.channels.values) == pytest.approx(skin_count, rel=0.05)
    np.testing.assert_allclose(samples.xyz[:, 2], z, atol=1e-9)


def test_rejects_too_many_subtriangles():
    stack = shapes.build_compound(*(shapes.build_box(100, 100, 1, (0, 0, 3 * level)) for level in range(20)))
    with expect_error("representations.too_many_voxel_triangles"):
        Voxel(size=256).sample(build_design(stack, 200))
