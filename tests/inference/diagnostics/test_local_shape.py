import numpy as np
import pytest

from formrisk.inference.diagnostics.local_shape import ShapeProbe
from tests.support.shapes import build_rigid_pose, build_shape_design
from tests.support.tools import build_thin_box, read_shape, revolve_profile


def find_node(design, *xyz):
    return int(np.linalg.norm(design.grid.xyz - xyz, axis=1).argmin())


@pytest.mark.parametrize("node_count", [1000, 3000])
def test_fillet_is_measured_on_any_grid_and_in_any_pose(node_count):
    design = build_shape_design("tray", node_count)
    probe = ShapeProbe(design.moved(build_rigid_pose(1)))
    corner = probe.measure_node(node := find_node(design, 200, 120, -40))
    assert corner.is_concave
    assert (corner.radius_mm, corner.draft_deg) == pytest.approx((8, 0), abs=0.01)
    assert corner.depth_mm == pytest.approx(-design.grid.xyz[node, 2])
    step_edge = probe.measure_node(find_node(design, 35, 70, -20))
    assert not step_edge.is_concave
    assert step_edge.radius_mm == pytest.approx(8)
    floor = probe.measure_node(find_node(design, 130, 80, -40))
    assert (floor.radius_mm, floor.is_concave) == (None, False)
    assert (floor.draft_deg, floor.depth_mm) == pytest.approx((90, 40), abs=1e-3)


def test_both_skins_of_a_solid_give_the_front_skin():
    design = read_shape(build_thin_box())
    probe = ShapeProbe(design)
    for xyz in (75, 3, -60), (75, 3, -62):
        shape = probe.measure_node(find_node(design, *xyz))
        assert (shape.radius_mm, shape.is_concave, shape.convex_radius_mm) == (0, True, None)


def test_draft_of_a_mesh():
    design = revolve_profile((0, -50), (40, -50), (40 + 50 * np.tan(np.radians(12)), 0))
    shape = ShapeProbe(design).measure_node(find_node(design, 45, 0, -25))
    assert shape.draft_deg == pytest.approx(12, abs=0.5)
    assert shape.radius_mm == pytest.approx(45 / np.cos(np.radians(12)), rel=0.2)
