import shutil

import pytest

import formrisk
from formrisk.audit.path_rewriting import ManifestPathRewriter, find_manifest_directory
from formrisk.audit.raw_files import iter_files_breadth_first, locate_raw_files
from formrisk.bundle.results_digest import compute_results_digest
from formrisk.core.errors import FormriskError
from formrisk.core.file_hashes import file_sha256
from formrisk.core.messages import Message
from formrisk.pipeline.portable_paths import PathRewriter
from tests.audit.audit_settings import SETTINGS
from tests.support.bundles import assert_verifies, run_and_verify
from tests.support.messages import expect_error
from tests.support.plant import MANIFEST


def test_reports_forged_prediction_and_changed_library(bundle_copy, audited_bundle, run_cli):
    def perturb_prediction(arrays):
        arrays["defect"][3] += 0.25

    bundle_copy.edit_arrays("predictions/new_design/prior/1/b0.npz", perturb_prediction)
    bundle_copy.recompute_scores()
    bundle_copy.edit_json("provenance.json", lambda provenance: provenance["libraries"].update(numpy="1.0"))
    reproduction = formrisk.reproduce(bundle_copy.rewrite_checksums(), jobs=1)
    assert not reproduction.identical and reproduction.new_digest == compute_results_digest(audited_bundle)
    predictions, scores = reproduction.differences
    location = Message("audit.array_difference", file="predictions/new_design/prior/1/b0.npz", key="defect")
    assert (predictions.differing, predictions.place) == (1, location)
    assert predictions.largest == pytest.approx(0.25) and "case=b0" in scores.place.parameters["row"]
    assert [(change.name, change.before) for change in reproduction.environment] == [("numpy", "1.0")]


def test_reproduces_overrides_and_moved_external_data_without_cache(plant, tmp_path, run_cli):
    plant.keep_cases("a0", "a3", "b0")
    manifest = tmp_path / "deeply" / "nested" / "study" / "study.yaml"
    manifest.parent.mkdir(parents=True)
    datasets = {"line": MANIFEST["datasets"]["line"] | {"path": str(plant.directory / "cases.csv")}}
    plant.write_manifest(**SETTINGS, datasets=datasets).rename(manifest)
    bundle = run_and_verify(
        manifest, tmp_path / "deeply/nested/study/out", overrides=["targets.defect.radius_mm=31"], jobs=1
    )
    moved_directory = plant.directory.rename(tmp_path / "moved")
    manifest.unlink()

    status, text = run_cli("reproduce", bundle.directory)
    assert status == 2 and str(Message("audit.searched_default_locations")) in text and "--inputs" in text
    status, text = run_cli(
        "reproduce",
        bundle.directory,
        "--inputs",
        moved_directory,
        "--out",
        tmp_path / "reproduced",
        "--jobs",
        1,
    )
    assert status == 0 and str(Message("audit.reproduced")) in text
    assert_verifies(tmp_path / "reproduced")
    new_bundle = formrisk.open_bundle(tmp_path / "reproduced")
    assert compute_results_digest(new_bundle) == compute_results_digest(bundle)
    assert not any(
        stage["cached"] for stage in new_bundle.provenance["timings"] if stage["stage"] == "Reading CAD"
    )
    assert not any(fit["cached"] for fit in new_bundle.fits)


def test_rejects_changed_raw_files_and_output_inside_bundle(audited_bundle, audited_plant, tmp_path):
    moved_directory = shutil.copytree(audited_plant.directory, tmp_path / "moved")
    (moved_directory / "a0-defects.csv").write_text("x,y,z\n")
    with expect_error(
        "audit.raw_files_modified", FormriskError, paths=[moved_directory / "a0-defects.csv"]
    ) as raised:
        formrisk.reproduce(audited_bundle, inputs=moved_directory)
    assert raised.value.exit_status == 1
    (moved_directory / "c.step").unlink()
    with expect_error("audit.some_raw_files_not_found", names=["c.step"]):
        formrisk.reproduce(audited_bundle, inputs=moved_directory)
    with expect_error("audit.output_inside_bundle"):
        formrisk.reproduce(audited_bundle, out=audited_bundle.directory / "reproduced")


def test_finds_raw_files_in_sibling_directory_with_empty_cache(
    audited_bundle, audited_plant, tmp_path, monkeypatch
):
    monkeypatch.setenv("FORMRISK_CACHE", str(tmp_path / "empty"))
    monkeypatch.chdir(tmp_path)
    base_directories = []

    def record_plan_and_abort(plan, *_):
        base_directories.append(plan.base_directory)
        raise StopIteration

    monkeypatch.setattr("formrisk.audit.reproduce.reproduction.run_plan", record_plan_and_abort)
    with pytest.raises(StopIteration):
        formrisk.reproduce(audited_bundle)
    assert base_directories == [audited_plant.directory]


@pytest.mark.parametrize("path_template", ["data/one", "../data/one", "../../../../data/one", "{}/data/one"])
def test_rewrites_relative_and_absolute_paths_to_moved_data(tmp_path, path_template):
    """Two case tables share a file name. Two process sheets share both their name and their content."""
    manifest_directory = tmp_path / "p" / "q" / "r" / "s"
    manifest_directory.mkdir(parents=True)
    data_directory = (manifest_directory / path_template.format(tmp_path)).resolve()
    files = {data_directory / "cases.csv": "1", data_directory.with_name("two") / "cases.csv": "2"}
    files |= {data_directory / run / "sheet.csv": "same" for run in ("x", "y")}
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    path_rewriter = PathRewriter(manifest_directory, tmp_path / "cache" / "datasets", files)
    inputs = [{"path": path_rewriter.rewrite_path(path), "sha256": file_sha256(path)} for path in files]
    bundle = formrisk.Bundle(tmp_path, {}, {"inputs": inputs, "manifest_file": "manifest.yaml"})
    paths = [path_template + suffix for suffix in ("/cases.csv", "/../two/cases.csv", "")]
    manifest = [
        path_rewriter.rewrite_path(type(data_directory)(path.format(tmp_path))) if "{}" in path else path
        for path in paths
    ]

    moved_directory = data_directory.parent.rename(tmp_path / "renamed")
    raw_files = locate_raw_files(bundle, iter_files_breadth_first(moved_directory))
    assert [file.path for file in raw_files] == [
        moved_directory / path.relative_to(data_directory.parent) for path in files
    ]
    assert {file.state for file in raw_files} == {"same"}
    base_directory = find_manifest_directory(raw_files) or moved_directory
    resolved_paths = [
        base_directory / path
        for path in ManifestPathRewriter(raw_files, base_directory, moved_directory)(manifest)
    ]
    assert resolved_paths == [
        moved_directory / "one/cases.csv",
        moved_directory / "two/cases.csv",
        moved_directory / "one",
    ]
