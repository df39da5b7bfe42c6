import numpy as np
import pytest

from formrisk.channels.boundary import Boundary
from tests.channels.probes import build_pocket_block, evaluate_channels
from tests.support.shapes import build_shape_design


@pytest.mark.parametrize("name", ["plate", "thin_plate"])
def test_plate_has_same_trim_distance_as_surface_and_as_solid(name):
    design = build_shape_design(name)
    x, y, _ = design.grid.xyz.T
    skin = np.abs(design.grid.normal[:, 2]) > 0.9
    expected, actual = np.min([x, 200 - x, y, 100 - y], axis=0)[skin], evaluate_channels(Boundary(), design)
    np.testing.assert_allclose(actual["face_edge_distance"][skin], expected, atol=1e-3)
    np.testing.assert_allclose(actual["trim_distance"][skin], expected, rtol=0.05, atol=1.5)


def test_seam_is_not_counted_as_edge():
    design = build_shape_design("cylinder")
    z, actual = design.grid.xyz[:, 2], evaluate_channels(Boundary(), design)
    np.testing.assert_allclose(actual["trim_distance"], np.minimum(z, 100 - z), rtol=0.05, atol=1)
    np.testing.assert_allclose(actual["face_edge_distance"], np.minimum(z, 100 - z), atol=0.3)


def test_thick_solid_has_no_trim_and_sphere_has_no_edges():
    assert np.isnan(evaluate_channels(Boundary(), build_shape_design("box"))["trim_distance"]).all()
    actual = evaluate_channels(Boundary(), build_shape_design("sphere"))
    assert np.isnan([actual["trim_distance"], actual["face_edge_distance"]]).all()
    assert not actual["dihedral"].any()


def test_dihedral_is_signed_and_decays_with_distance():
    lip, corner, wall = evaluate_channels(
        Boundary(), build_pocket_block(), [(70, 50, 60), (70, 50, 20), (70, 50, 40)]
    )["dihedral"]
    assert (lip, corner, wall) == pytest.approx((np.pi / 2, -np.pi / 2, 0), abs=0.06)


def test_fillets_have_zero_dihedral_and_hole_is_trim_edge():
    design = build_shape_design("tray")
    assert np.median(np.abs(evaluate_channels(Boundary(), design)["dihedral"])) == 0
    assert evaluate_channels(Boundary(), design, [(150, 48, -40)])["trim_distance"] == pytest.approx(
        10, abs=0.7
    )
