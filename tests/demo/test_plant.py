from collections import Counter

import numpy as np
import pytest
import trimesh
from pydantic import ValidationError

from formrisk.core.arrays import transform_points
from formrisk.core.settings import GridSettings
from formrisk.demo import plant
from formrisk.demo.dataset import DemoDataset
from formrisk.demo.part_catalogue import PARTS
from formrisk.demo.simulated_runs import simulate_runs
from formrisk.geometry.queries import closest
from formrisk.intake.cad import read_design
from formrisk.intake.labels.defect_lists import read_annotations
from tests.support.messages import expect_error


@pytest.fixture(scope="module")
def scratch_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


@pytest.fixture(scope="module")
def cases(scratch_directory):
    return DemoDataset().cases(scratch_directory / "unused", scratch_directory)


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_every_design_has_ok_and_ng_runs(cases):
    assert Counter(case.groups["family"] for case in cases) == {"tray": 9, "basin": 9, "housing": 6}
    assert len({(case.design, case.evidence.status) for case in cases}) == 2 * len(PARTS)
    assert all(("annotations" in case.evidence.files) == (case.evidence.status == "NG") for case in cases)
    assert {case.evidence.grade for case in cases} == {"synthetic"}


def test_process_sheets_have_heaters_and_missing_categorical_and_post_process_values(cases):
    readings = [item for case in cases for item in case.inputs.process.items()]
    assert all(case.inputs.heater_projection_valid for case in cases)
    assert [len(layer.zone_channels) for layer in cases[0].inputs.heaters.values()] == [17, 17]
    assert 3 < sum(not reading.observed for _, reading in readings) < 30
    assert {reading.value for _, reading in readings if isinstance(reading.value, str)} == {
        "ABS-G1",
        "ABS-HT",
    }
    assert {name for name, reading in readings if reading.timing == "post_process"} == {"Thinnest wall"}


def test_scans_and_marks_lie_on_the_step_file_at_the_simulated_pose(cases):
    from formrisk.demo.shells import build_shell, tessellate_shell

    part, defect_types = PARTS[-1], set()
    surface = read_design(cases[-1].cad, GridSettings(nodes=4000), (0, 0, -1)).design.surface
    for case, run in zip(
        cases[-3:], simulate_runs(part.name, tessellate_shell(build_shell(part))), strict=True
    ):
        pose, points = run.inspection.scan_to_cad, trimesh.load(case.evidence.scan).vertices
        distance_mm = closest(surface, transform_points(pose, points)).distance_mm
        assert np.linalg.det(pose) == pytest.approx(1)
        assert 0.02 < np.median(distance_mm) < 0.3
        assert 30 < (distance_mm > 10).sum() <= 100
        if case.evidence.status == "NG":
            marks = read_annotations(case.evidence.files["annotations"], {})
            xyz = transform_points(pose, np.array([mark.xyz for mark in marks]))
            assert closest(surface, xyz).distance_mm.max() < 0.5
            defect_types |= {mark.type for mark in marks}
    assert defect_types == {"thinning", "bridging"}


def test_output_is_deterministic_and_preserves_unrelated_files(cases, scratch_directory, tmp_path):
    (tmp_path / "notes.txt").write_text("existing")
    assert plant.write_plant(tmp_path) == tmp_path / "manifest.yaml"
    assert (tmp_path / "notes.txt").read_text() == "existing"
    (tmp_path / "notes.txt").unlink()
    (generated_directory,) = scratch_directory.iterdir()
    assert read_files(tmp_path) == read_files(generated_directory)


def test_dataset_generates_its_files_only_once(cases, scratch_directory, monkeypatch):
    monkeypatch.setattr(plant, "write_plant", lambda directory: pytest.fail("written again"))
    assert [case.cad for case in DemoDataset().cases(scratch_directory, scratch_directory)] == [
        case.cad for case in cases
    ]


def test_does_not_overwrite_existing_files(tmp_path):
    (tmp_path / "cases.csv").write_text("existing")
    with expect_error("demo.files_exist", names=["cases.csv"]):
        plant.write_plant(tmp_path)
    with expect_error("demo.directory_not_writable", path=tmp_path / "cases.csv"):
        plant.write_plant(tmp_path / "cases.csv")
    assert list(read_files(tmp_path).values()) == [b"existing"]


def test_failed_write_leaves_no_files(tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(plant, "write_ply", raise_disk_full)
    with expect_error("demo.directory_not_writable", reason="No space left on device"):
        plant.write_plant(tmp_path)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("parameters", [{"evidence": "reviewed"}, {"draw_direction": (0, 0, 1)}])
def test_dataset_rejects_other_evidence_grade_or_draw_direction(parameters):
    with pytest.raises(ValidationError):
        DemoDataset(**parameters)
