import numpy as np
import pytest
from scipy import stats

from benchmarks import statistics_simulation as simulation
from formrisk.evaluation.metrics.node_metrics import MeanAbsoluteError
from formrisk.evaluation.scoring_metadata import CaseMetadata
from formrisk.evaluation.splits.grouped_splits import Holdout, KFold, LeaveOneOut
from formrisk.evaluation.statistics.intervals import compute_confidence_interval
from tests.evaluation.score_builders import (
    BASELINE_SCORES,
    HIGHER_SCORES,
    IdentityMetric,
    build_one_case_per_design,
    build_score_tables,
)

LEAVE_ONE_OUT = LeaveOneOut()


def compute_verdict(scores, split=LEAVE_ONE_OUT, **options):
    (row,) = build_score_tables(scores, split, **options)["verdicts"]
    return row["winner"], row["reason"]


def get_comparison(tables, experiment, against):
    return next(
        row for row in tables["comparisons"] if (row["experiment"], row["against"]) == (experiment, against)
    )


def test_false_winner_rate_power_and_coverage_in_simulation():
    rng, normal = np.random.default_rng(0), simulation.SCORE_DISTRIBUTIONS["normal"][0]
    assert 0.03 < simulation.estimate_false_winner_rate(rng, 600, 8, 2, normal) < 0.075
    assert simulation.estimate_false_winner_rate(rng, 150, 5, 6, normal) < 0.05
    assert all(
        simulation.estimate_false_winner_rate_with_shared_fit(rng, 300, 12, seeds) < 0.075 for seeds in (3, 1)
    )
    assert simulation.estimate_power(rng, 300, 12, constant=True) > 0.8
    for designs in (5, 20):
        for name in ("normal", "low AP, Beta(1, 6)", "loss, exponential"):
            assert (
                0.925
                < simulation.estimate_coverage(rng, 1000, designs, *simulation.SCORE_DISTRIBUTIONS[name])
                < 0.975
            )


def test_comparisons_match_scipy_with_holm_correction():
    third_scores = BASELINE_SCORES + 0.3 + np.random.default_rng(1).normal(size=12)
    tables = build_score_tables(
        {"constant": BASELINE_SCORES, "a": HIGHER_SCORES, "b": third_scores}, LEAVE_ONE_OUT
    )
    tests = {
        ("a", "constant"): stats.ttest_rel(HIGHER_SCORES, BASELINE_SCORES),
        ("b", "constant"): stats.ttest_rel(third_scores, BASELINE_SCORES),
        ("b", "a"): stats.ttest_rel(third_scores, HIGHER_SCORES),
    }
    adjusted_p = 0
    for remaining_count, (names, test) in zip(
        (3, 2, 1), sorted(tests.items(), key=lambda item: item[1].pvalue), strict=True
    ):
        row, adjusted_p = get_comparison(tables, *names), max(adjusted_p, remaining_count * test.pvalue)
        assert (row["p"], row["p_adjusted"]) == pytest.approx((test.pvalue, adjusted_p))
        assert (row["low"], row["high"]) == pytest.approx(test.confidence_interval())
    row = tables["summary"][0]
    assert (row["low"], row["high"]) == pytest.approx(
        stats.ttest_1samp(BASELINE_SCORES, 0).confidence_interval()
    )


def test_winner_follows_metric_direction():
    assert compute_verdict({"constant": BASELINE_SCORES, "a": HIGHER_SCORES}) == ("a", "")
    errors = {"constant": HIGHER_SCORES + 9, "a": BASELINE_SCORES + 9}
    assert compute_verdict(errors, metrics={"mae": MeanAbsoluteError()}) == ("a", "")


def test_only_first_metric_decides_verdict():
    metrics = {"identity": IdentityMetric(), "mae": MeanAbsoluteError()}
    tables = build_score_tables(
        {"a": HIGHER_SCORES + 9, "b": BASELINE_SCORES + 9}, LEAVE_ONE_OUT, metrics=metrics
    )
    assert [(row["metric"], row["winner"]) for row in tables["verdicts"]] == [("identity", "a")]


@pytest.mark.parametrize(
    ("scores", "reason"),
    [
        ({"constant": HIGHER_SCORES, "a": BASELINE_SCORES}, "constant_leads"),
        ({"a": BASELINE_SCORES, "constant": BASELINE_SCORES}, "constant_leads"),
        ({"a": HIGHER_SCORES}, "one_experiment"),
        ({"a": HIGHER_SCORES[:4] + 99, "b": BASELINE_SCORES[:4]}, "too_few_units"),
        ({"a": HIGHER_SCORES, "b": HIGHER_SCORES, "constant": BASELINE_SCORES}, "too_close"),
        ({"a": BASELINE_SCORES + 1e-9, "b": BASELINE_SCORES}, "too_close"),
        ({"a": [1.0] * 5, "b": [0.0] * 5}, "too_close"),
        ({"a": [1.0] * 4 + [0], "b": [0.0] * 5}, "too_close"),
        ({"a": HIGHER_SCORES, "b": [*BASELINE_SCORES[:11], "pending"]}, "unfinished"),
        ({"a": [np.nan] * 6, "b": ["failed"] * 6}, "no_scores"),
        ({"a": ["failed", 1.0], "b": [1.0, "failed"]}, "no_common_cases"),
    ],
)
def test_verdict_gives_reason_for_no_winner(scores, reason):
    assert compute_verdict(scores) == ("", reason)


def test_constant_difference_uses_sign_test():
    tables = build_score_tables({"a": [1.0] * 6, "b": [0.0] * 6}, LEAVE_ONE_OUT)
    assert get_comparison(tables, "b", "a")["p"] == pytest.approx(stats.binomtest(6, 6).pvalue)
    assert tables["verdicts"][0]["winner"] == "a"


def test_experiment_with_failed_fit_cannot_lead_but_is_still_compared():
    partial_scores = [*HIGHER_SCORES[:11], "failed"]
    tables = build_score_tables({"partial": partial_scores, "complete": BASELINE_SCORES}, LEAVE_ONE_OUT)
    assert [tables["verdicts"][0][key] for key in ("leader", "winner")] == ["complete", ""]
    assert get_comparison(tables, "partial", "complete")["finding"] == "insufficient evidence"
    two_seed_scores = {"partial": [HIGHER_SCORES, partial_scores], "complete": [BASELINE_SCORES] * 2}
    assert compute_verdict(two_seed_scores)[0] == ""


def test_fold_skipped_by_all_experiments_is_ignored():
    scores = {"a": [*HIGHER_SCORES[:11], "skipped"], "b": [*BASELINE_SCORES[:11], "skipped"]}
    assert compute_verdict(scores) == ("a", "")


def test_leader_is_selected_on_common_cases():
    easy_case_scores = np.where(np.median(BASELINE_SCORES) < BASELINE_SCORES, BASELINE_SCORES - 0.1, np.nan)
    tables = build_score_tables({"partial": easy_case_scores, "complete": BASELINE_SCORES}, LEAVE_ONE_OUT)
    assert tables["verdicts"][0]["leader"] == "complete"


def test_repeated_runs_of_a_design_are_one_unit():
    cases = {f"c{i:03}": CaseMetadata("plant", "big" if i < 98 else f"d{i}", "NG") for i in range(100)}
    tables = build_score_tables({"a": [1.0] * 98 + [0, 0.5], "b": [0.0] * 100}, KFold(), cases, by="case")
    row = tables["summary"][0]
    assert (row["mean"], row["unit_mean"], row["units"]) == (pytest.approx(0.985), 0.5, 3)
    assert [tables["verdicts"][0][key] for key in ("reason", "scope")] == [
        "too_few_units",
        "repeated_production",
    ]


def test_held_out_family_is_one_unit():
    scores, cases = {"a": HIGHER_SCORES, "b": BASELINE_SCORES}, build_one_case_per_design(12, family_size=4)
    (by_design,), (by_family,) = (
        build_score_tables(scores, LEAVE_ONE_OUT, cases, by)["verdicts"] for by in ("design", "family")
    )
    keys = ("scope", "unit", "units", "winner")
    assert [by_design[key] for key in keys] == ["new_revision", "design", 12, "a"]
    assert [by_family[key] for key in keys] == ["new_family", "family", 3, ""]


def test_holdout_by_marker_column_uses_design_as_unit():
    cases = {
        f"c{i:02}": CaseMetadata("plant", f"d{i}", "NG", {"use": "test" if i else "train"}) for i in range(12)
    }
    (row,) = build_score_tables(
        {"a": HIGHER_SCORES, "b": BASELINE_SCORES}, Holdout(test=("test",)), cases, "use"
    )["verdicts"]
    assert [row[key] for key in ("scope", "unit", "units")] == ["new_design", "design", 11]


def test_shared_fits_account_for_variance_between_seeds():
    scores = {"a": [HIGHER_SCORES + 2, BASELINE_SCORES, BASELINE_SCORES - 0.1], "b": [BASELINE_SCORES] * 3}
    split = Holdout(test=tuple(f"d{i:02}" for i in range(1, 12)))
    tables = build_score_tables(scores, split)
    assert tables["verdicts"][0]["reason"] == "too_close"
    assert (
        build_score_tables({"a": [HIGHER_SCORES + 2], "b": [BASELINE_SCORES]}, split)["verdicts"][0]["reason"]
        == "one_seed"
    )
    assert tables["summary"][0]["seed_sd"] == pytest.approx(
        np.std(np.mean(scores["a"], axis=1, where=np.arange(12) > 0), ddof=1)
    )


def test_intervals_are_within_bounds_and_have_nonzero_width():
    low, high = compute_confidence_interval(np.array([0.01, 0.02, 0.5]), (0, 1))
    assert low == 0 and 0.87 < high < 1
    exact = stats.binomtest(0, 8).proportion_ci()
    assert compute_confidence_interval(np.zeros(8), (0, 1)) == pytest.approx(exact)
    assert (
        compute_confidence_interval(np.zeros(8), (0, None))
        == compute_confidence_interval(np.array([1.0, 2]))
        == (None, None)
    )
