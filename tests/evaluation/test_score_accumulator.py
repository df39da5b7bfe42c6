import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from formrisk.core.messages import Message
from formrisk.core.perturbations import Perturbation
from formrisk.evaluation.metrics.node_metrics import Brier
from formrisk.evaluation.robustness_scores import RobustnessAccumulator
from formrisk.evaluation.score_accumulator import ScoreAccumulator
from formrisk.evaluation.scoring_metadata import CaseMetadata, FitMetadata
from formrisk.evaluation.splits.grouped_splits import LeaveOneOut
from tests.evaluation.score_builders import build_ground_truth, build_one_case_per_design, build_run_metadata


def build_fit(design, state="done", reason=""):
    return FitMetadata("s", design, "m", 0, state, reason)


def build_accumulator(cases):
    return ScoreAccumulator(build_run_metadata(cases, ["m"], {"brier": Brier()}, LeaveOneOut()))


def test_region_is_scored_on_its_unmasked_nodes():
    accumulator = build_accumulator(build_one_case_per_design(1))
    regions = {"rim": np.array([True, True, False]), "hidden": np.array([False, True, False])}
    truth = build_ground_truth("c00", [1, 0, 0], mask=[1, 0, 1], regions=regions)
    accumulator.add_case(build_fit("d00"), truth, {"t": np.array([0.5, 1, 0])})
    actual = [
        (row["region"], row["nodes"], row["prevalence"], row["value"])
        for row in accumulator.build_tables()["scores.csv"].rows
    ]
    assert actual == [("", 2, 0.5, 0.125), ("rim", 1, 1, 0.25), ("hidden", 0, None, None)]
    assert accumulator.build_tables()["parts.csv"].rows[0]["risk"] == 1  # includes masked nodes


def test_tables_are_independent_of_fit_completion_order():
    cases, tables = build_one_case_per_design(4), []
    for order in ([0, 1, 2, 3], [3, 1, 0, 2]):
        accumulator = build_accumulator(cases)
        accumulator.add_case(
            build_fit(f"d{order[-1]:02}", "pending"), build_ground_truth(f"c{order[-1]:02}", [1, 0]), {}
        )
        assert accumulator.build_tables()["scores.csv"].rows[0]["note"] == Message("evaluation.fit_pending")
        for i in order:
            accumulator.add_case(
                build_fit(f"d{i:02}"), build_ground_truth(f"c{i:02}", [1, 0]), {"t": np.array([i / 7, 0.1])}
            )
        tables.append({name: table.rows for name, table in accumulator.build_tables().items()})
    assert tables[0] == tables[1]


@pytest.mark.parametrize(
    ("state", "reason", "code", "expected_reason"),
    [
        ("failed", Message("area.reason"), "evaluation.fit_failed", Message("area.reason")),
        ("skipped", "From a plugin.", "evaluation.fit_skipped", "From a plugin."),
        ("done", "", "evaluation.fit_skipped", Message("evaluation.output_not_in_training", output="t")),
    ],
)
def test_a_missing_prediction_has_a_note_with_its_reason(state, reason, code, expected_reason):
    accumulator = build_accumulator(build_one_case_per_design(1))
    accumulator.add_case(build_fit("d00", state, reason), build_ground_truth("c00", [1, 0]), {})
    assert accumulator.build_tables()["scores.csv"].rows[0]["note"] == Message(code, reason=expected_reason)


def test_reliability_bins_weight_cases_equally():
    accumulator = build_accumulator(build_one_case_per_design(2))
    accumulator.add_case(build_fit("d00"), build_ground_truth("c00", [1, 0]), {"t": np.array([0.25, 0.0])})
    accumulator.add_case(build_fit("d01"), build_ground_truth("c01", [0] * 100), {"t": np.full(100, 0.25)})
    actual = [
        [row[key] for key in ("low", "cases", "share", "predicted", "observed")]
        for row in accumulator.build_tables()["reliability.csv"].rows
    ]
    np.testing.assert_allclose(actual, [[0, 1, 0.25, 0, 0], [0.2, 2, 0.75, 0.25, 1 / 3]])


def test_auc_ignores_risk_differences_between_designs():
    statuses = {"a": "NG NG NG OK", "b": "NG OK OK OK", "c": "OK OK"}
    cases = {
        f"{design}{i}": CaseMetadata("plant", design, status)
        for design, design_statuses in statuses.items()
        for i, status in enumerate(design_statuses.split())
    }
    risk, accumulator = {"a": 0.9, "b": 0.5, "c": 0.1}, build_accumulator(cases)
    for name, case in cases.items():
        accumulator.add_case(
            build_fit(case.design), build_ground_truth(name, [0]), {"t": np.array([risk[case.design]])}
        )
    (row,) = accumulator.build_tables()["discrimination.csv"].rows
    pooled = roc_auc_score(
        [case.status == "NG" for case in cases.values()], [risk[case.design] for case in cases.values()]
    )
    assert [row[key] for key in ("ng", "ok", "pairs", "units", "auc")] == [4, 6, 6, 2, 0.5]
    assert row["pooled_auc"] == pytest.approx(pooled) and pooled > 0.8


def test_perturbations_are_classified_as_unchanged_worse_or_failed():
    cases = build_one_case_per_design(8)
    perturbations = [Perturbation("relabel"), Perturbation("rotate", 90.0), Perturbation("remesh", 0.5)]
    accumulator = RobustnessAccumulator(
        build_run_metadata(cases, ["m"], {"brier": Brier()}, LeaveOneOut()), perturbations
    )
    before = np.array([0.8, 0])
    for i, (name, case) in enumerate(cases.items()):
        perturbed_predictions = [
            {"t": before + 1e-7},
            {"t": before - (0.3 + i / 100, 0)},
            {"t": before} if i else {},
        ]
        for perturbation, after in zip(perturbations, perturbed_predictions, strict=True):
            accumulator.add_case(
                perturbation,
                build_fit(case.design, reason="no memory"),
                build_ground_truth(name, [1, 0]),
                {"t": before},
                after,
            )
    notes = {row["note"] for row in accumulator.build_tables()["robustness.csv"].rows}
    assert notes == {"", Message("evaluation.fit_failed", reason="no memory")}
    unchanged, rotated, failed = accumulator.build_tables()["robustness_summary.csv"].rows
    assert [row["finding"] for row in (unchanged, rotated, failed)] == ["unchanged", "worse", "failed"]
    expected = np.mean(np.square(0.5 + np.arange(8) / 100)) / 2
    assert [rotated[key] for key in ("before", "after", "max_shift")] == pytest.approx([0.02, expected, 0.37])
    assert rotated["difference"] == pytest.approx(expected - 0.02) and failed["unpredicted"] == 1
