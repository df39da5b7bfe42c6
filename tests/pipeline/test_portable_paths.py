from pathlib import Path

from formrisk.core.messages import Message, add_prefix
from formrisk.pipeline.portable_paths import PathRewriter
from tests.support.bundles import run_and_verify
from tests.support.plant import BASELINE_ONLY, MANIFEST


def test_rewrites_machine_specific_directories(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    cad_path, external_path = Path("/srv/plant/cad/a.step"), Path("/home/someone/scans/1.ply")
    rewrite_paths = PathRewriter(
        Path("/srv/plant/study"), Path("/var/cache/datasets"), [cad_path, external_path]
    )
    assert rewrite_paths({"files": [cad_path, external_path, Path("/var/cache/datasets/demo/a.step")]}) == {
        "files": ["../cad/a.step", "external/1.ply", "generated/demo/a.step"]
    }
    text = f"{cad_path}:3, /var/cache/results/x, /home/someone/lib.so, 3 mm/s"
    assert rewrite_paths(text) == "../cad/a.step:3, <cache>/results/x, ~/lib.so, 3 mm/s"


def test_paths_in_nested_messages_become_relative():
    path = Path("/srv/plant/cad/a.step")
    rewrite_paths = PathRewriter(Path("/srv/plant/study"), Path("/var/cache/datasets"), [path])

    def build_message(cad_path):
        design = Message("leakage.name_and_path", name="a", path=cad_path)
        return add_prefix(f"{cad_path}:3", Message("leakage.geometry_with_several_names", designs=[design]))

    assert rewrite_paths({"reason": build_message(path)}) == {"reason": build_message("../cad/a.step")}


def test_an_absolute_path_in_the_manifest_becomes_relative(plant, tmp_path):
    datasets = {"line": MANIFEST["datasets"]["line"] | {"path": f"{plant.directory}/case*.csv"}}
    bundle = run_and_verify(plant.write_manifest(**BASELINE_ONLY, datasets=datasets), tmp_path / "out")
    assert bundle.provenance["manifest"]["datasets"]["line"]["path"] == "case*.csv"
