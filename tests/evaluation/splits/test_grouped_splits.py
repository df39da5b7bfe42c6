import pytest
from hypothesis import given
from hypothesis import strategies as st

from formrisk.core.messages import Message
from formrisk.evaluation.splits.grouped_splits import Forward, Holdout, KFold, LeaveOneOut
from tests.support.messages import expect_error

group_assignments = st.lists(st.sampled_from("abcdefg"), min_size=1).map(
    lambda values: {f"c{i}": group for i, group in enumerate(values)}
)


@pytest.mark.parametrize("split", [LeaveOneOut(), KFold(folds=3), Forward()])
@given(groups=group_assignments)
def test_each_case_is_tested_once_and_train_and_test_groups_are_disjoint(split, groups):
    folds = split.folds(groups)
    assert sorted(case for fold in folds for case in fold.test) == sorted(groups)
    for fold in folds:
        assert {groups[case] for case in fold.train}.isdisjoint(groups[case] for case in fold.test)


def test_kfold_balances_cases():
    groups = {f"{design}{run}": design for design in "abcdef" for run in range(3)}
    assert [len(fold.test) for fold in KFold(folds=3).folds(groups)] == [6, 6, 6]


@pytest.mark.parametrize(
    "days",
    [
        ("r2", "r10", "r11"),
        ("0.25", "0.5", "10"),
        ("0,25", "0,5", "10"),
        ("v1.9", "v1.10", "v2.1"),
        ("rev A", "rev B", "rev D"),
        ("2026-W9", "2026-W38", "2027-W1"),
        ("2026년 9월", "2026년 10월", "2027년 1월"),
        ("Sep 2026", "October 2026", "01/2027"),
        ("2026-09-30", "2026-10-01", "2027-01-01"),
        ("2026-09-30 9:15", "2026-09-30T10:05", "2026-10-01"),
        ("2026-09-30T23:00+09:00", "2026-09-30T15:00Z", "2026-09-30T12:00-05:00"),
        ("2026/9/30 9:15", "2026/9/30 10:05", "2026/10/1 8:00"),
    ],
)
def test_forward_trains_only_on_earlier_groups(days):
    folds = Forward().folds({"late": days[2], "early": days[0], "middle": days[1]})
    assert [(set(fold.train), fold.test) for fold in folds] == [
        (set(), ("early",)),
        ({"early"}, ("middle",)),
        ({"early", "middle"}, ("late",)),
    ]


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (("spring", "autumn"), "evaluation.incomparable_values"),
        (("Jan", "Feb"), "evaluation.incomparable_values"),
        (("Sep 26", "Oct 01"), "evaluation.incomparable_values"),
        (("30/09/2026 9:15", "01/10/2026 8:00"), "evaluation.ambiguous_time_format"),
        (("30.09.26 9:15", "01.10.26 8:00"), "evaluation.ambiguous_time_format"),
        (("Q4 2026", "Q1 2027"), "evaluation.ambiguous_time_format"),
        (("2026-09-30 12:30 PM", "2026-09-30 1:00 PM"), "evaluation.ambiguous_time_format"),
        (("2026-09-30", "unknown"), "evaluation.incomparable_values"),
    ],
)
def test_forward_rejects_ambiguous_order(values, code):
    with expect_error(code):
        Forward().folds(dict(enumerate(values)))


def test_holdout_selects_named_group_and_suggests_similar_name():
    groups = {"1": "trim", "2": "panel"}
    (fold,) = Holdout(test=("panel",)).folds(groups)
    assert (fold.train, fold.test) == (("1",), ("2",))
    with expect_error(
        "evaluation.unknown_group", value="pannel", suggestion=Message("text.suggestion", name="panel")
    ):
        Holdout(test=("pannel",)).folds(groups)
