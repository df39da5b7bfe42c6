from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree
from trimesh.sample import sample_surface

from formrisk.demo.forming import build_mould, simulate_forming
from formrisk.demo.oven import ZONES_MM, FormingRecipe, compute_sheet_temperature_c
from formrisk.demo.part_catalogue import PARTS
from formrisk.demo.simulated_inspection import MARK_RADIUS_MM, compute_mark_centres
from formrisk.intake.cad import require_opencascade

STANDARD_RECIPE = FormingRecipe(np.full(17, 340.0), np.full(17, 300.0), 60, 80, 3, "ABS-G1", 50)


@pytest.fixture(scope="module")
def tray():
    """Return a mould with a deep pocket at x < -10 and a shallow pocket at x > 30."""
    require_opencascade()
    from formrisk.demo.shells import build_shell, tessellate_shell

    surface = tessellate_shell(build_shell(PARTS[0]))
    assert surface.face_normals[:, 2].min() > 0  # no undercut, and every normal points towards the sheet
    xyz, faces = sample_surface(surface, 6000, seed=0)
    return build_mould(xyz, surface.face_normals[faces])


def build_recipe_with_zone_offset(zone, offset_c):
    zone_offsets_c = offset_c * (np.arange(17) == zone - 1)
    return replace(
        STANDARD_RECIPE,
        upper_c=STANDARD_RECIPE.upper_c + zone_offsets_c,
        lower_c=STANDARD_RECIPE.lower_c + zone_offsets_c,
    )


def test_clearance_is_the_radius_inside_a_sphere_and_unbounded_outside():
    outward = np.random.default_rng(0).normal(size=(2000, 3))
    outward /= np.linalg.norm(outward, axis=1, keepdims=True)
    np.testing.assert_allclose(build_mould(50 * outward, -outward).clearance_mm, 50, rtol=0.01)
    assert build_mould(50 * outward, outward).clearance_mm.min() > 1e5


def test_uniform_heaters_give_a_first_order_temperature_response(tray):
    expected_c = 22 + (320 - 22) * (1 - np.exp(-60 / 94.5))
    np.testing.assert_allclose(compute_sheet_temperature_c(STANDARD_RECIPE, tray.xyz[:, :2]), expected_c)


def test_standard_recipe_gives_no_defects_and_thins_the_deeper_pocket_more(tray):
    part, x = simulate_forming(tray, STANDARD_RECIPE), tray.xyz[:, 0]
    assert not any(is_defective.any() for is_defective in part.defects.values())
    assert np.median(part.thickness_mm[tray.xyz[:, 2] > -1e-6]) == 3
    assert part.thickness_mm[x < 0].min() < part.thickness_mm[x > 0].min() - 0.1


@pytest.mark.parametrize(("offset_c", "defect_type"), [(80, "thinning"), (-80, "bridging")])
def test_zone_offset_causes_defects_at_the_bottom_of_the_wall_below_it(tray, offset_c, defect_type):
    defect_xyz = tray.xyz[
        simulate_forming(tray, build_recipe_with_zone_offset(2, offset_c)).defects[defect_type]
    ]
    x_min, x_max, _, y_max = ZONES_MM[1]
    assert len(defect_xyz) > 20
    assert (np.percentile(defect_xyz, 95, axis=0) < (x_max + 25, y_max + 25, -40)).all()
    assert defect_xyz[:, 0].min() > x_min - 25


def test_cold_zone_thins_distant_points_only_in_the_same_pocket(tray):
    before, after = (
        simulate_forming(tray, STANDARD_RECIPE),
        simulate_forming(tray, build_recipe_with_zone_offset(2, -80)),
    )
    is_unaffected = np.abs(after.temperature_c - before.temperature_c) < 0.02
    thinning_mm, in_deep_pocket = before.thickness_mm - after.thickness_mm, tray.xyz[:, 0] < 0
    assert thinning_mm[is_unaffected & in_deep_pocket].max() > 0.1
    assert np.abs(thinning_mm[is_unaffected & ~in_deep_pocket]).max() < 0.02


def test_marks_cover_a_cluster_and_ignore_an_isolated_point():
    cluster = np.linspace((0, 0, 0), (100, 0, 0), 200)
    marks = compute_mark_centres(np.vstack([cluster, (500, 0, 0)]))
    assert len(marks) <= 4
    assert np.mean(KDTree(marks).query(cluster)[0] < MARK_RADIUS_MM) > 0.98
    assert np.max(marks) <= 100
    assert compute_mark_centres(np.zeros((0, 3))) == []
