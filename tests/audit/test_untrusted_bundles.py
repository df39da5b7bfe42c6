"""An untrusted bundle produces specific findings. It cannot execute code or read files outside itself."""

import io
import os
import random
import sys
import zipfile

import numpy as np
import pytest

import formrisk
from formrisk.bundle.bundle_writer import list_relative_files
from formrisk.core import registry
from formrisk.core.messages import Message
from tests.audit.audit_settings import SETTINGS
from tests.audit.forgery import BundleCopy, collect_verify_errors, find_row
from tests.support.bundles import run_and_verify
from tests.support.messages import assert_message, expect_error

_opened_paths = []  # paths are recorded only while this list is not empty


def record_open_event(event, arguments):
    if _opened_paths and event == "open":
        _opened_paths.append(str(arguments[0]))


sys.addaudithook(record_open_event)


@pytest.fixture
def external_file(tmp_path):
    """Yield a file outside the bundle, and assert on teardown that it was never opened."""
    (path := tmp_path / "outside.npz").write_text("private")
    _opened_paths.append("")
    yield path
    names = list(_opened_paths)
    _opened_paths.clear()
    assert len(names) > 1 and not [name for name in names if "outside" in os.path.basename(name)]  # noqa: PTH119


def test_reports_symbolic_link_and_fifo_without_opening(bundle_copy, external_file):
    bundle_copy.remove_files("grids/a.npz")
    (bundle_copy.directory / "grids/a.npz").symlink_to(external_file)
    (bundle_copy.directory / "up").symlink_to(external_file.parent)
    os.mkfifo(bundle_copy.directory / "pipe.csv")
    assert collect_verify_errors(bundle_copy.directory) == [
        Message("verify.symbolic_link", name="grids/a.npz"),
        Message("verify.not_a_regular_file", name="pipe.csv"),
        Message("verify.symbolic_link", name="up"),
    ]


def test_rejects_path_traversal_in_stored_names(bundle_copy, external_file, audited_plant):
    bundle_copy.edit_json(
        "provenance.json", lambda provenance: provenance["fits"][0].update(weights=str(external_file))
    )
    bundle_copy.edit_json(
        "provenance.json",
        lambda provenance: provenance["inputs"].append({"path": str(external_file), "sha256": "0" * 64}),
    )
    bundle_copy.edit_json("index.json", lambda index: index["designs"].update(a="../../outside"))
    with (bundle_copy.rewrite_checksums() / "SHA256SUMS").open("a") as file:
        file.write(f"{'0' * 64}  ../outside.npz\n{'0' * 64}  {external_file}\nnonsense\n")
    errors = collect_verify_errors(bundle_copy.directory, inputs=audited_plant.directory)
    assert_message(errors, "verify.checksum_path_outside_bundle", name="../outside.npz")
    assert_message(errors, "verify.checksum_path_outside_bundle", name=external_file)
    assert_message(errors, "verify.invalid_checksum_line")
    assert_message(errors, "verify.invalid_path_ids", key="designs", ids=["../../outside"])
    assert_message(errors, "bundle.path_outside_bundle", name=external_file)


def test_skips_dataset_outside_inputs_directory(bundle_copy, external_file, audited_plant):
    bundle_copy.edit_manifest(lambda manifest: manifest["datasets"]["line"].update(path=str(external_file)))
    verification = formrisk.verify(bundle_copy.rewrite_checksums(), inputs=audited_plant.directory)
    assert_message(
        verification.unchecked_messages, "audit.dataset_outside_inputs", dataset="line", path=external_file
    )


def build_npz(header=None, array=None):
    content, archive = io.BytesIO(), io.BytesIO()
    if header:
        np.lib.format.write_array_header_1_0(content, header)
    else:
        np.lib.format.write_array(content, array)
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("defect.npy", content.getvalue())
    return archive.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("targets/a0.npz", build_npz(array=np.array([print], object))),
        ("targets/a0.npz", build_npz({"descr": "<f8", "fortran_order": False, "shape": (2**50,)})),
        ("readiness.json", b"[" * 100_000),
        ("scores.csv", b"case,value\na0\n"),
        ("weights/new_design/prior/0/a.safetensors", b"\xff" * 64),
    ],
    ids=["pickle", "oversized shape", "deep json", "ragged csv", "weights"],
)
def test_reports_malformed_file(bundle_copy, name, content):
    bundle_copy.writer.write_bytes(name, content)
    assert_message(
        collect_verify_errors(bundle_copy.rewrite_checksums()),
        "bundle.corrupt_file",
        path=bundle_copy.directory / name,
    )


def test_rejects_file_over_size_limit(bundle_copy, monkeypatch):
    bundle_copy.edit_arrays("grids/a.npz", lambda arrays: arrays.update(xyz=np.zeros(10**6)))
    monkeypatch.setattr("formrisk.bundle.bundle_reader.MAX_FILE_BYTES", 5 * 10**6)
    with expect_error("bundle.uncompressed_size_exceeded", limit=5 * 10**6):
        bundle_copy.bundle.grid("a")
    os.truncate(bundle_copy.directory / "scores.csv", 2**31 + 1)
    assert_message(collect_verify_errors(bundle_copy.directory), "verify.file_too_large", name="scores.csv")


def test_rejects_out_of_range_surface_index(bundle_copy):
    bundle_copy.edit_arrays("surfaces/a.npz", lambda arrays: arrays["triangles"][0].fill(2**30))
    message = assert_message(
        collect_verify_errors(bundle_copy.rewrite_checksums()),
        "verify.corrupt_surface",
        file="surfaces/a.npz",
    )
    assert_message(message, "pipeline.surface_index_out_of_range", name="triangles")


def test_truncated_file_fails_without_traceback(audited_bundle, tmp_path, run_cli):
    names = [
        name
        for name in list_relative_files(audited_bundle.directory)
        if "/" not in name and name != "SHA256SUMS"
    ]
    for index, name in enumerate(random.Random(0).sample(names, 4)):
        bundle_copy = BundleCopy(audited_bundle, tmp_path / str(index))
        os.truncate(bundle_copy.directory / name, (bundle_copy.directory / name).stat().st_size // 3)
        status, text = run_cli("verify", bundle_copy.directory)
        assert status == 1 and str(Message("verify.modified_file", name=name)) in text


PLUGIN_SOURCE = '''
from typing import ClassVar
from formrisk.api import Metric

class Highest(Metric):
    """The highest risk."""
    kinds: ClassVar = ("binary",)
    higher_is_better: ClassVar[bool] = True
    table: str = ""

    def score(self, nodes):
        if self.table:
            open(self.table).close()
        return float(nodes.prediction.max())
'''


def test_checks_plugin_metric_only_if_installed_with_safe_parameters(
    audited_plant, install_plugin, tmp_path, external_file
):
    site_directory = install_plugin("acme", "metrics", highest="acme_audit:Highest")
    (site_directory / "acme_audit").mkdir()
    (site_directory / "acme_audit" / "__init__.py").write_text(PLUGIN_SOURCE)
    (site_directory / "acme_audit" / ".env").write_text("private")
    overrides = [f"metrics={['highest', *SETTINGS['metrics']]}"]
    bundle = run_and_verify(
        audited_plant.directory / "manifest.yaml", tmp_path / "out", overrides=overrides, jobs=1
    )
    source_files = [name for name in list_relative_files(bundle.directory) if name.startswith("source/")]
    assert source_files == ["source/acme_audit.json", "source/acme_audit/__init__.py.txt"]
    assert bundle.read_text(source_files[1]) == PLUGIN_SOURCE
    verification = formrisk.verify(bundle)
    assert verification.passed and not verification.unchecked

    bundle_copy = BundleCopy(bundle, tmp_path / "copy")
    bundle_copy.set_cells("scores.csv", {"metric": "highest"}, value="1.0")
    bundle_copy.writer.write_text(source_files[1], "raise SystemExit")
    errors = collect_verify_errors(bundle_copy.rewrite_checksums())
    assert "metric=highest" in assert_message(errors, "verify.cell_mismatch", stored="1.0").parameters["row"]
    assert_message(errors, "verify.source_file_mismatch", file=source_files[1])
    bundle_copy.edit_manifest(
        lambda manifest: find_row(manifest["metrics"], name="highest").update(table=str(external_file))
    )
    unchecked = formrisk.verify(bundle_copy.rewrite_checksums()).unchecked_messages
    assert_message(unchecked[0], "audit.unsafe_parameter", parameter="table")

    (site_directory / "acme-1.2.dist-info" / "entry_points.txt").write_text("")
    registry.refresh_entry_points()
    verification = formrisk.verify(bundle)
    assert verification.passed
    reason = Message("audit.plugin_not_installed", name="highest")
    expected = Message("verify.metric_unchecked", metric="highest", reason=reason)
    assert (verification.unchecked_messages, verification.unchecked) == ([expected], [str(expected)])
