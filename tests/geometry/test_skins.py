import numpy as np
import pytest

from formrisk.core.settings import GridSettings
from formrisk.geometry.skins import find_skins
from formrisk.intake.cad import read_design
from tests.support.shapes import build_box, build_shape_design, cut_shape, write_step


def test_only_thin_solid_has_two_skins():
    upper, lower = find_skins(design := build_shape_design("thin_plate"))
    z = design.grid.normal[:, 2]
    assert upper.wall_thickness_mm == pytest.approx(2, abs=0.01)
    assert upper.node_mask[z > 0.9].all() and not upper.node_mask[z < -0.9].any()
    assert lower.node_mask[z < -0.9].all() and not lower.node_mask[z > 0.9].any()
    assert find_skins(build_shape_design("box", 300)) == find_skins(build_shape_design("tray")) == ()


@pytest.mark.parametrize("node_count", [100, 3000])
def test_skins_continue_across_sharp_bends_at_any_grid_size(tmp_path, node_count):
    cup = cut_shape(build_box(120, 80, 40), build_box(114, 74, 40, (3, 3, 3)))
    design = read_design(
        write_step(cup, tmp_path / "cup.step"), GridSettings(nodes=node_count), (0, 0, -1)
    ).design
    upper, lower = find_skins(design)
    is_inward = np.sum(design.grid.normal * ([60, 40, 60] - design.grid.xyz), axis=1) > 0
    is_rim = (design.grid.normal[:, 2] > 0.9) & (design.grid.xyz[:, 2] > 39)
    assert (upper.node_mask == is_inward)[~is_rim].all() and (lower.node_mask != is_inward)[~is_rim].all()
