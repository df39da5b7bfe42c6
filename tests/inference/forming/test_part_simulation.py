import csv
import json
import subprocess
import sys

import meshio
import numpy as np
import pytest
import trimesh

import formrisk
from formrisk.core.file_hashes import file_sha256
from formrisk.simulation.solver import relaxation
from tests.inference.forming.parts import COARSE, get_assumptions, get_check, get_findings, write_cup
from tests.report.page_driver import PageDriver, open_browser
from tests.support.messages import assert_message, expect_error
from tests.support.shapes import (
    build_box,
    build_rod,
    build_sphere,
    cut_shape,
    fuse_shapes,
    transform_shape,
    write_step,
)
from tests.support.tools import build_thin_box

COARSE_OPTIONS = [argument for override in COARSE for argument in ("--set", override)]


def test_the_arrays_conserve_the_volume_of_the_sheet(cup_output):
    simulation, directory = cup_output
    arrays = np.load(directory / "simulation.npz")
    assert arrays["xyz"].shape == (len(arrays["area"]), 3)
    assert arrays["area"] @ arrays["thickness_mm"] == pytest.approx(2 * np.pi * 80**2, rel=0.015)
    np.testing.assert_allclose(arrays["temperature_c"], 150)
    assert arrays["gap_mm"].min() >= 0
    assert 0 <= arrays["risk"].min() < 0.1 < 0.5 < arrays["risk"].max() <= 1
    is_clear = np.abs(arrays["thickness_mm"] / 1.3 - 1) > 0.03  # nearer the limit, the neighbours decide
    np.testing.assert_array_equal(
        arrays["risk_thinning"][is_clear] > 0.5, arrays["thickness_mm"][is_clear] < 1.3
    )
    np.testing.assert_array_equal(simulation["risk"], arrays["risk"])
    mesh = meshio.read(directory / "simulation.vtu")
    np.testing.assert_array_equal(mesh.point_data["thickness_mm"], arrays["thickness_mm"])


def test_the_findings_table_locates_the_thinnest_wall(cup_output):
    simulation, directory = cup_output
    with (directory / "findings.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    node = simulation["thickness_mm"].argmin()
    assert (row["rank"], row["check"], row["limit"], row["unit"]) == ("1", "thin_wall", "1.3", "mm")
    assert float(row["value"]) == pytest.approx(simulation["thickness_mm"][node], abs=1e-4)
    assert [float(row[f"{axis}_mm"]) for axis in "xyz"] == pytest.approx(simulation["xyz"][node], abs=0.01)
    thin_area_mm2 = simulation["area"][simulation["thickness_mm"] < 1.3].sum()
    assert float(row["area_mm2"]) == pytest.approx(thin_area_mm2, rel=0.2)


def test_the_summary_has_provenance_and_only_the_assumed_values(cup_output, cup):
    _, directory = cup_output
    text = (directory / "simulation.json").read_text("utf-8")
    summary = json.loads(text)
    assert summary["provenance"]["inputs"] == [{"file": "cup.step", "sha256": file_sha256(cup)}]
    assert summary["provenance"]["settings"]["forming"]["conditions"] == {"sheet_thickness": "2 mm"}
    assert str(cup.parent) not in text
    values = {entry["key"]: entry["value"] for entry in summary["assumptions"]}
    assert values["forming.conditions.pressure"] == 80
    assert {"draw_direction", "forming.constants.friction", "forming.limits.max_gap_mm"} <= set(values)
    assert not {"forming.limits.min_thickness_mm", "forming.conditions.sheet_thickness"} & set(values)


def test_setting_each_assumed_key_gives_the_same_result_with_no_assumptions(cup_output, simulate_cup):
    simulation, _ = cup_output
    overrides = [
        f"{entry.key}={entry.value}" + f" {entry.unit}" * entry.key.startswith("forming.conditions")
        for entry in simulation.assumptions
    ]
    repeated = simulate_cup(
        "forming.limits.min_thickness_mm=1.3", "forming.pressure_reference=gauge", *overrides
    )
    assert get_assumptions(repeated) == {}
    np.testing.assert_array_equal(repeated["risk"], simulation["risk"])


def test_a_finding_on_the_page_selects_its_field_and_node(cup_output):
    simulation, directory = cup_output
    with open_browser() as browser:
        if browser is None:
            pytest.skip("Chromium is not installed")
        with PageDriver(browser, directory / "simulation.html", field="Risk") as driver:
            driver.page.click(".side a")
            driver.wait_until_idle()
            assert driver.page.input_value("select[name=field]") == "Wall thickness"
            assert f"{simulation.findings[0].value:.2f}"[:3] in driver.page.inner_text("#view-node")
            assert "forming.constants.friction" in driver.page.inner_text("main")
            assert driver.pop_errors() == []


def test_a_good_cup_has_no_findings_and_its_measures_match_the_cad(run_cli, cup, tmp_path):
    arguments = ["simulate", "--cad", cup, "--material", "ABS", "--sheet-thickness", "2", *COARSE_OPTIONS]
    status, output = run_cli(*arguments, "--out", tmp_path)
    assert status == 0
    assert "No check fails" in output
    assert "friction=1" in output
    checks = json.loads((tmp_path / "simulation.json").read_text("utf-8"))["checks"]
    values = {check["check"]: check["worst_value"] for check in checks}
    assert values["draft"] == pytest.approx(15, abs=0.2)
    assert values["tight_radius"] == pytest.approx(6, rel=0.01)
    assert values["draw_ratio"] == pytest.approx(25 / 120, rel=0.05)
    assert values["cold_sheet"] is None

    assert run_cli(*arguments, "--out", tmp_path)[0] == 2
    status, output = run_cli(*arguments, "--out", tmp_path, "--overwrite", "--json")
    assert status == 0
    assert json.loads(output)["checks"] == checks


def test_a_deep_sharp_cup_fails_each_check_once(simulate_cup, tmp_path):
    cad = write_cup(tmp_path / "deep.step", depth_mm=80, draft_deg=0.5, floor_radius_mm=0)
    simulation = simulate_cup("forming.conditions.sheet_temperature=126 °C", cad=cad)
    findings = {finding.check: finding for finding in simulation.findings}
    assert len(findings) == len(simulation.findings)
    assert set(findings) == {"thin_wall", "bridging", "cold_sheet", "draw_ratio", "draft", "tight_radius"}
    severities = [finding.severity for finding in simulation.findings]
    assert severities == sorted(severities, reverse=True)
    assert findings["draft"].value == pytest.approx(0.5, abs=0.05)
    assert findings["draft"].area_mm2 == pytest.approx(np.pi * 119 * 74, rel=0.1)
    assert findings["draw_ratio"].value == pytest.approx(80 / 120, rel=0.05)
    assert findings["tight_radius"].value == 0
    for name in ("tight_radius", "bridging"):
        finding = findings[name]
        assert (np.hypot(finding.x_mm, finding.y_mm), finding.z_mm) == pytest.approx((59.3, -80), abs=3)


def test_an_undercut_is_reported_and_has_no_thickness(simulate_cup, tmp_path):
    simulation = simulate_cup(cad=write_cup(tmp_path / "undercut.step", draft_deg=-20, floor_radius_mm=4))
    (finding,) = get_findings(simulation, "undercut")
    assert finding.value == pytest.approx(20, abs=0.5)
    for name in ("thickness_mm", "gap_mm", "temperature_c", "risk"):
        assert np.isnan(simulation[name][finding.node])


def test_a_male_tool_needs_more_draft(simulate_cup, tmp_path):
    cad = write_cup(tmp_path / "steep.step", draft_deg=2)
    assert not get_findings(simulate_cup(cad=cad), "draft")
    male = simulate_cup(cad=cad, draw_direction="+z")
    assert male.tool_kind == "male"
    assert [finding.limit for finding in get_findings(male, "draft")] == [3]


def test_a_tall_male_box_webs_at_the_foot_of_its_corners(simulate_cup, tmp_path):
    base = build_box(300, 260, 10, corner=(-150, -130, -10))
    cad = write_step(fuse_shapes(base, build_box(120, 80, 70, corner=(-60, -40, 0))), tmp_path / "tall.step")
    findings = get_findings(simulate_cup("forming.nodes=8000", "grid.nodes=12000", cad=cad), "webbing")
    assert len({(finding.x_mm > 0, finding.y_mm > 0) for finding in findings}) == 4
    for finding in findings:
        assert np.hypot(abs(finding.x_mm) - 60, abs(finding.y_mm) - 40) < 35


def test_a_thin_solid_counts_once_and_its_cut_edge_is_not_a_finding(simulate_cup, tmp_path):
    simulation = simulate_cup("grid.nodes=6000", cad=write_step(build_thin_box(), tmp_path / "box.step"))
    (draft,) = get_findings(simulation, "draft")
    assert draft.area_mm2 == pytest.approx(508 * 61, rel=0.1)
    x, _, z = simulation["xyz"].T
    is_rim = (z > -5) & (np.abs(x - 75) < 60)
    assert np.nanmin(simulation["radius_mm"][is_rim]) > 100
    assert get_check(simulation, "tight_radius").location_count == 1


def test_the_vents_of_a_mould_block_are_not_findings(simulate_cup, tmp_path):
    pose = np.eye(4)
    pose[2, 3] = 62
    block = cut_shape(build_box(120, 100, 30, (-60, -50, 0)), transform_shape(build_sphere(50), pose))
    block = cut_shape(block, build_rod(1.2, 60, (15, 0, -10)))
    simulation = simulate_cup("grid.nodes=6000", cad=write_step(block, tmp_path / "block.step"))
    assert all(np.hypot(finding.x_mm - 15, finding.y_mm) > 5 for finding in simulation.findings)
    assert np.isnan(simulation["thickness_mm"][simulation["xyz"][:, 2] < 0.01]).all()


def test_the_pose_moves_the_part_but_not_the_output_frame(cup_output, simulate_cup, tmp_path):
    cad = write_cup(tmp_path / "side.step", axis_order=(2, 0, 1))
    posed = simulate_cup(cad=cad, pose="0 1 0 500  0 0 1 0  1 0 0 30  0 0 0 1")
    proposed = simulate_cup(cad=cad)
    assert get_assumptions(proposed)["draw_direction"] == "[-1, 0, 0]"
    assert_message(proposed.warnings, "simulate.proposed_direction")
    for simulation in (posed, proposed):
        assert np.ptp(simulation["xyz"], axis=0) == pytest.approx([25, 160, 160], abs=4)
        assert simulation.figures == pytest.approx(cup_output[0].figures, abs=0.05)
    with expect_error("placement.on_its_side"):
        simulate_cup(cad=cad, draw_direction="0,0,-1")


def test_a_mesh_in_metres_is_refused_with_the_option_that_sets_its_unit(simulate_cup, tmp_path):
    profile = np.array([(0, -25), (50, -25), (60, 0), (80, 0)]) / 1000
    trimesh.creation.revolve(profile, sections=64).export(cad := tmp_path / "metres.stl")
    with expect_error("simulate.set_cad_unit"):
        simulate_cup(cad=cad)
    assert simulate_cup(cad=cad, cad_unit="m")["area"].sum() == pytest.approx(25_900, rel=0.02)


def test_a_mould_file_is_found_beside_the_manifest_and_follows_the_pose(cup_output, simulate_cup, tmp_path):
    mould = write_cup(tmp_path / "mould.step")
    manifest = tmp_path / "manifest.yaml"
    manifest.write_text("{version: 1, datasets: {line: {type: table, forming: {tool: {mould: mould.step}}}}}")
    simulation = simulate_cup(manifest=manifest, pose="1 0 0 300  0 1 0 0  0 0 1 0  0 0 0 1")
    assert {"file": "mould.step", "sha256": file_sha256(mould)} in simulation.provenance["inputs"]
    assert simulation.figures == pytest.approx(cup_output[0].figures, abs=0.1)


def test_a_solve_that_does_not_converge_exits_with_1_and_writes_nothing(run_cli, cup, tmp_path, monkeypatch):
    monkeypatch.setattr(relaxation, "MAX_STEPS", 100)
    status, output = run_cli(
        *("simulate", "--cad", cup, "--material", "abs", "--sheet-thickness", "2", *COARSE_OPTIONS),
        *("--out", tmp_path / "out"),
    )
    assert status == 1
    assert "equilibrium" in output
    assert list(tmp_path.rglob("*.*")) == []


def test_the_command_line_does_not_import_the_solver():
    code = "import sys, formrisk.cli.app; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
    assert formrisk.Simulation.__name__ == "Simulation"
