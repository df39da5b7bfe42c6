from dataclasses import replace

import numpy as np
import pytest

from formrisk.core.forming_settings import Forming
from formrisk.simulation.checks.limits import resolve_limits
from formrisk.simulation.constants import resolve_constants
from formrisk.simulation.forming_result import project_to_sheet, simulate_forming
from formrisk.simulation.recipe import Recipe
from formrisk.simulation.risk import compute_risk
from tests.support.tools import build_tool, revolve_profile

FORMING = Forming(material="abs")
CONSTANTS = resolve_constants(FORMING).constants
RECIPE = Recipe(2.0, 40.0, 60.0, 150.0)


def extrude_profile(xz):
    """Return the vertices and triangles of a strip along y. Its normal is to the left of the polyline."""
    x, z = np.transpose(xz)
    vertices = np.vstack([np.column_stack([x, np.full(len(x), y), z]) for y in (-10, 0, 10)])
    count = len(x)
    first = np.r_[0 : count - 1, count : 2 * count - 1]
    corners = [(first, first + 1, first + count), (first + 1, first + count + 1, first + count)]
    return vertices, np.vstack([np.column_stack(triangle) for triangle in corners])


def test_a_node_on_a_narrow_rib_takes_the_sheet_on_its_own_side():
    # The rib spans x from -1 to 1. The sheet touches its left wall, and is 6 mm from its right wall.
    vertices, triangles = extrude_profile(
        [(-1, -40), (-1, -39), (-1, -1), (-1, 0), (7, 0), (7, -1), (7, -39), (7, -40)]
    )
    xyz, normal = np.array([[-1.0, 0, -20], [1, 0, -20]]), np.array([[-1.0, 0, 0], [1, 0, 0]])
    projection = project_to_sheet(vertices, triangles, xyz, normal)
    points = projection.locations.interpolate_corners(vertices[triangles[projection.locations.triangle]])
    assert points[:, 0] == pytest.approx([-1, 7])
    assert projection.clearance_mm == pytest.approx([0, 6], abs=0.01)


def test_the_walls_of_a_bridged_slot_take_the_sheet_above_them():
    vertices, triangles = extrude_profile([(-9, 0), (0, 0), (9, 0)])
    xyz, normal = np.array([[-1.0, 0, -5], [1, 0, -8]]), np.array([[1.0, 0, 0], [-1, 0, 0]])
    assert project_to_sheet(vertices, triangles, xyz, normal).clearance_mm == pytest.approx([5, 8])


def test_the_gap_is_measured_to_the_arc_and_not_to_its_chords():
    def get_arc(degrees):
        return np.column_stack([np.sin(np.radians(degrees)), -np.cos(np.radians(degrees))])

    vertices, triangles = extrude_profile(10 * get_arc(np.arange(-90, 91, 30)))
    directions = np.insert(get_arc(np.linspace(-30, 30, 21)), 1, 0, axis=1)
    projection = project_to_sheet(vertices, triangles, 11 * directions, -directions)
    assert projection.clearance_mm == pytest.approx(1, abs=0.05)  # the chords are up to 1.34 away


@pytest.fixture(scope="module")
def design():
    return revolve_profile((0, -25), (50, -25), (60, 0), (80, 0))


def test_the_gap_converges_with_the_mesh(design):
    coarse, fine = (
        simulate_forming(build_tool(design, nodes=count), RECIPE, CONSTANTS).gap_mm
        for count in (3000, 12_000)
    )
    assert fine.max() > 1.5
    assert np.abs(coarse - fine)[fine > 0.5].mean() < 0.08 * fine.max()


def test_the_bridging_risk_ranks_the_nodes_that_a_stiffer_sheet_would_bridge(design):
    tooling = build_tool(design)
    result, stiffer_result = (
        simulate_forming(tooling, replace(RECIPE, pressure_kpa=kpa), CONSTANTS) for kpa in (100, 30)
    )
    risk = compute_risk(design.grid, result, resolve_limits(FORMING, tooling, 2.0, CONSTANTS))
    is_bridged = stiffer_result.gap_mm > 1
    assert (result.gap_mm[is_bridged] == 0).mean() > 0.2
    assert is_bridged[np.argsort(-risk.bridging)[: is_bridged.sum()]].mean() > 0.9
    np.testing.assert_allclose(
        risk.total, 1 - (1 - risk.thinning) * (1 - risk.bridging) * (1 - risk.webbing), atol=1e-12
    )
    assert result.excess_width.max() < 0.05  # the sharp lip is not compression
