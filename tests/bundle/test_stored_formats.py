"""A frozen bundle of each released format must verify in every later release.

A release that changes scoring or labelling must preserve the old behaviour for the old formats. `python -m
tests.audit.store_format` stores a bundle of a new format.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import formrisk
from formrisk.report.html.embedded_tables import read_embedded_tables
from formrisk.report.report_writer import write_report
from tests.support.messages import collect_codes

FIXTURE_DIRECTORY = Path(__file__).parent
DIGEST_FILES = {
    FIXTURE_DIRECTORY / "format_1": FIXTURE_DIRECTORY / "format_1.digest",
    # Two targets, with all defects in one design, so that one fold trains only one target.
    FIXTURE_DIRECTORY / "format_1_predictions" / "bundle": FIXTURE_DIRECTORY
    / "format_1_predictions"
    / "digest",
}


@pytest.fixture(params=DIGEST_FILES, ids=lambda path: path.relative_to(FIXTURE_DIRECTORY).parts[0])
def bundle_directory(request):
    return request.param


def test_stored_bundle_matches_recorded_digest_after_report_regeneration(bundle_directory, tmp_path):
    write_report(copy_directory := shutil.copytree(bundle_directory, tmp_path / "copy"))
    verification = formrisk.verify(copy_directory, expect=DIGEST_FILES[bundle_directory].read_text())
    targets = formrisk.open_bundle(bundle_directory).provenance["manifest"]["targets"].values()
    assert verification.faults == []
    field_count = sum(target["type"] == "field" for target in targets)
    assert collect_codes(verification.unchecked_messages) == ["verify.target_not_rebuilt"] * field_count


def test_format_1_bundle_verifies_with_original_report():
    bundle_directory = FIXTURE_DIRECTORY / "format_1_predictions" / "bundle"
    assert formrisk.verify(bundle_directory, expect=DIGEST_FILES[bundle_directory].read_text()).faults == []


def test_stored_bundle_opens_and_report_embeds_its_scores(bundle_directory):
    bundle = formrisk.open_bundle(bundle_directory)
    scores = bundle.table("scores.csv")
    assert read_embedded_tables(bundle.read_text("report.html"))["scores.csv"] == scores
    row = next(row for row in scores if row["value"])
    risk = bundle.prediction(row["split"], row["experiment"], row["case"])[row["target"]]
    assert (
        len(risk) == len(bundle.targets(row["case"])[row["target"]]) == len(bundle.grid(row["design"])["xyz"])
    )
    assert formrisk.diff(bundle, bundle).comparable


@pytest.mark.parametrize("experiment", ["default", "gnn"])
@pytest.mark.parametrize("fits", ["final", "ensemble"])
def test_format_1_bundle_reproduces_released_predictions(experiment, fits):
    directory = FIXTURE_DIRECTORY / "format_1_predictions"
    prediction = formrisk.open_bundle(directory / "bundle").predict(
        directory / "part.step",
        directory / "process.csv",
        experiment=experiment,
        ensemble=fits == "ensemble",
        jobs=1,
    )
    with np.load(directory / f"{experiment}-{fits}.npz") as expected:
        assert prediction.arrays.keys() == expected.keys()
        for name, values in expected.items():
            # The tolerance allows only for float32 rounding on another processor.
            np.testing.assert_allclose(prediction[name], values, rtol=1e-4, atol=1e-6, err_msg=name)
