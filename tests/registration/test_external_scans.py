"""A deterministic subset of the measurements in benchmarks/registration.py."""

import json
from functools import cache

import numpy as np
import pytest
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from formrisk.core.arrays import transform_points
from formrisk.core.evidence import Evidence
from formrisk.core.settings import GridSettings, RegistrationSettings, Scanner
from formrisk.intake.cad import read_design
from formrisk.intake.scans.scan_reader import read_scan
from formrisk.registration import register_scan
from formrisk.targets.annotations import Annotations
from tests.support.simulated_scans import (
    build_random_pose,
    compute_pose_error_mm,
    register_points,
    to_scanner_frame,
)

SCAN_FILE_NAME = "all_merge_pointcloud_full.ply"


@cache
def load_design(path, unit=None):
    return read_design(path, GridSettings(nodes=6000), (0, 0, -1), unit).design


def read_true_pose(plant_directory, case):
    return np.array(json.loads((plant_directory / "truth" / f"{case}.json").read_text())["scan_to_cad"])


@pytest.mark.parametrize(
    ("case", "name"), [("C003", "trim_r01"), ("C011", "trim_r02"), ("C017", "panel_r02")]
)
def test_plant_scans_match_true_pose_deviation_and_defects(shared_data, case, name):
    plant_directory = shared_data / "plant"
    design = load_design(plant_directory / "cad" / f"{name}.step")
    run_directory = plant_directory / "runs" / case
    evidence = Evidence(
        status="NG", scan=run_directory / SCAN_FILE_NAME, files={"annotations": run_directory / "defects.csv"}
    )
    registration = register_scan(design, evidence, RegistrationSettings(), {})
    points = read_scan(run_directory / SCAN_FILE_NAME).points
    assert registration.training_valid
    assert compute_pose_error_mm(registration, points, read_true_pose(plant_directory, case)) < 1

    with np.load(plant_directory / "truth" / f"{case}.npz") as truth:
        nearest = cKDTree(truth["xyz"]).query(design.grid.xyz)[1]
        deviation, defect = truth["deviation_mm"][nearest], truth["defect"][nearest] > 0
    assert np.median(np.abs(registration.deviation_mm - deviation)[registration.seen]) < 0.2
    label_values = Annotations(radius_mm=20).build(design, evidence, registration).by_suffix[""].values
    assert (
        label_values[defect & registration.seen].mean() > 5 * label_values[~defect & registration.seen].mean()
    )

    cad_points = transform_points(read_true_pose(plant_directory, case), points)
    for pose in map(build_random_pose, range(2)):
        moved_registration = register_points(design, to_scanner_frame(cad_points, pose))
        assert moved_registration.training_valid
        assert compute_pose_error_mm(moved_registration, to_scanner_frame(cad_points, pose), pose) < 1


def test_mirrored_run_requires_scanner_flip(shared_data):
    design = load_design(shared_data / "plant/cad/trim_r01.step")
    points = read_scan(shared_data / "plant/faults/runs/F001" / SCAN_FILE_NAME).points
    assert register_points(design, points).details["cause"] == "mirrored"
    registration = register_points(design, points, scanner=Scanner(flip="x", source="the data's notes"))
    assert registration.training_valid and registration.residuals["overall"]["median_mm"] < 0.3


def test_rejects_scan_of_another_revision(shared_data):
    points = read_scan(shared_data / "plant/runs/C007" / SCAN_FILE_NAME).points
    assert (
        register_points(load_design(shared_data / "plant/cad/panel_r02.step"), points).details["cause"]
        == "design"
    )


def test_registers_stanford_bunny_scans(extract_archive):
    directory = extract_archive("bunny")
    design = load_design(directory / "bun_zipper_res2.ply", "m")
    for seed, line in enumerate((directory / "bun.conf").read_text().splitlines()):
        _, name, *pose_values = line.split()
        rotation, translation = (
            Rotation.from_quat(np.array(pose_values[3:], float)),
            np.array(pose_values[:3], float),
        )
        cad_points = 1000 * (rotation.inv().apply(read_scan(directory / name).points) + translation)
        points_m = to_scanner_frame(cad_points, build_random_pose(seed)) / 1000
        registration = register_points(design, points_m, scanner=Scanner(unit="m", source="the data's notes"))
        assert (
            registration.training_valid
            and compute_pose_error_mm(
                registration, points_m, build_random_pose(seed) @ np.diag([1e3, 1e3, 1e3, 1])
            )
            < 0.5
        )
