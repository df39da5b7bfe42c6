"""Tests of the verdict messages and the statistics sections."""

import pytest

from formrisk.core.messages import Message
from formrisk.evaluation.metrics.node_metrics import MeanAbsoluteError
from formrisk.evaluation.scoring_metadata import CaseMetadata
from formrisk.evaluation.splits.grouped_splits import KFold
from formrisk.report.sections.robustness_sections import build_transfer_section
from formrisk.report.sections.statistics_sections import (
    build_comparison_sections,
    build_evidence_sections,
    build_verdict_paragraphs,
)
from tests.evaluation.score_builders import BASELINE_SCORES, HIGHER_SCORES, BundleStub, IdentityMetric
from tests.support.messages import assert_message


@pytest.mark.parametrize(
    ("scores", "expected_parameters_by_code"),
    [
        (
            {"a": HIGHER_SCORES, "constant": BASELINE_SCORES},
            {"report.verdict_winner": {"leader": "a"}, "report.design_count": {"count": 12}},
        ),
        (
            {"a": HIGHER_SCORES, "b": BASELINE_SCORES, "constant": BASELINE_SCORES},
            {"report.verdict_winner_of_several": {"leader": "a", "other_count": 2}},
        ),
        ({"a": HIGHER_SCORES, "b": BASELINE_SCORES}, {"report.no_constant_baseline": {}}),
        (
            {"a": HIGHER_SCORES, "b": HIGHER_SCORES, "constant": BASELINE_SCORES},
            {
                "report.verdict_too_close": {"leader": "a", "experiments": ["b"]},
                "report.better_than_constant": {"experiments": ["a", "b"]},
            },
        ),
        (
            {"a": [*HIGHER_SCORES[:11], "failed"], "constant": BASELINE_SCORES},
            {"report.missing_fits": {"experiments": ["a"]}},
        ),
        ({"a": BASELINE_SCORES, "constant": HIGHER_SCORES}, {"report.verdict_constant_leads": {}}),
        (
            {"a": HIGHER_SCORES[:1], "constant": BASELINE_SCORES[:1]},
            {"report.verdict_too_few_units": {"min_count": 5}, "report.design_count": {"count": 1}},
        ),
    ],
)
def test_verdict_states_outcome_and_caveats(scores, expected_parameters_by_code):
    (paragraph,) = build_verdict_paragraphs(BundleStub(scores))
    for code, parameters in expected_parameters_by_code.items():
        assert_message(paragraph, code, **parameters)


def test_verdict_lists_metrics_on_which_winner_is_worse():
    metrics = {"identity": IdentityMetric(), "mae": MeanAbsoluteError()}
    (paragraph,) = build_verdict_paragraphs(
        BundleStub({"a": HIGHER_SCORES + 9, "constant": BASELINE_SCORES + 9}, KFold(), metrics=metrics)
    )
    assert_message(paragraph, "report.winner_worse_on_metric", metric="MAE", experiments=["constant"])


def test_shared_fits_with_one_seed_give_insufficient_evidence():
    (paragraph,) = build_verdict_paragraphs(
        BundleStub({"a": HIGHER_SCORES + 2, "b": BASELINE_SCORES, "constant": BASELINE_SCORES}, KFold())
    )
    assert_message(paragraph, "report.verdict_one_seed", leader="a", experiments=["b"])
    assert_message(paragraph, "report.better_than_constant", experiments=["a"])


def test_repeated_production_is_labelled_in_every_section():
    cases = {f"c{i}": CaseMetadata("plant", f"d{i // 2}", "NG", {"regime": str(i % 2)}) for i in range(12)}
    bundle = BundleStub({"a": HIGHER_SCORES, "constant": BASELINE_SCORES}, cases=cases, by="regime")
    (evidence,), (differences,) = build_evidence_sections(bundle), build_comparison_sections(bundle)
    for text in (evidence.note, differences.note, *build_verdict_paragraphs(bundle)):
        assert str(Message("report.scope_repeated_production")) in str(text)
    assert_message(build_transfer_section(bundle).lines[0], "report.transfer_new_regime")
    assert evidence.rows[0][evidence.columns.index("vs constant")].endswith(" better")
