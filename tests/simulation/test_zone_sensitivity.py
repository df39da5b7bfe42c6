import numpy as np
import pytest

from formrisk.core.forming_response import BRIDGING, OVERHEATING, THINNING
from formrisk.core.forming_settings import Forming
from formrisk.intake.process.heater_layout import HeaterLayout
from formrisk.models.layout_ranking.anomalies import AnomalyLattice
from formrisk.simulation.ensemble import simulate_point_response
from formrisk.simulation.recipe import HeaterBank, Oven, Recipe
from tests.support.shapes import build_tray
from tests.support.tools import build_tool, read_shape

DISTANCE_MM = 40
FORMING = Forming(material="abs", constants={"heater_distance_mm": DISTANCE_MM, "edge_loss": 0})
SETTINGS_C = np.array([425.0, 395, 410, 400, 430, 400])


@pytest.fixture(scope="module")
def simulate():
    design = read_shape(build_tray())
    tooling = build_tool(design, nodes=1500)

    def simulate_heating(heating):
        return simulate_point_response(design, tooling, FORMING, Recipe(1.5, 80, 60, heating), {})[0]

    return simulate_heating


def build_oven(footprints_mm=None, settings=SETTINGS_C):
    return Oven((HeaterBank(footprints_mm, settings, "°C"),), 58, 2, 23)


def test_the_linear_shifts_follow_the_solver_with_footprints(simulate):
    uniform = simulate(build_oven())
    heating, bounds_mm = uniform.zone_heating, uniform.zone_heating.sheet_bounds_mm
    size_mm, centre_mm = (1.1 * np.ptp(bounds_mm, axis=0)).tolist(), bounds_mm.mean(axis=0).tolist()
    footprints_mm = HeaterLayout(rows=2, columns=3, size_mm=size_mm, centre_mm=centre_mm).build_footprints()
    placed = simulate(build_oven(footprints_mm))
    assert placed.zone_heating is None

    nodes = np.flatnonzero(uniform.is_reached)
    lattice = AnomalyLattice(bounds_mm, footprints_mm[None], np.array([DISTANCE_MM]))
    shifts = lattice.compute_margin_shifts(heating, nodes)[..., 0]
    base, expected = (response.margins[0, 0][:, nodes].astype(float) for response in (uniform, placed))
    for mechanism, min_correlation in (THINNING, 0.6), (BRIDGING, 0.6), (OVERHEATING, 0.97):
        is_severe = base[mechanism] >= np.quantile(base[mechanism], 0.8 * (mechanism != OVERHEATING))
        pair = shifts[mechanism, is_severe], (expected - base)[mechanism, is_severe]
        assert np.corrcoef(pair)[0, 1] > min_correlation
        assert 0.4 < np.polyfit(*pair, 1)[0] < 2


@pytest.mark.parametrize("heating", [150.0, build_oven(settings=SETTINGS_C[:1])])
def test_a_sheet_temperature_or_a_single_zone_has_nothing_to_rank(simulate, heating):
    assert simulate(heating).zone_heating is None
