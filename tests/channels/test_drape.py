import numpy as np
import pytest
from scipy.optimize import brentq

from formrisk.channels.drape import Drape
from formrisk.channels.membrane_solver import solve_membrane_depths
from tests.channels.probes import build_design, build_pocket_block, build_thin_cup, evaluate_channels
from tests.support import shapes
from tests.support.shapes import build_shape_design


def test_membrane_over_round_pocket_matches_analytic_solution():
    radius, depth, low_curvature, high_curvature = 40, 10, 0.01, 0.1
    r = np.hypot(*(np.indices((85, 85)) - 42))
    free_depth, contact_depth = solve_membrane_depths(
        np.where(r < radius, depth, 0.0), r < 42, [low_curvature, high_curvature]
    )
    np.testing.assert_allclose(free_depth, low_curvature * np.maximum(radius**2 - r**2, 0) / 4, atol=0.15)

    def compute_depth(r, contact_radius):
        """Return the analytic depth, which equals `depth` and has zero slope at `contact_radius`."""
        return depth - high_curvature * (
            (r**2 - contact_radius**2) / 4 - contact_radius**2 / 2 * np.log(r / contact_radius)
        )

    contact_radius = brentq(lambda c: compute_depth(radius, c), 1, radius)
    # Rasterisation moves the rim outwards by up to one cell, where the slope is about 1.
    np.testing.assert_allclose(
        contact_depth, compute_depth(r.clip(contact_radius, radius), contact_radius), atol=1
    )
    assert np.sqrt((contact_depth == depth).sum() / np.pi) == pytest.approx(contact_radius, abs=1)


@pytest.mark.parametrize("name", ["plate", "thin_plate"])
def test_flat_plate_has_zero_drape_channels(name):
    for channel, values in evaluate_channels(Drape(), build_shape_design(name)).items():
        np.testing.assert_allclose(values, 0, atol=1e-3, err_msg=channel)


def test_wall_base_has_latest_contact_and_highest_strain():
    actual = evaluate_channels(Drape(), build_pocket_block(), [(5, 5, 60), (50, 50, 20), (50, 66, 20)])
    for name in ("drape_order", "drape_strain", "drape_gap_fine"):
        assert actual[name][0] <= actual[name][1] + 1e-3 < actual[name][2], name
    gaps = [actual[f"drape_gap_{name}"][1] for name in ("whole", "coarse", "medium", "fine")]
    # The membrane radius is a fraction of the 100 mm block. The pocket has depth 40 mm and radius 20 mm.
    np.testing.assert_allclose(
        gaps[:3], [40 - 20**2 / (2 * membrane_radius) for membrane_radius in (100, 30, 10)], atol=2.5
    )
    assert gaps[3] < 1


def test_both_skins_of_thin_solid_have_same_values():
    inner = evaluate_channels(Drape(), build_thin_cup(), [(0, 0, 2), (30, 0, 2)])
    outer = evaluate_channels(Drape(), build_thin_cup(), [(0, 0, 0), (30, 0, 0)])
    assert inner["drape_gap_whole"].min() > 20
    for name in inner:
        np.testing.assert_allclose(outer[name], inner[name], rtol=0.1, atol=0.5, err_msg=name)


def test_channels_are_invalid_for_zero_projected_area():
    vertical_plate = build_design(shapes.build_polygon((0, 0, 0), (100, 0, 0), (100, 0, 50), (0, 0, 50)), 100)
    assert np.isnan(list(evaluate_channels(Drape(), vertical_plate).values())).all()
