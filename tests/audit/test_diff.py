import json

import numpy as np
import pytest
from scipy import stats

import formrisk
from formrisk.core.messages import Message
from tests.audit.forgery import BundleCopy, find_row


def test_copy_is_identical_and_comparable(audited_bundle, bundle_copy, run_cli):
    status, text = run_cli("diff", audited_bundle.directory, bundle_copy.directory, "--json")
    document = json.loads(text)
    assert status == 0 and document["identical"] and document["comparable"]
    assert not any(document[key] for key in ("inputs", "settings", "plugins", "versions"))
    assert {row["finding"] for row in document["paired"]} == {"same"}


def test_reports_changed_inputs_settings_versions_and_plugins(audited_bundle, bundle_copy):
    def edit(provenance):
        find_row(provenance["inputs"], path="a0.csv")["sha256"] = "0" * 64
        find_row(provenance["inputs"], path="a.step")["path"] = "cad/a.step"
        provenance["libraries"]["numpy"] = "1.0"
        provenance["plugins"].append(provenance["plugins"][0] | {"name": "custom", "distribution": "acme"})
        provenance["manifest"]["training"]["steps"] = 7

    bundle_copy.edit_json("provenance.json", edit)
    bundle_diff = formrisk.diff(audited_bundle, bundle_copy.directory)
    assert [change.name for change in bundle_diff.inputs] == ["a0.csv"]
    assert [(change.name, change.after) for change in bundle_diff.settings] == [("training.steps", 7)]
    assert [(change.name, change.after) for change in bundle_diff.versions] == [("numpy", "1.0")]
    assert bundle_diff.plugins[0].name == "acme" and bundle_diff.comparable


def copy_with_eight_designs(bundle, directory, values):
    """Copy `bundle` with its scores set to `values`, and one design per case. The last three share one."""
    bundle_copy = BundleCopy(bundle, directory)
    cases = sorted(set(bundle.index["cases"]) - {"b2"})
    for index, (case, value) in enumerate(zip(cases, values, strict=True)):
        design = f"d{min(index, 7)}"
        bundle_copy.set_cells("inputs/cases.csv", {"case": case}, design=design)
        bundle_copy.set_cells("scores.csv", {"case": case}, design=design, value=str(value))
    return bundle_copy.directory


@pytest.mark.parametrize(
    ("improvement", "finding"), [(0.2, "better"), (-0.2, "worse"), (0, "insufficient evidence")]
)
def test_paired_differences_match_t_test_over_designs(
    audited_bundle, tmp_path, run_cli, improvement, finding
):
    rng = np.random.default_rng(1)
    before = rng.uniform(1, 2, 10)
    after = before - improvement + rng.normal(0, 0.05, 10)
    directories = [
        copy_with_eight_designs(audited_bundle, tmp_path / name, values)
        for name, values in (("a", before), ("b", after))
    ]
    difference = find_row(
        map(vars, formrisk.diff(*directories).paired), target="defect", region="", metric="bce"
    )
    by_design = [[*values[:7], values[7:].mean()] for values in (after, before)]
    expected = stats.ttest_rel(*by_design)
    assert (difference["units"], difference["finding"]) == (8, finding)
    assert difference["b"] == pytest.approx(np.mean(by_design[0]))
    assert difference["p_adjusted"] == pytest.approx(expected.pvalue)
    assert (difference["low"], difference["high"]) == pytest.approx(tuple(expected.confidence_interval()))
    assert finding in run_cli("diff", *directories)[1]


def test_failed_fit_gives_fits_missing_finding(audited_bundle, bundle_copy):
    bundle_copy.set_cells(
        "scores.csv", {"design": "a"}, value="", note=Message("evaluation.fit_failed", reason="diverged")
    )
    bundle_diff = formrisk.diff(audited_bundle, bundle_copy.directory)
    assert {pair.finding for pair in bundle_diff.paired} == {"fits missing"}


def move_test_case_to_other_fold(provenance):
    first, second, _ = provenance["folds"]
    second["test"].append(first["test"].pop())


@pytest.mark.parametrize(
    ("edit", "reason", "comparable_metrics"),
    [
        (
            lambda copy: copy.drop_rows("inputs/cases.csv", case="a0"),
            Message("audit.cases_differ", cases=["a0"]),
            set(),
        ),
        (
            lambda copy: copy.edit_arrays("grids/b.npz", lambda arrays: arrays["xyz"][0].fill(0)),
            Message("audit.grids_differ", designs=["b"]),
            set(),
        ),
        (
            lambda copy: copy.edit_json("provenance.json", move_test_case_to_other_fold),
            Message("audit.folds_differ", split="new_design"),
            set(),
        ),
        (
            lambda copy: copy.edit_manifest(lambda manifest: manifest.update(task="inspection")),
            Message("audit.tasks_differ", first="prediction", second="inspection"),
            set(),
        ),
        (
            lambda copy: copy.edit_arrays(
                "targets/b0.npz", lambda arrays: [values.fill(0) for values in arrays.values()]
            ),
            Message("audit.labels_differ", target="defect", cases=["b0"]),
            set(),
        ),
        (
            lambda copy: copy.edit_manifest(lambda manifest: manifest["metrics"][1].update(type="iou")),
            Message("audit.metrics_differ", metric="ap"),
            {"bce"},
        ),
    ],
)
def test_incomparable_scores_have_no_paired_difference(
    audited_bundle, bundle_copy, run_cli, edit, reason, comparable_metrics
):
    edit(bundle_copy)
    bundle_diff = formrisk.diff(audited_bundle, bundle_copy.directory)
    assert not bundle_diff.comparable and bundle_diff.obstacles[0] == reason
    assert {pair.metric for pair in bundle_diff.paired} == comparable_metrics
    verdict = Message("audit.partly_comparable" if comparable_metrics else "audit.not_comparable")
    assert str(verdict) in run_cli("diff", audited_bundle.directory, bundle_copy.directory)[1]


def test_matches_renamed_experiment(audited_bundle, bundle_copy):
    for table in ("scores.csv", "experiments.csv"):
        bundle_copy.set_cells(table, {}, experiment="prior-2")
    bundle_diff = formrisk.diff(audited_bundle, bundle_copy.directory)
    assert {(pair.experiment_a, pair.experiment_b) for pair in bundle_diff.paired} == {("prior", "prior-2")}
