"""Measures how predictions and scores change when the inputs of a held-out case are perturbed."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from formrisk.core.arrays import Array, Arrays
from formrisk.core.messages import Message
from formrisk.core.output_names import is_main_output
from formrisk.core.perturbations import Perturbation
from formrisk.evaluation.grouping import group_rows
from formrisk.evaluation.score_accumulator import score_case
from formrisk.evaluation.scoring_metadata import (
    FitMetadata,
    GroundTruth,
    ResultTable,
    Row,
    RunMetadata,
    SplitScope,
)
from formrisk.evaluation.splits.scope import compute_split_scope
from formrisk.evaluation.statistics.ranking import Ranking
from formrisk.evaluation.statistics.score_matrix import ScoreMatrix, compute_nan_mean

# Relative to the largest prediction of a case. It exceeds the error of reordered float32 sums.
UNCHANGED_TOLERANCE = 1e-3

_KEY_COLUMNS = ("split", "target", "metric", "experiment", "change", "amount")
COLUMNS = (
    *(*_KEY_COLUMNS, "fold", "seed", "case", "design"),
    *("before", "after", "mean_shift", "max_shift", "unchanged", "note"),
)
SUMMARY_COLUMNS = (
    *(*_KEY_COLUMNS, "unit", "units", "before", "after", "difference", "low", "high"),
    *("mean_shift", "max_shift", "unpredicted", "finding"),
)


class RobustnessAccumulator:
    """Accumulates scores before and after each perturbation, for the main outputs on the whole part."""

    def __init__(self, run: RunMetadata, perturbations: Sequence[Perturbation]) -> None:
        self._run, self._perturbations = run, list(perturbations)
        self._rows: dict[tuple[int, ...], dict[str, list[Row]]] = {}

    def add_case(
        self, perturbation: Perturbation, fit: FitMetadata, truth: GroundTruth, before: Arrays, after: Arrays
    ) -> None:
        """Add one case. `before` is the unperturbed prediction. If `after` is empty, `fit.reason` is set."""
        labels = {
            name: label for name, label in truth.labels.items() if is_main_output(name) and name in before
        }
        truth = replace(truth, labels=labels, regions={})
        common_cells: Row = {
            "split": fit.split,
            "fold": fit.fold,
            "experiment": fit.experiment,
            "seed": fit.seed,
        }
        common_cells |= {"case": truth.case, "design": self._run.cases[truth.case].design}
        common_cells |= {
            "change": perturbation.kind,
            "amount": perturbation.amount,
            "note": "" if after else Message("evaluation.fit_failed", reason=fit.reason),
        }
        shifts = {name: _compute_shift(before[name], after.get(name)) for name in labels}
        score_rows = (score_case(truth, prediction, self._run.metrics) for prediction in (before, after))
        sort_key = (*self._run.get_sort_key(fit), self._perturbations.index(perturbation))
        self._rows.setdefault(sort_key, {})[truth.case] = [
            common_cells
            | shifts[before_row["target"]]
            | {
                "target": before_row["target"],
                "metric": before_row["metric"],
                "before": before_row["value"],
                "after": after_row["value"],
            }
            for before_row, after_row in zip(*score_rows, strict=True)
        ]

    def build_tables(self) -> dict[str, ResultTable]:
        rows = [
            row for _, cases in sorted(self._rows.items()) for case in sorted(cases) for row in cases[case]
        ]
        scopes = {
            name: compute_split_scope(split, self._run.cases) for name, split in self._run.splits.items()
        }
        summary = [
            dict(zip(_KEY_COLUMNS, key, strict=True)) | self._summarize_rows(group, scopes[group[0]["split"]])
            for key, group in group_rows(rows, *_KEY_COLUMNS).items()
        ]
        return {
            "robustness.csv": ResultTable(COLUMNS, rows),
            "robustness_summary.csv": ResultTable(SUMMARY_COLUMNS, summary),
        }

    def _summarize_rows(self, rows: Sequence[Row], scope: SplitScope) -> Row:
        rows_by_stage = {"after": [row | {"value": row["after"]} for row in rows]}
        rows_by_stage["before"] = [row | {"value": row["before"], "note": ""} for row in rows]
        matrix = ScoreMatrix.from_rows(rows_by_stage, scope.unit_by_design)
        comparison = Ranking(matrix, self._run.metrics[rows[0]["metric"]].higher_is_better, {}).compare_pair(
            0, 1
        )
        means = compute_nan_mean(
            matrix.compute_unit_means(np.where(np.isnan(matrix.scores).any(axis=0), np.nan, matrix.scores))
        )
        predicted_rows = [row for row in rows if not row["note"]]
        summary = {key: comparison[key] for key in ("units", "difference", "low", "high", "finding")}
        summary |= {
            stage: None if np.isnan(mean) else float(mean)
            for stage, mean in zip(rows_by_stage, means, strict=True)
        }
        if len(predicted_rows) < len(rows):
            summary["finding"] = "failed"
        elif all(row["unchanged"] for row in rows):
            summary["finding"] = "unchanged"
        return summary | {
            "unit": scope.unit,
            "mean_shift": fmean(row["mean_shift"] for row in predicted_rows) if predicted_rows else None,
            "max_shift": max((row["max_shift"] for row in predicted_rows), default=None),
            "unpredicted": len({row["case"] for row in rows if row["note"]}),
        }


def _compute_shift(before: Array, after: Array | None) -> Row:
    """Return the absolute change in the prediction over all grid nodes, including unlabelled ones."""
    if after is None:
        return dict.fromkeys(("mean_shift", "max_shift", "unchanged"))
    shift = np.abs(np.subtract(after, before, dtype=float))
    is_unchanged = bool(shift.max() <= UNCHANGED_TOLERANCE * np.abs(before).max())
    return {"mean_shift": float(shift.mean()), "max_shift": float(shift.max()), "unchanged": is_unchanged}
