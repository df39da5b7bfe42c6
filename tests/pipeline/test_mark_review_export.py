import csv
import json
import shutil

import numpy as np
import pytest

import formrisk
from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.verify.label_checks import check_targets
from formrisk.audit.verify.mark_review_checks import check_mark_review
from formrisk.bundle.bundle_writer import BundleWriter
from formrisk.pipeline.export.mark_review_export import build_mark_review, write_mark_review
from formrisk.report.sections.mark_review_sections import (
    build_mark_review_headline,
    build_mark_review_sections,
)
from tests.support.calibrated_plant import EXPERIMENT, SPLIT
from tests.support.messages import assert_message


@pytest.fixture
def bundle(calibrated_bundle, tmp_path):
    return formrisk.open_bundle(shutil.copytree(calibrated_bundle.directory, tmp_path / "bundle"))


def list_findings(check, bundle):
    return [finding.message for finding in check(BundleMetadata(bundle))]


def test_table_has_each_mark_with_its_source_row_and_position(calibrated_bundle, calibrated_plant):
    rows = [row for row in calibrated_bundle.table("mark_review.csv") if row["kind"] == "mark"]
    assert len(rows) == sum(map(len, calibrated_plant.marks.values()))
    for row in rows:
        with (calibrated_plant.directory / row["file"]).open(encoding="utf-8-sig") as file:
            source = list(csv.DictReader(file))[int(row["place"].rpartition(":")[2]) - 2]
        assert row["type"] == source["Type"]
        expected = [float(source[axis]) for axis in "XYZ"]
        assert [float(row[f"{axis}_mm"]) for axis in "xyz"] == pytest.approx(expected, abs=0.3)
    (summary,) = calibrated_bundle.read_json("mark_review.json")["targets"]
    assert (summary["experiment"], summary["split"]) == (EXPERIMENT, SPLIT)


def test_doubted_mark_reaches_the_report_and_the_terminal(bundle):
    mark = next(row for row in bundle.table("mark_review.csv") if row["kind"] == "mark")
    writer, xyz = BundleWriter(bundle.directory), bundle.grid(mark["design"])["xyz"]
    for case in bundle.index["cases"]:
        risk = 0.01 + 0.9 * bundle.targets(case)["defect"]
        if case == mark["case"]:
            risk[np.linalg.norm(xyz - xyz[int(mark["node"])], axis=1) < 14] = 0.01
        writer.write_arrays(bundle.get_prediction_file(SPLIT, EXPERIMENT, case), {"defect": risk})
    assert_message(list_findings(check_mark_review, bundle), "verify.cell_mismatch")
    write_mark_review(writer)
    assert len(list_findings(check_mark_review, bundle)) == 1
    (section,) = build_mark_review_sections(bundle)
    ((link, _, _, source_location, *_),) = section.rows
    assert (link, source_location) == (mark["case"], mark["place"])
    assert link.href.endswith(f"case={mark['case']}&node={mark['node']}")
    assert_message(section.note, "mark_review.note")
    assert_message(build_mark_review_headline(bundle).lines, "mark_review.summary", doubted_count=1)


def test_report_gives_the_reason_that_a_constant_doubts_nothing(bundle):
    metadata = bundle.read_json("knowledge.json")
    metadata["experiments"] = {"constant": metadata["experiments"]["constant"]}
    (bundle.directory / "knowledge.json").write_text(json.dumps(metadata))
    assert_message(list_findings(check_mark_review, bundle), "verify.mark_review_mismatch")
    write_mark_review(BundleWriter(bundle.directory))
    (section,) = build_mark_review_sections(bundle)
    assert not section.rows
    assert_message(section.lines, "mark_review.no_bce_gain")


def test_no_model_is_selected_by_its_scores(bundle):
    metadata = bundle.read_json("knowledge.json")
    spec = metadata["experiments"][EXPERIMENT]
    metadata["experiments"] = {EXPERIMENT: spec | {"model_key": "a"}, "other": spec | {"model_key": "b"}}
    (bundle.directory / "knowledge.json").write_text(json.dumps(metadata))
    (summary,), table = build_mark_review(bundle)
    assert_message(summary["reason"], "mark_review.no_model")
    assert not table.rows


def test_verify_reports_a_moved_mark(bundle):
    readiness = bundle.read_json("readiness.json")
    case = next(case for case in readiness["cases"] if case["status"] == "NG")
    case["labels"]["defect"]["details"]["annotations"][0]["node"] += 1
    (bundle.directory / "readiness.json").write_text(json.dumps(readiness))
    assert_message(list_findings(check_targets, bundle), "verify.mark_location_mismatch", case=case["case"])
