"""Measures how well the maximum risk of a part separates NG parts from OK parts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from formrisk.evaluation.grouping import group_rows
from formrisk.evaluation.scoring_metadata import Row
from formrisk.evaluation.statistics.intervals import compute_confidence_interval
from formrisk.evaluation.statistics.separation import compute_roc_auc

COLUMNS = ("ng", "ok", "unpredicted", "pairs", "units", "auc", "low", "high", "pooled_auc")


def compute_discrimination(parts: Sequence[Row], unit_by_design: Mapping[str, str]) -> Row:
    """Return the discrimination.csv cells for one experiment's rows of parts.csv.

    `auc` compares only parts of the same design and fit. `pooled_auc` compares all parts, so it also rewards
    separating designs, and it depends on the differences between the fits of the folds.
    """
    unpredicted_cases = {part["case"] for part in parts if part["risk"] is None}
    predicted_parts = [part for part in parts if part["case"] not in unpredicted_cases]
    aucs_by_design = defaultdict(list)
    pair_count = 0
    parts_by_seed = group_rows(predicted_parts, "seed")
    for (design, _, _), group in group_rows(predicted_parts, "design", "fold", "seed").items():
        if (auc := _compute_part_auc(group)) is not None:
            aucs_by_design[design].append(auc)
            ng_count = sum(part["defective"] for part in group)
            pair_count += ng_count * (len(group) - ng_count)
    aucs_by_unit = defaultdict(list)
    for design, values in aucs_by_design.items():
        aucs_by_unit[unit_by_design[design]].append(fmean(values))
    unit_aucs = np.array([fmean(values) for values in aucs_by_unit.values()])
    pooled_aucs = [auc for group in parts_by_seed.values() if (auc := _compute_part_auc(group)) is not None]
    defective_by_case = {part["case"]: part["defective"] for part in predicted_parts}
    cells = (
        *(
            sum(defective_by_case.values()),
            len(defective_by_case) - sum(defective_by_case.values()),
            len(unpredicted_cases),
        ),
        *(
            pair_count // max(len(parts_by_seed), 1),
            len(unit_aucs),
            fmean(unit_aucs) if len(unit_aucs) else None,
        ),
        *compute_confidence_interval(unit_aucs, (0, 1)),
        fmean(pooled_aucs) if pooled_aucs else None,
    )
    return dict(zip(COLUMNS, cells, strict=True))


def _compute_part_auc(parts: Sequence[Row]) -> float | None:
    ok_risks, ng_risks = (
        [part["risk"] for part in parts if part["defective"] == is_defective]
        for is_defective in (False, True)
    )
    return compute_roc_auc(ok_risks, ng_risks) if ok_risks and ng_risks else None
