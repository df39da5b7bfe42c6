from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import trimesh

from formrisk.core.evidence import Evidence
from formrisk.core.labels import Label, Output
from formrisk.core.settings import GridSettings
from formrisk.evaluation.metrics.node_scoring import score_nodes
from formrisk.evaluation.metrics.surface_metrics import DefectsFound, FalseAlarms, Localisation
from formrisk.geometry.sheet import compute_affected_area, compute_coverage, get_sheet_area
from formrisk.inference.diagnostics.hotspots import compute_severity, find_hotspots
from formrisk.inference.prediction_cost import compute_prediction_cost
from formrisk.intake.cad import read_design
from formrisk.intake.labels.defect_lists import Annotation
from formrisk.targets.annotations import Annotations, DefectList
from tests.support import shapes
from tests.support.simulated_scans import build_formed_design

BINARY = Output("binary")
PLATE_AREA_MM2 = 160 * 90


def read_shape(shape, node_count=2000):
    with TemporaryDirectory() as directory:
        if isinstance(shape, trimesh.Trimesh):
            shape.export(path := Path(directory, "part.stl"))
        else:
            path = shapes.write_step(shape, Path(directory, "part.step"))
        return read_design(path, GridSettings(nodes=node_count)).design


@cache
def build_plate(name):
    """Return a design of one 160 x 90 plate, with its lower skin at z = 0."""
    if name == "shell":
        return read_shape(shapes.build_plate(160, 90))
    if name == "tapered mesh":
        mesh = trimesh.creation.box(bounds=[(0, 0, 0), (160, 90, 1)])
        return read_shape(
            trimesh.Trimesh(
                mesh.vertices + np.outer(mesh.vertices[:, [0, 2]].prod(axis=1), [0, 0, 3 / 160]), mesh.faces
            )
        )
    return read_shape(shapes.build_box(160, 90, float(name)))


def build_risk(grid, *centres):
    return sum(0.8 * np.exp(-((grid.xyz[:, :2] - centre) ** 2).sum(axis=1) / 200) for centre in centres)


plates = pytest.mark.parametrize("name", ["shell", "1", "4", "tapered mesh"])


@plates
@pytest.mark.parametrize("is_one_sided", [False, True])
def test_areas_and_hotspots_count_one_sheet(name, is_one_sided):
    design = build_plate(name)
    grid = design.grid
    risk = build_risk(grid, (40, 45), (115, 0)) * ((grid.normal[:, 2] > -0.5) | (not is_one_sided))
    expected_area_mm2 = 1.5 * 0.8 * np.pi * 200
    assert get_sheet_area(grid).sum() == pytest.approx(PLATE_AREA_MM2, rel=0.01)
    assert compute_affected_area(grid, risk).sum() == pytest.approx(expected_area_mm2, rel=0.06)
    assert compute_prediction_cost(BINARY, risk, grid, "lower") == pytest.approx(
        expected_area_mm2 / PLATE_AREA_MM2, rel=0.06
    )
    field = compute_severity(BINARY, risk, None, grid.area)
    hotspots = find_hotspots(grid, design.surface.face_names, field, np.full(len(grid), ""), 0.2)
    disc_area_mm2 = np.pi * 200 * np.log(4)
    assert sorted(hotspot.area_mm2 for hotspot in hotspots) == pytest.approx(
        [disc_area_mm2 / 2, disc_area_mm2], rel=0.12
    )


@plates
def test_coverage_of_either_skin_counts(name):
    grid = build_plate(name).grid
    is_upper, is_left = grid.normal[:, 2] > 0.5, grid.xyz[:, 0] < 40
    assert compute_coverage(grid, is_upper) == 1
    assert compute_coverage(grid, is_upper & is_left) == pytest.approx(0.25, abs=0.02)
    assert compute_coverage(grid, is_left) == pytest.approx(0.25, abs=0.02)
    assert compute_coverage(grid, is_upper == is_left) == pytest.approx(
        0.25 if name == "shell" else 1, abs=0.02
    )


@plates
def test_alarm_metrics_count_each_location_once(name):
    grid = build_plate(name).grid
    is_upper, all_nodes = grid.normal[:, 2] > 0.5, np.ones(len(grid), bool)
    label = Label(BINARY, ((build_risk(grid, (40, 45), (80, 70)) > 0.5) & is_upper) * 1.0, all_nodes)
    risk = build_risk(grid, (40, 45), (125, 40))
    for prediction in [risk, risk * is_upper] + [risk * ~is_upper] * (name != "shell"):
        assert score_nodes(FalseAlarms(), label, prediction, grid, all_nodes) == 1
        assert score_nodes(DefectsFound(), label, prediction, grid, all_nodes) == 0.5
        assert score_nodes(Localisation(), label, prediction * (grid.xyz[:, 0] < 60), grid, all_nodes) == 0


@pytest.mark.parametrize("wall_mm", [1.0, 4.0])
def test_formed_solid_has_area_of_its_shell(wall_mm):
    shell, solid = (build_formed_design(wall=wall, nodes=1500).grid for wall in (0.0, wall_mm))
    assert get_sheet_area(solid).sum() == pytest.approx(shell.area.sum(), rel=0.015)
    assert compute_coverage(solid, solid.normal[:, 2] > 0) > 0.99


@pytest.mark.parametrize("name", ["box", "sphere", "rod", "torus", "tray"])
def test_thick_solid_or_open_shell_has_no_sheet(name):
    assert shapes.build_shape_design(name).grid.sheet is None


def test_small_cup_with_sharp_bends_is_one_sheet():
    cup = shapes.cut_shape(shapes.build_box(60, 40, 20), shapes.build_box(54, 34, 20, (3, 3, 3)))
    inner_area_mm2, outer_area_mm2 = 54 * 34 + 2 * 17 * 88, 60 * 40 + 2 * 20 * 100
    assert 0.97 * inner_area_mm2 < get_sheet_area(read_shape(cup).grid).sum() < outer_area_mm2


@pytest.mark.parametrize("is_fused", [False, True])
def test_only_thin_wall_of_mixed_part_counts_once(is_fused):
    block, plate = (
        shapes.build_box(80, 90, 50, (-80 if is_fused else -100, 0, 0)),
        shapes.build_box(160, 90, 2),
    )
    design = read_shape((shapes.fuse_shapes if is_fused else shapes.build_compound)(block, plate), 3000)
    block_area_mm2 = 2 * (80 * 90 + 80 * 50 + 90 * 50)
    assert get_sheet_area(design.grid).sum() == pytest.approx(block_area_mm2 + PLATE_AREA_MM2, rel=0.02)

    defects = DefectList([Annotation("d.csv:2", xyz=np.array([100.0, 2, 0]))], {})
    evidence = Evidence(status="NG", files={"annotations": Path("d.csv")})
    labels = Annotations(frame="cad", radius_mm=20).build_labels(design, evidence, None, defects)
    assert not labels.by_suffix[""].values[design.grid.normal[:, 2] > 0.5].any()
    assert labels.details["area_mm2"] == pytest.approx(np.pi * 200 + 80, rel=0.15)
