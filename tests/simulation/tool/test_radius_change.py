from functools import cache

import numpy as np
import pytest

from formrisk.core.arrays import transform_points
from formrisk.simulation.forming_result import project_to_sheet
from formrisk.simulation.solver.forming_cycle import HeatedSheet, Loading, RigidTool, form_sheet
from formrisk.simulation.tool.radius_change import enlarge_radius
from tests.support.shapes import build_tray
from tests.support.tools import build_open_box, build_tool, read_shape, revolve_profile, sample_mould


@cache
def get_box_tool():
    return build_tool(read_shape(build_open_box()))


@cache
def get_tray_tool(fillet_radius):
    return build_tool(read_shape(build_tray(fillet_radius)), nodes=4000)


def get_machine_xyz(tooling):
    return transform_points(np.linalg.inv(tooling.machine_to_clamp), tooling.part_xyz)


def find_node(tooling, *xyz):
    return int(np.linalg.norm(get_machine_xyz(tooling) - xyz, axis=1).argmin())


def simulate_at_points(tooling, xyz, normal):
    """Return the thickness and the gap in mm at the points `xyz`, for a sheet that bridges tight corners."""
    ones, triangles = np.ones(len(tooling.mesh.xy)), tooling.mesh.triangles
    membrane = form_sheet(
        HeatedSheet(tooling.mesh, 2.0, 0.3 * ones, 0.01 * ones, 0.05 * ones),
        Loading(0.08),
        RigidTool(tooling.mould, 1.0),
        None,
    )
    projection = project_to_sheet(membrane.xyz, triangles, xyz, normal)
    corner_thickness_mm = membrane.thickness_mm[triangles[projection.locations.triangle]]
    return projection.locations.interpolate_corners(corner_thickness_mm), projection.clearance_mm.clip(0)


@pytest.mark.parametrize("radius_mm", [8, 14])
def test_edge_becomes_a_cylinder_that_blends_into_the_old_surface(radius_mm):
    tooling = get_box_tool()
    changed = enlarge_radius(tooling, find_node(tooling, 75, 0, -60), radius_mm)
    y_mm = radius_mm * np.array([0.3, 0.5, 0.8, 1.0, 1.5])
    expected_mm = radius_mm - 60 - np.sqrt(radius_mm**2 - (radius_mm - y_mm).clip(0) ** 2)
    heights_mm = sample_mould(changed, *[(75, y) for y in y_mm])
    assert heights_mm == pytest.approx(expected_mm, abs=tooling.mould.voxel_mm)
    along_edge_mm = sample_mould(changed, *[(x, 0.3 * radius_mm) for x in np.arange(75.0, 140.0)])
    assert along_edge_mm[-1] == pytest.approx(-60, abs=1e-3)
    assert np.abs(np.diff(along_edge_mm)).max() < 0.35
    assert sample_mould(changed, (75, 98), (2, 90)) == pytest.approx(-60, abs=1e-3)
    assert (changed.height_map.z_mm >= tooling.height_map.z_mm).all()
    assert changed.mesh is tooling.mesh


@pytest.mark.parametrize("radius_mm", [15, 30])
def test_corner_nodes_move_onto_a_sphere(radius_mm):
    tooling = get_box_tool()
    changed = enlarge_radius(tooling, find_node(tooling, 0, 0, -60), radius_mm)
    center = np.array([radius_mm, radius_mm, radius_mm - 60])
    is_in_corner = (get_machine_xyz(tooling) < center - 2).all(axis=1)
    inward = center - get_machine_xyz(changed)[is_in_corner]
    distance_mm = np.linalg.norm(inward, axis=1)
    assert len(distance_mm) > 5
    assert distance_mm == pytest.approx(radius_mm, abs=tooling.mould.voxel_mm)
    normal = changed.part_normal[is_in_corner] @ tooling.machine_to_clamp[:3, :3]
    assert ((normal * inward).sum(axis=1) / distance_mm).min() > np.cos(np.radians(15))
    is_far = get_machine_xyz(tooling)[:, 0] > 4 * radius_mm + 10
    assert np.array_equal(changed.part_xyz[is_far], tooling.part_xyz[is_far])


def test_simulation_agrees_with_a_cad_model_that_has_the_larger_radius():
    small, large = get_tray_tool(3.0), get_tray_tool(9.0)
    corner = (200, 120, -40)
    node = find_node(small, *corner)
    changed = enlarge_radius(small, node, 9.0, extent_mm=60)
    is_near = np.linalg.norm(get_machine_xyz(small) - corner, axis=1) < 15
    new_points = changed.part_xyz[is_near], changed.part_normal[is_near]
    _, old_gap_mm = simulate_at_points(small, small.part_xyz[is_near], small.part_normal[is_near])
    thickness_mm, gap_mm = simulate_at_points(changed, *new_points)
    expected_thickness_mm, expected_gap_mm = simulate_at_points(large, *new_points)
    assert thickness_mm == pytest.approx(expected_thickness_mm, rel=0.04)
    assert gap_mm == pytest.approx(expected_gap_mm, abs=0.3)
    assert old_gap_mm.max() > gap_mm.max() + 1


def test_nothing_is_changed_without_a_tighter_concave_radius():
    tooling = get_tray_tool(9.0)
    assert enlarge_radius(tooling, find_node(tooling, 130, 70, -40), 15) is None  # a flat floor
    assert enlarge_radius(tooling, find_node(tooling, 35, 95, -20), 6) is None
    for radius_mm in (0.1, 5, 9):
        assert enlarge_radius(tooling, find_node(tooling, 200, 120, -40), radius_mm) is None
    cup = build_tool(revolve_profile((0, -60), (47, -60), (50, 0)))
    assert enlarge_radius(cup, find_node(cup, 49, 0, -15), 10) is None  # a steep curved wall


def test_ball_must_fit_the_feature():
    groove = build_tool(revolve_profile((0, 0), (30, 0), (31, -10), (43, -10), (44, 0), (60, 0)))
    node = find_node(groove, 43, 0, -10)
    assert enlarge_radius(groove, node, 5) is not None
    assert enlarge_radius(groove, node, 12) is None
    assert enlarge_radius(get_box_tool(), find_node(get_box_tool(), 0, 0, -60), 70) is None
    assert enlarge_radius(get_box_tool(), 0, 1e6) is None


def test_fillet_on_the_other_side_of_a_rib_is_kept():
    profile = (0, -20), (30, -20), (31, -5), (35, -5), (36, -20), (70, -20), (72, 0)
    tooling = build_tool(revolve_profile(*profile))
    changed = enlarge_radius(tooling, find_node(tooling, 36, 0, -20), 8)
    outer_mm, inner_mm = sample_mould(changed, (38, 0), (28, 0))
    assert outer_mm > -18.5
    assert inner_mm == pytest.approx(-20, abs=1e-3)


def test_fillet_must_clear_the_plug():
    tooling = build_tool(read_shape(build_open_box()), plug={"clearance_mm": 3, "depth_fraction": 0.95})
    node = find_node(tooling, 0, 0, -60)
    assert enlarge_radius(tooling, node, 5) is not None
    assert enlarge_radius(tooling, node, 30) is None


@pytest.mark.parametrize("radius_mm", [0, -1, np.nan, np.inf])
def test_radius_must_be_positive(radius_mm):
    with pytest.raises(ValueError, match="radius_mm"):
        enlarge_radius(get_box_tool(), 0, radius_mm)
