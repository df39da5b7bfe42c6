import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import formrisk
from formrisk.cli.terminal import print_sections, show_progress_bars
from formrisk.core.message_storage import decode_document
from formrisk.core.messages import Message, get_code
from formrisk.report.sections.section import Section
from tests.support.bundles import assert_verifies, run_command
from tests.support.messages import expect_error
from tests.support.plant import BASELINE_ONLY, GNN_EXPERIMENT

MANIFESTS = sorted((Path(__file__).parents[2] / "manifests").glob("*.yaml"))


@pytest.mark.parametrize("manifest", MANIFESTS, ids=lambda path: path.name)
def test_every_shipped_manifest_is_valid(manifest):
    assert formrisk.validate(manifest)["representations"]


def test_the_all_models_manifest_has_every_built_in_model_at_two_sizes():
    from formrisk.core import registry

    built_in_models = [
        name
        for name in registry.get_plugin_names("models")
        if registry.get_plugin_origins("models", name)[0].distribution == "formrisk"
        and name != "simulation"  # it needs a `forming` block
    ]
    plan = formrisk.validate(MANIFESTS[0].with_name("all-models.yaml"))
    assert sorted(experiment["model"] for experiment in plan["experiments"]) == sorted(
        [*built_in_models, *(set(built_in_models) - {"constant"})]
    )


def test_validate_prints_the_plan(plant):
    result = run_command("validate", plant.write_manifest(), "--set", "training.seeds=[1, 2]")
    assert result.returncode == 0
    assert GNN_EXPERIMENT in result.stdout
    assert "fits: 12" in result.stdout


def test_invalid_input_exits_with_2_and_lists_all_errors_without_traceback(plant, tmp_path):
    manifest = plant.write_manifest(grid={"nodse": 5}, metrics=["iuo"])
    result = run_command("run", manifest, "--out", tmp_path / "out")
    assert result.returncode == 2
    assert str(Message("text.suggestion", name="nodes")) in result.stderr
    assert str(Message("text.suggestion", name="iou")) in result.stderr
    assert "Traceback" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["plant"]


def test_error_names_truncated_cad_file(plant, tmp_path):
    (plant.directory / "b.step").write_bytes((plant.directory / "b.step").read_bytes()[:5000])
    result = run_command("run", plant.write_manifest(), "--out", tmp_path / "out")
    assert result.returncode == 2
    assert "b.step" in result.stderr.splitlines()[-1]


def test_each_run_without_out_creates_new_directory(plant, tmp_path):
    manifest = plant.write_manifest(**BASELINE_ONLY)
    assert [run_command("run", manifest, cwd=tmp_path).returncode for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in (tmp_path / "results").iterdir()) == ["tiny", "tiny-2"]
    for directory in (tmp_path / "results").iterdir():
        assert_verifies(directory)
    rejected_result = run_command("run", manifest, "--out", "results/tiny", cwd=tmp_path)
    assert rejected_result.returncode == 2
    assert str(Message("bundle.output_exists", path="results/tiny")) in rejected_result.stderr


def test_shows_progress_bar_on_terminal(plant, tmp_path):
    master_fd, slave_fd = pty.openpty()
    environment = os.environ | {"FORMRISK_CACHE": str(tmp_path / "cache"), "TERM": "xterm"}
    plant.keep_cases("a0")
    command = [sys.executable, "-m", "formrisk", "inspect", plant.write_manifest()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=slave_fd, env=environment) as process:
        os.close(slave_fd)
        terminal_output = b""
        while True:
            try:
                chunk = os.read(master_fd, 65536)
            except OSError:
                break
            if not chunk:
                break
            terminal_output += chunk
    os.close(master_fd)
    assert process.returncode == 0
    assert "Reading CAD" in terminal_output.decode()
    assert "━" in terminal_output.decode()


def test_inspect_describes_single_file(plant):
    plant.write_scan("a0")
    plant.write_manifest()
    cad, scan, sheet = (
        json.loads(run_command("inspect", plant.directory / name, "--json").stdout)
        for name in ("a.step", "a0.ply", "a0.csv")
    )
    assert (cad["kind"], cad["source_unit"], cad["closed"]) == ("cad", "mm", False)
    assert cad["size_mm"] == pytest.approx([200, 120, 40], abs=0.01)
    assert (scan["kind"], scan["points"]) == ("scan", 20_000)
    assert "final weight" in json.dumps(sheet)
    with expect_error("pipeline.overrides_without_manifest", path=plant.directory / "a.step"):
        formrisk.inspect(plant.directory / "a.step", overrides=["grid.nodes=100"])
    assert "final weight" in run_command("inspect", plant.directory / "a0.csv").stdout


def test_init_writes_manifest_without_overwriting_files(plant):
    plant.write_manifest().unlink()
    original_table = (plant.directory / "cases.csv").read_bytes()
    assert run_command("init", plant.directory).returncode == 0
    assert formrisk.validate(plant.directory / "manifest.yaml")["cases"] == 11
    assert (plant.directory / "cases.csv").read_bytes() == original_table
    assert run_command("init", plant.directory).returncode == 2


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_terminates_workers_and_leaves_unfinished_bundle(plant, tmp_path, signal_number):
    manifest = plant.write_manifest(training={"steps": 10**6})
    command = [sys.executable, "-m", "formrisk", "run", manifest, "--out", tmp_path / "results/out"]
    # A shell's background job inherits an ignored SIGINT, but a handled one is reset in the child.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # With no cached fit, the unfinished bundle is written before the first "Fitting" line is printed.
    environment = os.environ | {"FORMRISK_CACHE": str(tmp_path / "cache")}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert any(line.startswith("Fitting") for line in process.stderr)
        process.send_signal(signal_number)
        # Workers inherit this pipe, so it closes only when they have all exited.
        _, remaining_stderr = process.communicate(timeout=120)
    assert process.returncode == 128 + signal_number
    assert "Traceback" not in remaining_stderr
    bundle = formrisk.open_bundle(tmp_path / "results/out")
    assert {fit["state"] for fit in bundle.provenance["fits"] if fit["experiment"] == GNN_EXPERIMENT} == {
        "pending"
    }
    assert not (bundle.directory / "SHA256SUMS").exists()


def test_inspect_prints_one_line_per_note(tmp_path):
    (tmp_path / "c.csv").write_text("name,value\nforce,1\nresult,OK\nlot,7")
    lines = run_command("inspect", tmp_path / "c.csv").stdout.splitlines()
    notes = decode_document(formrisk.inspect(tmp_path / "c.csv"))["notes"]
    assert list(map(get_code, notes)) == ["process.excluded_entry"] * 2
    assert [lines.count(f"- {note}") for note in notes] == [1, 1]


def test_the_terminal_accepts_a_message_wherever_it_accepts_text(capsys):
    message = Message("text.suggestion", name="[bold]")
    with show_progress_bars() as progress:
        progress(message, 0, 1)
    print_sections([Section(message, [message], [[message]], [message], message)])
    output = capsys.readouterr()
    assert (output.out.count(str(message)), output.err.count(str(message))) == (5, 1)


def test_suggested_command_quotes_path_with_spaces(tmp_path):
    directory = tmp_path / "line 2"
    directory.mkdir()
    (directory / "lid.step").touch()
    last_line = run_command("init", directory).stdout.splitlines()[-1]
    assert shlex.split(last_line) == ["formrisk", "inspect", str(directory / "manifest.yaml")]
