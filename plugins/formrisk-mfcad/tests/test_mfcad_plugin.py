import shutil
from pathlib import Path

import formrisk_mfcad
import numpy as np
import pytest
from formrisk_mfcad import MFCAD

import formrisk
from formrisk.api import InputError
from formrisk.conformance import assert_conforms

MANIFEST = """
version: 1
datasets: {mfcad: {type: mfcad, path: ., train: 1, test: 1}}
grid: {nodes: 100}
targets: {feature: {type: faces}}
models: {prior: {type: constant}}
splits: {held_out: {type: holdout, by: subset, test: [test]}}
metrics: [face_accuracy]
"""


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FORMRISK_CACHE", str(tmp_path / "cache"))
    directory = shutil.copytree(Path(formrisk_mfcad.__file__).with_name("example"), tmp_path / "data")
    (directory / "manifest.yaml").write_text(MANIFEST)
    return directory


def test_passes_conformance_checks():
    assert_conforms("mfcad")


def test_run_holds_out_the_last_part_and_matches_faces_by_name(data_directory):
    bundle = formrisk.run(data_directory / "manifest.yaml", data_directory / "out", jobs=1)
    assert formrisk.verify(bundle).passed
    (row,) = bundle.table("scores.csv")
    assert (row["case"], float(row["value"])) == ("block-b", pytest.approx(6 / 7))
    is_slanted = np.abs(bundle.grid("block-b")["normal"]).max(axis=1) < 0.99
    with np.load(data_directory / "out/targets/block-b.npz") as targets:
        assert is_slanted.any() and np.array_equal(targets["feature"] == 0, is_slanted)


def test_rejects_duplicate_geometry_of_a_held_out_part(data_directory):
    shutil.copy(data_directory / "step/block-b.step", data_directory / "step/block-a.step")
    with pytest.raises(InputError) as caught:
        formrisk.run(data_directory / "manifest.yaml", data_directory / "out", jobs=1)
    (message,) = caught.value.messages
    assert message.code == "leakage.geometry_with_several_names"
    assert [design.parameters["name"] for design in message.parameters["designs"]] == ["block-a", "block-b"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("block-a,,stock", r"labels.csv:16: needs a part"),
        ("block-a,0,pocket", r"labels.csv:16: face 0 of block-a is already"),
        ("block-0,0,stock", r"block-0.step: is missing"),
    ],
)
def test_error_identifies_the_invalid_row(data_directory, line, message):
    with (data_directory / "labels.csv").open("a") as labels_file:
        print(line, file=labels_file)
    with pytest.raises(InputError, match=message):
        MFCAD(path=".", train=1, test=1).cases(data_directory, data_directory)


def test_rejects_too_few_parts(data_directory):
    with pytest.raises(InputError, match="has 2 parts, but train and test require 2,400"):
        MFCAD(path=".").cases(data_directory, data_directory)
