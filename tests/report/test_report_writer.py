import hashlib
import json
import shutil
import subprocess
import sys
from functools import reduce
from operator import getitem

import pytest

import formrisk
from formrisk.bundle.bundle_writer import list_relative_files
from formrisk.report import report_writer
from formrisk.report.html import report_page
from tests.report.hostile_names import TITLE
from tests.support.messages import expect_error


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in list_relative_files(directory)}


def has_valid_checksums(directory):
    files = read_files(directory)
    checksum_lines = files.pop("SHA256SUMS").decode().splitlines()
    return checksum_lines == [f"{hashlib.sha256(data).hexdigest()}  {name}" for name, data in files.items()]


def test_report_command_reproduces_page_without_jax_or_cad(bundle, bundle_copy):
    (bundle_copy / "report.html").unlink()
    script = "import sys; sys.modules.update(jax=None, OCP=None); from formrisk.cli.app import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", script, "report", bundle_copy], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert read_files(bundle_copy) == read_files(bundle.directory)


def test_checksums_are_updated_for_external_and_inline_data(bundle, bundle_copy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            report_writer,
            "render_report_files",
            lambda *arguments: report_page.render_report_files(*arguments, max_inline_bytes=0),
        )
        formrisk.write_report(bundle_copy)
    assert (bundle_copy / "report_files" / "case-0.js").is_file()
    assert has_valid_checksums(bundle_copy)
    formrisk.write_report(bundle_copy)
    assert read_files(bundle_copy) == read_files(bundle.directory)


def test_modified_bundle_keeps_its_report_and_checksums(bundle_copy, tmp_path):
    (bundle_copy / "summary.csv").write_bytes((bundle_copy / "summary.csv").read_bytes() + b"\n")
    original_files = read_files(bundle_copy)
    with expect_error("report.checksum_mismatch", formrisk.FormriskError, path=bundle_copy / "summary.csv"):
        formrisk.write_report(bundle_copy)
    assert formrisk.write_report(bundle_copy, tmp_path / "copy.html").is_file()
    assert read_files(bundle_copy) == original_files


def test_out_requires_overwrite_and_rejects_paths_in_bundles(bundle, bundle_copy, tmp_path):
    (existing_path := tmp_path / "notes.html").write_text("user content")
    with expect_error("report.output_exists", path=existing_path):
        formrisk.write_report(bundle_copy, existing_path)
    assert existing_path.read_text() == "user content"
    with expect_error("report.output_inside_bundle", directory=bundle_copy):
        formrisk.write_report(bundle_copy, bundle_copy / "second.html")
    with expect_error("report.output_in_other_bundle", path=bundle_copy / "report.html"):
        formrisk.write_report(bundle.directory, bundle_copy, overwrite=True)
    with expect_error("report.write_failed", path=existing_path / "below.html"):
        formrisk.write_report(bundle_copy, existing_path / "below.html")
    formrisk.write_report(bundle_copy, existing_path, overwrite=True)
    assert existing_path.read_bytes() == (bundle_copy / "report.html").read_bytes()


def test_report_of_unfinished_run_adds_only_the_page(runs_directory, tmp_path):
    directory = shutil.copytree(runs_directory / "unfinished", tmp_path / "run")
    original_files = set(list_relative_files(directory))
    assert "This run is unfinished" in formrisk.write_report(directory).read_text(encoding="utf-8")
    assert set(list_relative_files(directory)) == original_files | {"report.html"}
    (directory / "provenance.json").unlink()
    with expect_error("report.run_not_started", directory=directory):
        formrisk.write_report(directory)


def test_rejects_inconsistent_bundle(bundle_copy, tmp_path):
    (bundle_copy / "display/catalogue.json").write_text(json.dumps({"samples": []}))
    with expect_error("report.inconsistent_bundle", directory=bundle_copy):
        formrisk.write_report(bundle_copy, tmp_path / "out")
    assert list_relative_files(tmp_path / "out") == []


def test_report_shows_scores_without_display_data(bundle_copy, tmp_path):
    shutil.rmtree(bundle_copy / "display")
    text = formrisk.write_report(bundle_copy, tmp_path).read_text(encoding="utf-8")
    assert "highest mean AP" in text
    assert TITLE not in text, "the title must be escaped"


@pytest.mark.parametrize("name", ["readiness.json", "provenance.json", "index.json"])
def test_the_page_is_rendered_from_codes_and_not_from_stored_text(bundle_copy, tmp_path, name):
    document = json.loads((bundle_copy / name).read_bytes())
    assert document["messages"]
    for entry in document["messages"]:
        *parent_path, key = entry["path"]
        reduce(getitem, parent_path, document)[key] = "stored text"
    (bundle_copy / name).write_text(json.dumps(document))
    assert (
        formrisk.write_report(bundle_copy, tmp_path).read_bytes()
        == (bundle_copy / "report.html").read_bytes()
    )
