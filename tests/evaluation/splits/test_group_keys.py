from pathlib import Path

import numpy as np
import pytest

from formrisk.bundle import format_1
from formrisk.core.case import Case
from formrisk.evaluation.scoring_metadata import SplitMetadata
from formrisk.evaluation.splits.grouped_splits import LeaveOneOut
from formrisk.evaluation.splits.scope import compute_split_scope
from formrisk.intake.dataset.group_normalization import normalize_group_names
from formrisk.pipeline.leakage import find_family_conflicts
from formrisk.pipeline.stages.case_entries import CaseEntry
from formrisk.pipeline.stages.fold_building import build_split_folds, collect_case_metadata


def build_entries(families, designs):
    return [
        CaseEntry(Case(f"case{index}", Path(), groups={"family": family}), "line", False, np.zeros(3), design)
        for index, (family, design) in enumerate(zip(families, designs, strict=True))
    ]


@pytest.mark.parametrize(
    ("first", "second", "group_count"),
    [
        ("Tray A", "traya", 1),
        ("Tray r01", "tray_R1", 1),
        ("2024-01-11", "2024-11-01", 2),
        ("2024-1-11", "2024-11-1", 2),
        ("1.5", "15", 2),
        ("1.5", "1.05", 2),
        ("-5", "5", 2),
        ("bank 1 11", "bank 11 1", 2),
    ],
)
def test_intake_folds_scope_and_family_check_agree_on_group_identity(first, second, group_count):
    entries = build_entries([first, second, "other"], "abc")
    cases = normalize_group_names([entry.case for entry in entries[:2]])
    folds = build_split_folds(LeaveOneOut(by="family"), entries)
    scope = compute_split_scope(SplitMetadata("family", folds), collect_case_metadata(entries))
    conflicts = list(find_family_conflicts(build_entries([first, second], "aa")))

    assert len({case.groups["family"] for case in cases}) == group_count
    assert len(folds) == len(set(scope.unit_by_design.values())) == group_count + 1
    assert len(conflicts) == group_count - 1


def test_format_1_merges_values_that_differ_only_in_whitespace():
    groups = {"b": {"family": "11 1", "lot": "11 1"}, "a": {"family": "1 11", "lot": "1 11"}}
    assert format_1.merge_group_values(groups, {"family"})["b"] == {"family": "1 11", "lot": "11 1"}
