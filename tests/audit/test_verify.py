import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import formrisk
from formrisk.bundle.results_digest import compute_results_digest
from formrisk.core.messages import Message
from tests.audit.audit_settings import SETTINGS
from tests.audit.forgery import BundleCopy, collect_verify_errors, find_row, remove_rows
from tests.support.bundles import run_and_verify
from tests.support.messages import assert_message, expect_error
from tests.support.plant import GNN_EXPERIMENT, write_table

PREDICTION_FILE = "predictions/new_design/prior/0/a0.npz"
WEIGHTS_FILE = "weights/new_design/prior/0/a.safetensors"
FOLD_A_FIT = Message("verify.fold_fit", experiment="prior", split="new_design", fold="a", seed=0)


def test_unmodified_bundle_passes_without_importing_jax_or_cad_kernel(baseline_bundle):
    script = (
        "import formrisk, json, sys; document = formrisk.verify(sys.argv[1]).as_json();"
        "print(json.dumps([document, sorted({'jax', 'flax', 'OCP'} & sys.modules.keys())]))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, baseline_bundle.directory], capture_output=True, check=True
    )
    document, heavy_modules = json.loads(process.stdout)
    assert document["passed"] and not heavy_modules
    assert document["digest"] == compute_results_digest(baseline_bundle)
    assert all(check["covered"] and not check["unchecked"] for check in document["checks"])


def test_command_prints_digest_exclusions_and_limitations(audited_bundle, run_cli):
    digest = compute_results_digest(audited_bundle)
    status, text = run_cli("verify", audited_bundle.directory, "--expect", f" {digest.upper()}\n")
    assert status == 0
    assert all(part in text for part in (digest, "b2 (NG)", str(Message("audit.verification_limits"))))
    status, text = run_cli("verify", audited_bundle.directory, "--expect", "0" * 64)
    assert status == 1 and str(Message("verify.digest_mismatch", digest=digest, expected="0" * 64)) in text
    assert run_cli("verify", audited_bundle.directory, "--expect", digest[:8])[0] == 2
    assert run_cli("verify", audited_bundle.directory.parent)[0] == 2


def test_no_op_edits_pass_verification(bundle_copy, audited_bundle):
    """Otherwise the tests below could pass for the wrong reason."""
    bundle_copy.edit_arrays(PREDICTION_FILE, lambda arrays: None)
    bundle_copy.edit_weights(WEIGHTS_FILE, lambda description: None)
    bundle_copy.edit_manifest(lambda manifest: None)
    bundle_copy.drop_rows("inputs/annotations.csv", case="absent")
    bundle_copy.edit_json(
        "provenance.json",
        lambda provenance: provenance.update(created="2000-01-01T00:00:00+00:00", timings=[]),
    )
    bundle_copy.edit_json(
        "provenance.json", lambda provenance: provenance["fits"][0].update(cached=True, train_seconds=9.0)
    )
    bundle_copy.recompute_scores()
    assert (
        collect_verify_errors(bundle_copy.rewrite_checksums(), expect=compute_results_digest(audited_bundle))
        == []
    )


def test_reports_modified_missing_and_unlisted_files(bundle_copy):
    data = bytearray((bundle_copy.directory / PREDICTION_FILE).read_bytes())
    data[len(data) // 2] ^= 1
    (bundle_copy.directory / PREDICTION_FILE).write_bytes(data)
    bundle_copy.remove_files("curves.csv")
    (bundle_copy.directory / "grids" / "notes.txt").touch()
    assert collect_verify_errors(bundle_copy.directory, "files") == [
        Message("verify.missing_file", name="curves.csv"),
        Message("verify.unlisted_file", name="grids/notes.txt"),
        Message("verify.modified_file", name=PREDICTION_FILE),
    ]


def test_reports_edited_score(baseline_bundle, tmp_path):
    copy = BundleCopy(baseline_bundle, tmp_path / "copy")
    criteria = {"experiment": GNN_EXPERIMENT, "case": "a0", "target": "defect", "metric": "ap"}
    original_value = find_row(baseline_bundle.table("scores.csv"), **criteria)["value"]
    copy.set_cells("scores.csv", criteria, value=str(edited_value := float(original_value) * 1.00001))
    row_key = [
        "split=new_design",
        f"experiment={GNN_EXPERIMENT}",
        "seed=0",
        "case=a0",
        "target=defect",
        "metric=ap",
    ]
    assert collect_verify_errors(copy.rewrite_checksums(), "scores") == [
        Message(
            "verify.cell_mismatch",
            file="scores.csv",
            row=row_key,
            column="value",
            stored=str(edited_value),
            expected=original_value,
        )
    ]


def find_highest_loss_case(bundle_copy):
    rows = [
        row
        for row in bundle_copy.bundle.table("scores.csv")
        if (row["target"], row["metric"]) == ("defect", "bce")
    ]
    return max(rows, key=lambda row: float(row["value"] or 0))["case"]


def remove_from_test_sets(bundle_copy, case):
    def edit(provenance):
        for fold in provenance["folds"]:
            fold["test"] = [other for other in fold["test"] if other != case]

    bundle_copy.edit_json("provenance.json", edit)
    bundle_copy.remove_files(f"predictions/*/*/*/{case}.npz")


def forge_exclusion(bundle_copy, case):
    forged_exclusion = {"case": case, "status": "NG", "target": "defect", "reason": "bad scan"}
    bundle_copy.edit_json(
        "provenance.json", lambda provenance: provenance["exclusions"].append(forged_exclusion)
    )
    bundle_copy.edit_json(
        "readiness.json",
        lambda readiness: find_row(readiness["cases"], case=case).update(
            labels={}, excluded={"defect": "bad scan"}
        ),
    )
    bundle_copy.remove_files(f"predictions/*/*/*/{case}.npz")
    bundle_copy.remove_files(f"targets/{case}.npz")


def remove_case(bundle_copy, case):
    """Remove every reference to `case` from the bundle."""
    remove_from_test_sets(bundle_copy, case)
    bundle_copy.remove_files(f"targets/{case}.npz")
    for table in ("cases", "process", "annotations"):
        bundle_copy.drop_rows(f"inputs/{table}.csv", case=case)
    bundle_copy.edit_json(
        "provenance.json",
        lambda provenance: [
            fold["train"].remove(case) for fold in provenance["folds"] if case in fold["train"]
        ],
    )
    bundle_copy.edit_json("readiness.json", lambda readiness: remove_rows(readiness["cases"], case=case))
    bundle_copy.edit_json("index.json", lambda index: index["cases"].pop(case))


@pytest.mark.parametrize(
    ("remove", "should_rescore", "check_name", "code", "case_parameter"),
    [
        (
            lambda copy, case: copy.drop_rows("scores.csv", case=case),
            False,
            "scores",
            "verify.missing_row",
            "row",
        ),
        (
            lambda copy, case: copy.remove_files(f"predictions/*/*/*/{case}.npz"),
            True,
            "fits",
            "verify.missing_prediction",
            "case",
        ),
        (remove_from_test_sets, True, "folds", "verify.missing_fold_cases", "cases"),
        (forge_exclusion, True, "targets", "verify.unjustified_exclusion", "case"),
        (remove_case, True, "model inputs", "verify.scaler_mismatch", None),
    ],
)
def test_detects_removal_of_highest_loss_case(
    bundle_copy, remove, should_rescore, check_name, code, case_parameter
):
    remove(bundle_copy, case := find_highest_loss_case(bundle_copy))
    if should_rescore:
        bundle_copy.recompute_scores()
    message = assert_message(collect_verify_errors(bundle_copy.rewrite_checksums(), check_name), code)
    assert case_parameter is None or case in str(message.parameters[case_parameter])


def move_test_case_to_training(bundle_copy):
    def edit(provenance):
        fold = find_row(provenance["folds"], fold="a")
        fold["train"].append(fold["test"].pop())

    bundle_copy.edit_json("provenance.json", edit)


def move_test_design_to_training(bundle_copy):
    def edit(provenance):
        fold = find_row(provenance["folds"], fold="a")
        fold["train"], fold["test"] = fold["train"] + fold["test"], []

    bundle_copy.edit_json("provenance.json", edit)


def copy_test_design_to_training(bundle_copy):
    bundle_copy.edit_json(
        "provenance.json",
        lambda provenance: find_row(provenance["folds"], fold="a")["train"].extend(["a0", "a1", "a2", "a3"]),
    )


def remove_positives_from_mask(bundle_copy):
    def edit(arrays):
        arrays["defect_mask"] &= arrays["defect"] == 0

    bundle_copy.edit_arrays("targets/b0.npz", edit)


def reduce_scan_coverage(bundle_copy):
    bundle_copy.edit_arrays("observed/a0.npz", lambda arrays: arrays["seen"][::2].fill(False))


def remove_seed(bundle_copy):
    bundle_copy.edit_json("provenance.json", lambda provenance: remove_rows(provenance["fits"], seed=1))
    bundle_copy.remove_files("predictions/*/*/1")


def mark_fit_as_skipped(bundle_copy):
    bundle_copy.edit_json(
        "provenance.json",
        lambda provenance: provenance["fits"][0].update(state="skipped", weights=None, reason="No labels."),
    )
    bundle_copy.remove_files("predictions/*/*/0/a?.npz")


def duplicate_scan(bundle_copy):
    for directory, suffix in (("registration", "json"), ("observed", "npz")):
        shutil.copy(
            bundle_copy.directory / directory / f"a0.{suffix}",
            bundle_copy.directory / directory / f"b0.{suffix}",
        )
    bundle_copy.set_cells("inputs/cases.csv", {"case": "b0"}, scan="other.ply")


def add_post_process_input(bundle_copy):
    bundle_copy.edit_weights(
        WEIGHTS_FILE, lambda description: description["inputs"]["process"][0].__setitem__(0, "final weight")
    )


def add_post_process_input_with_forged_timing(bundle_copy):
    add_post_process_input(bundle_copy)
    bundle_copy.set_cells("inputs/process.csv", {"channel": "final weight"}, timing="pre_process")
    bundle_copy.edit_json(
        "index.json",
        lambda index: find_row(index["channels"], name="final weight").update(timing="pre_process"),
    )


def build_text_edit(name, old, new):
    def edit(copy):
        text = copy.bundle.read_text(name)
        assert old in text
        copy.writer.write_text(name, text.replace(old, new))

    return edit


def edit_report_value(bundle_copy):
    build_text_edit("report.html", bundle_copy.bundle.table("summary.csv")[0]["mean"], "0.001")(bundle_copy)


# Each expected message lists only the parameters that the test checks.
FORGERIES = {
    "test case in training set": (
        move_test_case_to_training,
        "folds",
        Message("verify.group_leakage", column="design", values=["a"], fold="a"),
    ),
    "test design moved": (
        move_test_design_to_training,
        "folds",
        Message("verify.unexpected_fold_cases", subset="train", fold="a", cases=["a0", "a1", "a2", "a3"]),
    ),
    "test design copied": (
        copy_test_design_to_training,
        "folds",
        Message("verify.group_leakage", column="design", values=["a"]),
    ),
    "duplicate grid": (
        lambda copy: shutil.copy(copy.directory / "grids/a.npz", copy.directory / "grids/c.npz"),
        "folds",
        Message("verify.duplicate_geometry", designs=["a", "c"]),
    ),
    "duplicate scan": (duplicate_scan, "folds", Message("verify.scan_leakage", fold="a", cases=["b0"])),
    "another fold's weights": (
        lambda copy: shutil.copy(copy.directory / "final/prior/0.safetensors", copy.directory / WEIGHTS_FILE),
        "model inputs",
        Message("verify.scaler_mismatch", fit=FOLD_A_FIT),
    ),
    "post-process": (
        add_post_process_input_with_forged_timing,
        "model inputs",
        Message("verify.post_process_leakage", channels=["final weight"]),
    ),
    "channel mask not applied": (
        lambda copy: copy.edit_manifest(
            lambda manifest: manifest["channel_masks"]["all"].update(drop=["oven"])
        ),
        "model inputs",
        Message("verify.masked_channels", channels=["oven"], mask="all"),
    ),
    "label mask reduced": (
        remove_positives_from_mask,
        "targets",
        Message("verify.target_values_mismatch", key="defect_mask", case="b0"),
    ),
    "scan coverage reduced": (
        reduce_scan_coverage,
        "targets",
        Message("verify.scan_coverage_mismatch", case="a0"),
    ),
    "defect moved": (
        lambda copy: copy.set_cells("inputs/annotations.csv", {"case": "b0"}, x="70.0"),
        "targets",
        Message("verify.target_values_mismatch", key="defect", case="b0"),
    ),
    "status changed": (
        lambda copy: copy.set_cells("inputs/cases.csv", {"case": "a2"}, status="OK"),
        "targets",
        Message("verify.missing_exclusion", case="a2", target="defect"),
    ),
    "exclusion removed": (
        lambda copy: copy.edit_json("provenance.json", lambda provenance: provenance["exclusions"].clear()),
        "targets",
        Message("verify.missing_labels", cases=["b2"], target="defect"),
    ),
    "seed dropped": (
        remove_seed,
        "fits",
        Message("verify.missing_fit", fit=Message(FOLD_A_FIT.code, **{**FOLD_A_FIT.parameters, "seed": 1})),
    ),
    "fit marked as skipped": (
        mark_fit_as_skipped,
        "fits",
        Message(
            "verify.unjustified_skip", fit=FOLD_A_FIT, outputs=["defect", "defect.seed", "defect.thinning"]
        ),
    ),
    "fit pending": (
        lambda copy: copy.edit_json(
            "provenance.json", lambda provenance: provenance["fits"][0].update(state="pending")
        ),
        "fits",
        Message("verify.pending_fit", fit=FOLD_A_FIT),
    ),
    "model dropped": (
        lambda copy: copy.edit_manifest(
            lambda manifest: manifest["models"].update(extra=manifest["models"]["prior"])
        ),
        "fits",
        Message("verify.missing_experiment", model="extra"),
    ),
    "output dropped": (
        lambda copy: copy.edit_arrays(PREDICTION_FILE, lambda arrays: arrays.pop("defect")),
        "scores",
        Message("verify.missing_outputs", file=PREDICTION_FILE, outputs=["defect"]),
    ),
    "NaN prediction": (
        lambda copy: copy.edit_arrays(PREDICTION_FILE, lambda arrays: arrays["defect"].fill(np.nan)),
        "scores",
        Message("verify.invalid_prediction", file=PREDICTION_FILE, outputs=["defect"]),
    ),
    "summary": (
        lambda copy: copy.set_cells("summary.csv", {"metric": "ap"}, mean="0.9"),
        "scores",
        Message("verify.cell_mismatch", file="summary.csv", column="mean", stored="0.9"),
    ),
    "verdict": (
        lambda copy: copy.set_cells("verdicts.csv", {}, verdict="winner"),
        "scores",
        Message(
            "verify.cell_mismatch", file="verdicts.csv", stored="winner", expected="insufficient evidence"
        ),
    ),
    "metric dropped": (
        lambda copy: copy.edit_manifest(lambda manifest: manifest["metrics"].pop()),
        "records",
        Message("verify.plugin_not_in_manifest", name="ap", kind="metrics"),
    ),
    "grade raised": (
        lambda copy: copy.edit_json("index.json", lambda index: index.update(evidence=["reviewed"])),
        "records",
        Message("verify.index_evidence_mismatch", grades=["reviewed"]),
    ),
    "manifest": (
        build_text_edit("manifest.yaml", "radius_mm: 20", "radius_mm: 5"),
        "records",
        Message("verify.manifest_mismatch"),
    ),
    "schema": (
        lambda copy: copy.edit_json("provenance.json", lambda provenance: provenance.pop("seeds")),
        "records",
        Message("bundle.schema_violation", cause="'seeds' is a required property"),
    ),
    "report table value": (
        edit_report_value,
        "report",
        Message("verify.report_table_mismatch", table="summary.csv"),
    ),
    "report text": (
        build_text_edit("report.html", "weak labels", "reviewed labels"),
        "report",
        Message("verify.modified_report", file="report.html"),
    ),
}


@pytest.mark.parametrize("name", FORGERIES)
def test_detects_forgery_with_rewritten_checksums(bundle_copy, name):
    forge, check_name, expected = FORGERIES[name]
    forge(bundle_copy)
    assert_message(
        collect_verify_errors(bundle_copy.rewrite_checksums(), check_name),
        expected.code,
        **expected.parameters,
    )


def test_only_digest_detects_replaced_and_rescored_predictions(bundle_copy, audited_bundle):
    bundle_copy.edit_arrays(
        PREDICTION_FILE, lambda arrays: arrays.update(defect=audited_bundle.targets("a0")["defect"])
    )
    bundle_copy.recompute_scores()
    assert collect_verify_errors(bundle_copy.rewrite_checksums()) == []
    assert_message(
        collect_verify_errors(bundle_copy.directory, expect=compute_results_digest(audited_bundle)),
        "verify.digest_mismatch",
    )


def test_rejects_unfinished_bundle(bundle_copy):
    (bundle_copy.directory / "UNFINISHED").touch()
    assert_message(collect_verify_errors(bundle_copy.rewrite_checksums()), "verify.unfinished_run")


def test_checks_only_tables_of_report_from_other_version(bundle_copy):
    bundle_copy.edit_json("provenance.json", lambda provenance: provenance["libraries"].update(numpy="1.0"))
    build_text_edit("report.html", "weak labels", "labels")(bundle_copy)
    verification = formrisk.verify(bundle_copy.rewrite_checksums())
    assert verification.passed
    assert_message(verification.unchecked_messages[0], "verify.report_from_other_version")
    edit_report_value(bundle_copy)
    assert_message(collect_verify_errors(bundle_copy.rewrite_checksums()), "verify.report_table_mismatch")


def test_locates_moved_raw_files_and_ignores_backup_copy(audited_bundle, audited_plant, tmp_path):
    moved_directory = shutil.copytree(audited_plant.directory, tmp_path / "deep" / "renamed")
    assert collect_verify_errors(audited_bundle.directory, inputs=tmp_path) == []
    (moved_directory / "backup").mkdir()
    shutil.copy(moved_directory / "a1.csv", moved_directory / "backup")
    with (moved_directory / "a1.csv").open("a") as file:
        file.write(" ")
    (moved_directory / "b.step").unlink()
    assert collect_verify_errors(audited_bundle.directory, inputs=tmp_path) == [
        Message("audit.modified_raw_file", name="a1.csv", path=moved_directory / "a1.csv"),
        Message("audit.missing_raw_file", name="b.step", directory=tmp_path),
    ]
    with expect_error("audit.inputs_not_a_directory"):
        formrisk.verify(audited_bundle.directory, inputs=moved_directory / "a1.csv")


def test_raw_files_detect_consistently_forged_inputs(bundle_copy, audited_plant):
    remove_case(bundle_copy, "c2")
    bundle_copy.set_cells("inputs/cases.csv", {"case": "a2"}, status="OK")
    bundle_copy.drop_rows("inputs/annotations.csv", case="a2")
    errors = collect_verify_errors(
        bundle_copy.rewrite_checksums(), "raw files", inputs=audited_plant.directory
    )
    assert_message(errors, "audit.cases_not_in_bundle", cases=["c2"])
    assert_message(errors, "audit.raw_value_mismatch", case="a2", column="status", expected="NG", stored="OK")
    assert "case=a2" in assert_message(errors, "verify.missing_row").parameters["row"]


def test_rebuilds_labels_in_pixel_scan_and_cad_frames(plant, tmp_path):
    plant.keep_cases("a0", "a3")
    cad_to_camera = [[1, 0, 0, -100], [0, -1, 0, 30], [0, 0, -1, 500], [0, 0, 0, 1]]
    camera = {"intrinsics": [[1000, 0, 320], [0, 1000, 240], [0, 0, 1]], "cad_to_camera": cad_to_camera}
    (plant.directory / "cameras.json").write_text(json.dumps({"top": camera}))
    (plant.directory / "pose.txt").write_text("1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n")
    annotation = {"x_mm": 100, "y_mm": 30, "z_mm": -40, "u": 320, "v": 240, "type": "=thin"}
    write_table(plant.directory / "a0-defects.csv", [annotation])
    for row in plant.rows.values():
        row |= {
            "calibration": "cameras.json",
            "scan_to_cad": "pose.txt",
            "scanner": "metric",
            "Evidence": row["case"],
        }
    dataset = {"type": "table", "path": "cases.csv", "post_process": []}
    dataset["scanners"] = {"metric": {"unit": "m", "source": "its manual"}}
    targets = {
        frame: {"type": "annotations", "frame": frame, "radius_mm": 25} for frame in ("pixel", "scan", "cad")
    }
    splits = {"by_evidence": {"type": "leave_one_out", "by": "evidence"}}
    manifest = plant.write_manifest(**SETTINGS, datasets={"line": dataset}, targets=targets, splits=splits)
    bundle = run_and_verify(manifest, tmp_path / "out", jobs=1)
    assert all(bundle.targets("a0")[frame].any() for frame in targets)
    verification = formrisk.verify(bundle, inputs=plant.directory)
    assert (verification.faults, verification.unchecked) == ([], [])
    assert_message(verification.note_messages, "verify.repeated_production", split="by_evidence")
