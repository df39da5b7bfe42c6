"""Tests on external files exported by many CAD systems."""

import csv

import numpy as np
import pytest

from formrisk.core.settings import GridSettings
from formrisk.geometry.identity import group_by_geometry
from formrisk.intake.cad import find_cad_sources, read_cad, read_design
from tests.support.messages import collect_codes


def read_csv_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_every_file_gives_uniform_grid_with_expected_area(extract_archive):
    directory = extract_archive("cad")
    inventory = read_csv_rows(directory / "inventory.csv")
    assert len(inventory) == 41
    for row in inventory:
        path = directory / row["file"]
        design = read_design(path, GridSettings(nodes=1000)).design
        area = np.sort(design.grid.area)
        assert len(area) == 1000, path
        assert area[-10:].sum() < 0.03 * area.sum(), path
        assert not {"cad.invalid_face", "cad.tessellation_failed"} & set(
            collect_codes(design.surface.messages)
        )
        if row["area_mm2"]:
            assert area.sum() == pytest.approx(float(row["area_mm2"]), rel=0.01), path
        else:
            assert len(find_cad_sources(path)) > 1


def test_cube_in_three_units_has_one_geometry_group(extract_archive):
    cubes = [
        read_cad(path, vertices=50)
        for path in sorted((extract_archive("cad") / "units/cube-units").glob("*.step"))
    ]
    assert [cube.surface.source_unit for cube in cubes] == ["inch", "m", "mm"]
    assert group_by_geometry([cube.fingerprint for cube in cubes]).tolist() == [0, 0, 0]


def test_every_labelled_face_has_a_grid_node(extract_archive):
    labels = read_csv_rows(extract_archive("mfcad") / "labels.csv")
    for path in sorted((extract_archive("mfcad") / "step").iterdir())[::200]:
        design = read_design(path, GridSettings(nodes=500, every_face=True)).design
        face_names = {design.surface.face_names[face] for face in design.grid.cad_face}
        assert face_names == {row["face_name"] for row in labels if path.stem in row.values()}


def test_scanned_mesh_with_holes_has_outward_normals(extract_archive):
    design = read_design(
        extract_archive("bunny") / "bun_zipper_res2.ply", GridSettings(nodes=2000), unit="m"
    ).design
    grid = design.grid
    assert np.ptp(grid.xyz[:, 0]) == pytest.approx(155, abs=3)
    assert len(design.surface.trim_edges) > 0
    assert (grid.normal[grid.xyz.argmax(axis=0)].diagonal() > 0).all()
