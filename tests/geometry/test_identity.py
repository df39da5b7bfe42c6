import numpy as np
import pytest
from OCP.BRepBuilderAPI import BRepBuilderAPI_NurbsConvert
from OCP.BRepMesh import BRepMesh_IncrementalMesh
from OCP.ShapeUpgrade import ShapeUpgrade_ShapeDivideClosed
from OCP.StlAPI import StlAPI_Writer

from formrisk.geometry.identity import group_by_geometry, has_same_placement
from formrisk.intake.cad import read_cad
from tests.support import shapes
from tests.support.shapes import (
    build_rigid_pose,
    build_rod,
    build_tray,
    cut_shape,
    transform_shape,
    write_iges,
    write_step,
)

MIRROR = np.diag([-1.0, 1, 1, 1])


@pytest.fixture
def read_fingerprint(tmp_path):
    def export_and_read(shape, unit="MM", write=write_step):
        path = tmp_path / ("part.step" if write is write_step else "part.igs")
        return read_cad(write(shape, path, unit), vertices=1).fingerprint

    return export_and_read


def split_seams(shape):
    divider = ShapeUpgrade_ShapeDivideClosed(shape)
    divider.Perform()
    return divider.Result()


def build_drilled_disc(hole_angle=1.0):
    """Return a disc whose principal axes do not determine the positions of its holes."""
    disc = build_rod(100, 5)
    for radius, angle in ((2, 0), (1.5, hole_angle)):
        disc = cut_shape(disc, build_rod(radius, 9, (60 * np.cos(angle), 60 * np.sin(angle), -2)))
    return disc


def test_exports_and_transformed_copies_are_same_geometry(read_fingerprint):
    part = build_tray()
    same_pose = [
        read_fingerprint(part),
        read_fingerprint(part, "INCH"),
        read_fingerprint(part, write=write_iges),
        read_fingerprint(BRepBuilderAPI_NurbsConvert(part).Shape()),
    ]
    other_pose = [
        read_fingerprint(transform_shape(part, build_rigid_pose(0)), "M"),
        read_fingerprint(transform_shape(BRepBuilderAPI_NurbsConvert(part).Shape(), build_rigid_pose(1))),
    ]
    assert not group_by_geometry(same_pose + other_pose).any()
    assert all(has_same_placement(same_pose[0], other) for other in same_pose)
    assert not any(has_same_placement(same_pose[0], other) for other in other_pose)


def test_small_revisions_and_mirror_image_are_different_geometries(read_fingerprint):
    parts = [
        build_tray(),
        build_tray(fillet_radius=8.5),
        build_tray(hole_centre=(150.5, 30)),
        transform_shape(build_tray(), MIRROR),
        transform_shape(build_tray(), build_rigid_pose(2)),
    ]
    assert group_by_geometry([read_fingerprint(part) for part in parts]).tolist() == [0, 1, 2, 3, 0]


@pytest.mark.parametrize(
    "build",
    [
        lambda: shapes.build_box(50, 50, 50),
        build_rod,
        shapes.build_cone,
        shapes.build_plate,
        build_drilled_disc,
    ],
)
def test_symmetric_parts_are_recognised_in_any_pose(read_fingerprint, build):
    copies = [
        build(),
        transform_shape(build(), build_rigid_pose(3)),
        transform_shape(split_seams(build()), build_rigid_pose(4)),
    ]
    assert not group_by_geometry([read_fingerprint(copy) for copy in copies]).any()


def test_rotated_hole_in_disc_is_different_geometry(read_fingerprint):
    assert group_by_geometry(
        [read_fingerprint(build_drilled_disc(hole_angle)) for hole_angle in (1, 1.02)]
    ).tolist() == [0, 1]


@pytest.mark.parametrize("build_sheet", [shapes.build_plate, shapes.build_thin_plate])
def test_each_small_hole_position_is_different_geometry(read_fingerprint, build_sheet):
    parts = [build_sheet(), *(cut_shape(build_sheet(), build_rod(1, 9, (x, 30, -2))) for x in (40, 70, 40.3))]
    assert group_by_geometry([read_fingerprint(part) for part in parts]).tolist() == [0, 1, 2, 3]


def test_empty_input_has_no_groups():
    assert not len(group_by_geometry([]))


@pytest.mark.parametrize(("chord_mm", "radians"), [(0.1, 0.5), (1, 1.0), (2, 1.5)])
def test_coarse_mesh_matches_its_source_geometry(read_fingerprint, tmp_path, chord_mm, radians):
    def read_mesh_fingerprint(shape):
        BRepMesh_IncrementalMesh(shape, chord_mm, False, radians)
        StlAPI_Writer().Write(shape, str(tmp_path / "part.stl"))
        return read_cad(tmp_path / "part.stl", vertices=1).fingerprint

    parts = [
        read_fingerprint(build_tray()),
        read_mesh_fingerprint(build_tray()),
        read_mesh_fingerprint(transform_shape(build_tray(), build_rigid_pose(0))),
    ]
    parts += [read_mesh_fingerprint(shapes.build_torus()), read_fingerprint(shapes.build_torus())]
    parts += [
        read_mesh_fingerprint(build_tray(fillet_radius=9)),
        read_mesh_fingerprint(build_tray(hole_centre=(145.0, 30.0))),
        read_mesh_fingerprint(transform_shape(build_tray(), MIRROR)),
    ]
    assert group_by_geometry(parts).tolist() == [0, 0, 0, 1, 1, 2, 3, 4]
    assert has_same_placement(parts[0], parts[1])
    assert not has_same_placement(parts[0], parts[2])
