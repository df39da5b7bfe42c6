import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from formrisk_height_map import HeightMap
from scipy.spatial.transform import Rotation

import formrisk
from formrisk.api import Design, InputError
from formrisk.api.files import read_cad
from formrisk.api.geometry import build_grid
from formrisk.conformance import assert_conforms


def build_extruded_sheet(profile):
    """Return the mesh of `profile`, a list of (x, z) vertices, extruded 100 mm along y."""
    vertices = [(x, y, z) for x, z in profile for y in (0, 100)]
    strips = [[(i, i + 2, i + 3), (i, i + 3, i + 1)] for i in range(0, len(vertices) - 2, 2)]
    return trimesh.Trimesh(vertices, np.concatenate(strips))


def build_design(mesh, directory):
    mesh.export(directory / "part.stl")
    surface = read_cad(directory / "part.stl", vertices=6000).surface
    return Design(surface, build_grid(surface, 1000), np.array([0.0, 0.0, -1.0]))


def get_channel(samples, name):
    return samples.channels.select([name]).values[:, 0]


def test_passes_conformance_checks():
    assert_conforms("height_map")


def test_ramp_channels_match_the_analytic_values(tmp_path):
    design = build_design(build_extruded_sheet([(0, 0), (100, -75)]), tmp_path)
    samples = HeightMap(size=50, reach_mm=10).sample(design)
    x = samples.xyz[:, 0]
    np.testing.assert_allclose(get_channel(samples, "map_depth"), 0.75 * x, atol=1e-3)
    np.testing.assert_allclose(get_channel(samples, "map_relief")[x > 12], 7.5, atol=1e-3)
    np.testing.assert_allclose(get_channel(samples, "map_draw_ratio"), 1.25, atol=1e-3)
    is_interior = ((design.grid.xyz[:, :2] > 1) & (design.grid.xyz[:, :2] < 99)).all(axis=1)
    np.testing.assert_allclose(
        samples.readout(samples.xyz)[is_interior], design.grid.xyz[is_interior], atol=1e-3
    )


def test_vertical_wall_is_uncovered_but_contributes_to_the_draw_ratio(tmp_path):
    design = build_design(build_extruded_sheet([(0, 0), (100, 0), (100, -30), (200, -30)]), tmp_path)
    samples = HeightMap(size=100, reach_mm=20).sample(design)
    on_wall = np.abs(design.grid.normal[:, 2]) < 0.1
    assert on_wall.any() and not samples.readout.covered[on_wall].any()
    assert samples.readout.covered[~on_wall].mean() > 0.97
    ratio = get_channel(samples, "map_draw_ratio")
    assert ratio.mean() == pytest.approx(230 / 200, rel=0.01)
    assert ratio.max() == pytest.approx(1 + 30 / (10 * np.sqrt(2 * np.pi)), rel=0.05)


def test_back_of_a_thin_solid_is_uncovered_and_excluded_from_the_draw_ratio(tmp_path):
    design = build_design(trimesh.creation.box((200, 200, 2)), tmp_path)
    samples = HeightMap(size=40).sample(design)
    assert not samples.readout.covered[design.grid.normal[:, 2] < -0.5].any()
    expected_ratio = 1 + 4 * 2 / 200  # the top face and the four side faces
    assert get_channel(samples, "map_draw_ratio").mean() == pytest.approx(expected_ratio, abs=0.005)


def test_depth_is_measured_along_an_oblique_draw_direction(tmp_path):
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_rotvec([0.7, 0.2, -0.4]).as_matrix()
    samples = HeightMap().sample(
        build_design(build_extruded_sheet([(0, 0), (100, -75)]), tmp_path).moved(pose)
    )
    np.testing.assert_allclose(
        get_channel(samples, "map_depth"), -(samples.xyz @ pose[:3, :3])[:, 2], atol=1e-3
    )


def test_rejects_a_part_parallel_to_the_draw_direction(tmp_path):
    design = build_design(build_extruded_sheet([(0, 0), (100, 0)]), tmp_path)
    with pytest.raises(InputError, match="draw_direction"):
        HeightMap().sample(replace(design, draw_direction=np.array([1.0, 0, 0])))


def test_builtin_models_train_on_the_height_map(tmp_path, monkeypatch):
    monkeypatch.setenv("FORMRISK_CACHE", str(tmp_path / "cache"))
    for name, depth in (("a", 30), ("b", 40)):
        build_extruded_sheet([(0, 0), (50, -depth), (100, 0)]).export(tmp_path / f"{name}.stl")
        (tmp_path / f"{name}.csv").write_text(f"x,y,z\n50,50,{-depth}\n")
    (tmp_path / "cases.csv").write_text("case,cad,status,annotations\nA,a.stl,NG,a.csv\nB,b.stl,NG,b.csv\n")
    (tmp_path / "manifest.yaml").write_text("""
version: 1
datasets: {valleys: {type: table, path: cases.csv, evidence: synthetic}}
grid: {nodes: 400}
targets: {defect: {type: annotations, frame: cad, radius_mm: 20}}
preprocessing: {top: {type: height_map, size: 16}}
models:
  unet: {type: unet2d, input: top, width: 8, levels: 2}
  fno: {type: fno, input: top, width: 8, layers: 1}
training: {steps: 100}
splits: {deeper: {type: holdout, by: case, test: [B]}}
metrics: [ap]
""")
    arguments = ["run", tmp_path / "manifest.yaml", "--out", tmp_path / "out", "--jobs", "1"]
    subprocess.run([sys.executable, "-m", "formrisk", *arguments], check=True)  # fails if any fit fails
    bundle = formrisk.open_bundle(tmp_path / "out")
    assert formrisk.verify(bundle).passed
    scores = {
        row["model"]: float(row["value"]) for row in bundle.table("scores.csv") if row["target"] == "defect"
    }
    assert scores.keys() == {"unet", "fno"}
    assert min(scores.values()) > 0.5  # about a tenth of the part is defective
