"""verify, reproduce and diff compare codes and parameters, in both bundle formats, and never wording."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import formrisk
from formrisk.audit.audit_sections import build_reproduction_summary
from formrisk.bundle.results_digest import compute_results_digest
from formrisk.core.messages import Message
from tests.audit.forgery import BundleCopy, collect_verify_errors, find_row
from tests.support.bundles import assert_verifies, run_and_verify
from tests.support.messages import assert_message, collect_codes
from tests.support.plant import BASELINE_ONLY, MANIFEST, Plant, write_table

# Rows of scores.csv with a note: a whole fit is skipped, or a finished fit did not train one output.
SKIPPED_FIT = {"split": "only_c", "case": "a0", "target": "defect"}
UNTRAINED_OUTPUT = {"split": "new_design", "case": "a0", "target": "defect"}
NO_POSITIVES = Message("training.no_positives", output="defect")


@pytest.fixture(scope="module")
def two_target_bundle(tmp_path_factory, private_cache):
    """All defects are in design a, so its fold trains only `thickness`. Design c alone trains nothing."""
    plant = Plant(tmp_path_factory.mktemp("two_targets") / "plant")
    plant.keep_cases("a0", "a3", "b3", "c0")
    for case, thickness_mm in {"a0": 1.0, "b3": 1.5}.items():
        points = [{"x": x, "y": 30, "z": -40, "thickness_mm": thickness_mm + x / 1000} for x in (20, 60, 100)]
        write_table(plant.directory / f"{case}-field.csv", points)
        plant.rows[case]["field"] = f"{case}-field.csv"
    thickness = {"type": "field", "column": "thickness_mm", "max_distance_mm": 100}
    manifest = plant.write_manifest(
        **BASELINE_ONLY,
        grid={"nodes": 200},
        targets=MANIFEST["targets"] | {"thickness": thickness},
        splits=MANIFEST["splits"] | {"only_c": {"type": "holdout", "by": "design", "test": ["a", "b"]}},
        metrics=["bce", "mae"],
    )
    return run_and_verify(manifest, plant.directory.with_name("bundle"), jobs=1)


@pytest.fixture
def format_2_copy(two_target_bundle, tmp_path):
    return BundleCopy(two_target_bundle, tmp_path / "format_2")


@pytest.fixture
def format_1_copy(two_target_bundle, tmp_path):
    copy = BundleCopy(two_target_bundle, tmp_path / "format_1")
    copy.convert_to_format_1()
    return copy


def test_verifies_two_targets_with_all_defects_in_one_design(two_target_bundle):
    expected = Message("evaluation.fit_skipped", reason=NO_POSITIVES)
    rows = two_target_bundle.read_rows("scores.csv")
    assert find_row(rows, **UNTRAINED_OUTPUT)["note"] == find_row(rows, **SKIPPED_FIT)["note"] == expected
    assert find_row(two_target_bundle.fits, split="new_design", fold="a")["state"] == "done"
    verification = formrisk.verify(two_target_bundle)
    assert verification.passed
    assert_message(verification.note_messages, "verify.skipped_fits", count=1, reason=NO_POSITIVES)


def test_provenance_attribute_has_text_and_readers_decode_messages(two_target_bundle):
    assert find_row(two_target_bundle.provenance["fits"], split="only_c")["reason"] == str(NO_POSITIVES)
    assert find_row(two_target_bundle.fits, split="only_c")["reason"] == NO_POSITIVES
    assert two_target_bundle.read_provenance() is two_target_bundle.read_provenance()


def test_reworded_catalogue_changes_no_error_code_or_digest(
    two_target_bundle, format_1_copy, format_2_copy, tmp_path
):
    package = shutil.copytree(Path(formrisk.__file__).parent, tmp_path / "reworded" / "formrisk")
    for path in package.glob("core/catalogue/en/*.toml"):
        path.write_text(re.sub(r'(?m)^(\w+ = (?:"""|"))', r"\1Reworded ", path.read_text("utf-8")), "utf-8")
    format_2_copy.set_cells("scores.csv", SKIPPED_FIT, note_code="evaluation.fit_failed")
    directories = [two_target_bundle.directory, format_1_copy.directory, format_2_copy.rewrite_checksums()]
    script = (
        "import formrisk, json, sys; results = map(formrisk.verify, sys.argv[1:]);"
        "print(json.dumps([[r.digest, [m.code for m in r.error_messages], r.unchecked] for r in results]))"
    )
    output = subprocess.run(
        [sys.executable, "-c", script, *directories],
        cwd=package.parent,
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        check=True,
    ).stdout
    digests, error_codes, unchecked = zip(*json.loads(output), strict=True)
    assert all(lines[0].startswith("Reworded") for lines in unchecked)
    assert list(digests) == [compute_results_digest(formrisk.open_bundle(path)) for path in directories]
    assert list(error_codes) == [
        [],
        [],
        [message.code for message in collect_verify_errors(format_2_copy.directory)],
    ]
    assert "verify.cell_mismatch" in error_codes[2]


def test_stored_text_is_neither_compared_nor_displayed(format_2_copy, two_target_bundle, run_cli):
    format_2_copy.set_cells("scores.csv", SKIPPED_FIT, note="Edited text.")
    format_2_copy.edit_stored_json(
        "provenance.json",
        lambda provenance: find_row(provenance["fits"], split="only_c").update(reason="Edited text."),
    )
    format_2_copy.write_report()
    status, text = run_cli(
        "verify", format_2_copy.rewrite_checksums(), "--expect", compute_results_digest(two_target_bundle)
    )
    assert status == 0 and str(NO_POSITIVES) in text and "Edited text." not in text


def format_reason_cell(reason):
    return json.dumps({"reason": reason.to_json()})


FORGED_REASONS = [
    {"note_parameters": format_reason_cell(Message("training.no_labelled_nodes", output="defect"))},
    {"note_parameters": format_reason_cell(Message("training.no_positives", output="thickness"))},
]
FORGED_NOTES = [
    {"note_code": "evaluation.fit_failed"},
    {"note_code": "unknown.code"},
    {"note_code": "", "note_parameters": ""},
    {"note_parameters": "{}"},
    {"note_parameters": '{"reason": ""}'},
]


@pytest.mark.parametrize(
    ("row", "cells"),
    [(SKIPPED_FIT, cells) for cells in FORGED_NOTES + FORGED_REASONS]
    + [(UNTRAINED_OUTPUT, cells) for cells in FORGED_NOTES],
)
def test_detects_forged_note(format_2_copy, row, cells):
    format_2_copy.set_cells("scores.csv", row, **cells)
    errors = collect_verify_errors(format_2_copy.rewrite_checksums(), "scores")
    assert assert_message(errors, "verify.cell_mismatch", file="scores.csv", column="note")


@pytest.mark.parametrize("cells", FORGED_REASONS)
def test_compares_untrained_reason_with_weights_description(format_2_copy, cells):
    fit = find_row(format_2_copy.bundle.fits, split="new_design", fold="a")
    rows = [row for row in format_2_copy.bundle.read_rows("scores.csv") if row["fold"] == "a" and row["note"]]
    reasons = {row["target"]: row["note"].parameters["reason"] for row in rows}
    format_2_copy.edit_weights(fit["weights"], lambda description: description.update(untrained=reasons))
    assert collect_verify_errors(format_2_copy.rewrite_checksums(), "scores") == []
    format_2_copy.set_cells("scores.csv", UNTRAINED_OUTPUT, **cells)
    assert_message(
        collect_verify_errors(format_2_copy.rewrite_checksums(), "scores"),
        "verify.cell_mismatch",
        column="note",
    )


def test_detects_forged_exclusion_reason_in_one_or_both_documents(bundle_copy):
    forged = Message("targets.missing_status")
    bundle_copy.edit_json(
        "provenance.json", lambda provenance: provenance["exclusions"][0].update(reason=forged)
    )
    assert_message(
        collect_verify_errors(bundle_copy.rewrite_checksums()),
        "verify.exclusion_reason_mismatch",
        case="b2",
        target="defect",
    )
    bundle_copy.edit_json(
        "readiness.json",
        lambda readiness: find_row(readiness["cases"], case="b2")["excluded"].update(defect=forged),
    )
    errors = collect_verify_errors(bundle_copy.rewrite_checksums(), "targets")
    assert collect_codes(errors) == ["verify.wrong_exclusion_reason", "targets.ng_without_annotations"]


@pytest.mark.parametrize(
    ("name", "changes", "code"),
    [
        ("provenance.json", {"path": ["fits", 99, "reason"]}, "bundle.invalid_message"),
        ("provenance.json", {"path": []}, "bundle.invalid_message"),
        ("provenance.json", {"path": ["fits", 0, "seed"]}, "bundle.invalid_message"),
        ("provenance.json", {"path": ["fits", 0, "state"]}, "bundle.unexpected_message_path"),
        ("provenance.json", {"parameters": {"reason": {"code": "x"}}}, "bundle.invalid_message"),
        ("provenance.json", {"code": 7}, "bundle.schema_violation"),
        ("readiness.json", {"parameters": 7}, "bundle.invalid_message"),
        ("index.json", {"path": ["absent"]}, "bundle.invalid_message"),
    ],
)
def test_reports_malformed_message_entry(format_2_copy, run_cli, name, changes, code):
    valid_entry = {"path": ["task"], "code": "evaluation.fit_pending", "parameters": {}}
    format_2_copy.edit_stored_json(name, lambda data: data.update(messages=[valid_entry | changes]))
    assert_message(collect_verify_errors(format_2_copy.rewrite_checksums()), code)
    status, text = run_cli("verify", format_2_copy.directory)
    assert status == 1 and name in text


@pytest.mark.parametrize("parameters", ["", "{", "7", '{"reason": {}}'])
def test_reports_malformed_parameters_cell(format_2_copy, two_target_bundle, run_cli, parameters):
    format_2_copy.set_cells("scores.csv", SKIPPED_FIT, note_parameters=parameters)
    errors = collect_verify_errors(format_2_copy.rewrite_checksums(), "scores")
    assert collect_codes(errors) == ["bundle.corrupt_file", "bundle.invalid_message"]
    status, text = run_cli("diff", two_target_bundle.directory, format_2_copy.directory)
    assert status == 2 and str(errors[0]) in text


def test_escapes_lone_surrogate_in_text_of_unknown_code(format_2_copy, run_cli):
    stored_entry = {"path": ["exclusions", 0, "reason"], "code": "unknown.code", "parameters": {}}
    provenance = format_2_copy.bundle.provenance | {"messages": [stored_entry]}
    provenance["exclusions"][0]["reason"] = "half \ud800"
    format_2_copy.writer.write_text("provenance.json", json.dumps(provenance))
    status, text = run_cli("verify", format_2_copy.rewrite_checksums())
    assert status == 1 and "half \\ud800" in text


def test_json_output_has_text_fields_and_message_codes(format_2_copy, run_cli):
    (format_2_copy.directory / "notes.txt").touch()
    document = json.loads(run_cli("verify", format_2_copy.directory, "--json")[1])
    expected = Message("verify.unlisted_file", name="notes.txt")
    assert (
        document["checks"][0]["faults"] == formrisk.verify(format_2_copy.directory).faults == [str(expected)]
    )
    assert {"path": ["checks", 0, "faults", 0], **expected.to_json()} in document["messages"]


@pytest.mark.parametrize(
    ("row", "note"),
    [
        (SKIPPED_FIT, "skipped: Another reason."),
        (UNTRAINED_OUTPUT, "failed: Another state."),
        (UNTRAINED_OUTPUT, "skipped: "),
        (UNTRAINED_OUTPUT, ""),
    ],
)
def test_detects_forged_format_1_note(format_1_copy, row, note):
    assert_verifies(format_1_copy.directory)
    format_1_copy.set_cells("scores.csv", row, note=note)
    assert_message(
        collect_verify_errors(format_1_copy.rewrite_checksums(), "scores"),
        "verify.cell_mismatch",
        column="note",
    )


def test_rejects_format_mismatch_between_index_and_provenance(format_2_copy):
    format_2_copy.edit_json("provenance.json", lambda provenance: provenance.update(format_version=1))
    assert_message(
        collect_verify_errors(format_2_copy.rewrite_checksums()),
        "verify.format_mismatch",
        provenance_version=1,
    )


def test_format_1_bundle_reproduces_as_format_2(format_1_copy, two_target_bundle, tmp_path):
    inputs = two_target_bundle.directory.with_name("plant")
    reproduction = formrisk.reproduce(format_1_copy.directory, inputs=inputs, out=tmp_path / "new", jobs=1)
    assert_verifies(tmp_path / "new")
    assert reproduction.identical and reproduction.differences == []
    assert reproduction.digest == compute_results_digest(format_1_copy.bundle) != reproduction.new_digest
    assert collect_codes(list(build_reproduction_summary(reproduction))) == [
        "audit.formats_differ",
        "audit.reproduced",
    ]


def test_diff_across_formats_ignores_only_the_reasons(format_1_copy, two_target_bundle):
    difference = formrisk.diff(format_1_copy.directory, two_target_bundle)
    assert difference.identical and difference.comparable
    assert not (difference.inputs or difference.settings or difference.plugins or difference.versions)
    format_1_copy.set_cells("scores.csv", SKIPPED_FIT, note="failed: Another state.")
    assert not formrisk.diff(format_1_copy.directory, two_target_bundle).identical


def test_diff_within_one_format_compares_the_reasons(format_2_copy, two_target_bundle):
    format_2_copy.set_cells("scores.csv", SKIPPED_FIT, **FORGED_REASONS[0])
    assert not formrisk.diff(format_2_copy.directory, two_target_bundle).identical
