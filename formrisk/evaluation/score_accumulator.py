"""Builds the score tables of a bundle from predictions, for both a run and `formrisk verify`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import field

import numpy as np

from formrisk.core.arrays import Arrays, Floats
from formrisk.core.labels import is_positive
from formrisk.core.messages import Message
from formrisk.core.output_names import get_target_name, is_main_output
from formrisk.core.plugin_contracts import Metric
from formrisk.core.records import record
from formrisk.evaluation.grouping import group_rows
from formrisk.evaluation.metrics.node_scoring import compute_node_scores
from formrisk.evaluation.scoring_metadata import FitMetadata, GroundTruth, ResultTable, Row, RunMetadata
from formrisk.evaluation.splits.scope import compute_split_scope
from formrisk.evaluation.statistics import discrimination, reliability
from formrisk.evaluation.statistics.statistics_tables import build_statistics_tables

SCORE_COLUMNS = (
    *("split", "fold", "experiment", "model", "size", "mask", "seed", "dataset", "case", "design", "status"),
    *("target", "region", "metric", "value", "nodes", "prevalence", "evidence", "task", "note"),
)
PART_COLUMNS = (
    *("split", "fold", "experiment", "seed", "case", "design", "status"),
    *("target", "defective", "risk"),
)
EXPERIMENT_COLUMNS = (
    *("experiment", "model", "type", "input", "size", "mask"),
    *("variant", "targets", "seeds", "baseline"),
)
SPLIT_COLUMNS = (
    "split",
    "by",
    "scope",
    "unit",
    "folds",
    "cases",
    "design_seen",
    "family_seen",
    "shared_fits",
)
_GROUP_COLUMNS = ("split", "target", "experiment")


@record
class _CaseRows:
    """The rows for one case under one fit."""

    fit: FitMetadata
    scores: list[Row]
    parts: list[Row] = field(default_factory=list)
    bins: list[Row] = field(default_factory=list)


class ScoreAccumulator:
    """Accumulates the scores of held-out cases in any order, without retaining their arrays."""

    def __init__(self, run: RunMetadata) -> None:
        self._run = run
        self._entries: dict[tuple[tuple[int, ...], str], _CaseRows] = {}

    def add_case(self, fit: FitMetadata, truth: GroundTruth, prediction: Arrays) -> None:
        """Add or replace the scores of one case. `prediction` is empty unless the fit is done."""
        case, experiment = self._run.cases[truth.case], self._run.experiments[fit.experiment]
        common_cells: Row = {
            "split": fit.split,
            "fold": fit.fold,
            "experiment": fit.experiment,
            "seed": fit.seed,
        }
        common_cells |= {"case": truth.case, "design": case.design, "status": case.status}
        score_cells = common_cells | {
            "model": experiment.model,
            "size": experiment.size,
            "mask": experiment.mask,
        }
        score_cells |= {"dataset": case.dataset, "task": self._run.task}
        entry = _CaseRows(fit, [])
        for row in score_case(truth, prediction, self._run.metrics):
            note = "" if row["target"] in prediction else _build_note(fit, row["target"])
            entry.scores.append(score_cells | row | {"note": note})
        for name, label in truth.labels.items():
            if label.output.kind != "binary" or not label.mask.any():
                continue
            risk: Floats | None = prediction.get(name)
            if risk is not None:
                bins = reliability.compute_case_bins(label.values[label.mask], risk[label.mask])
                entry.bins.append(common_cells | {"target": name, "bins": bins})
            if is_main_output(name):
                defective = case.status == "NG" if case.status else bool(np.any(is_positive(label.values)))
                # Ignore the mask: it comes from the scan, which is unavailable before forming.
                max_risk = None if risk is None else float(risk.max())
                entry.parts.append(common_cells | {"target": name, "defective": defective, "risk": max_risk})
        self._entries[self._run.get_sort_key(fit), truth.case] = entry

    def build_tables(self) -> dict[str, ResultTable]:
        """Return the tables by file name."""
        run, entries = self._run, [self._entries[key] for key in sorted(self._entries)]
        scopes = {name: compute_split_scope(split, run.cases) for name, split in run.splits.items()}
        scores = [row for entry in entries for row in entry.scores]
        parts = [row for entry in entries for row in entry.parts]
        bins = group_rows((row for entry in entries for row in entry.bins), *_GROUP_COLUMNS)
        reliability_rows = [
            dict(zip(_GROUP_COLUMNS, key, strict=True)) | row
            for key, group in bins.items()
            for row in reliability.build_reliability_rows([case["bins"] for case in group])
        ]
        discrimination_rows = [
            dict(zip(_GROUP_COLUMNS, key, strict=True))
            | discrimination.compute_discrimination(group, scopes[key[0]].unit_by_design)
            for key, group in group_rows(parts, *_GROUP_COLUMNS).items()
        ]
        return {
            "scores.csv": ResultTable(SCORE_COLUMNS, scores),
            **build_statistics_tables(run, scopes, scores, [entry.fit for entry in entries]),
            "parts.csv": ResultTable(PART_COLUMNS, parts),
            "discrimination.csv": ResultTable(
                (*_GROUP_COLUMNS, *discrimination.COLUMNS), discrimination_rows
            ),
            "reliability.csv": ResultTable((*_GROUP_COLUMNS, *reliability.COLUMNS), reliability_rows),
            "experiments.csv": _build_metadata_table(EXPERIMENT_COLUMNS, run.experiments),
            "splits.csv": _build_metadata_table(SPLIT_COLUMNS, scopes),
        }


def score_case(truth: GroundTruth, prediction: Arrays, metrics: Mapping[str, Metric]) -> Iterator[Row]:
    """Yield a row for each output, region and metric. `value` is None if the output has no prediction."""
    for name, label in truth.labels.items():
        applicable_metrics = {
            key: metric for key, metric in metrics.items() if label.output.kind in metric.kinds
        }
        masks = {"": label.mask} | {
            region: label.mask & region_mask for region, region_mask in truth.regions.items()
        }
        for region, node_mask in masks.items():
            row: Row = {"target": name, "region": region, "nodes": int(np.count_nonzero(node_mask))}
            row |= {"prevalence": None, "evidence": truth.evidence[get_target_name(name)]}
            if label.output.kind == "binary" and row["nodes"]:
                row["prevalence"] = (
                    int(np.count_nonzero(node_mask & is_positive(label.values))) / row["nodes"]
                )
            values = (
                compute_node_scores(applicable_metrics, label, prediction[name], truth.grid, node_mask)
                if name in prediction
                else {}
            )
            for key in applicable_metrics:
                yield row | {"metric": key, "value": values.get(key)}


def _build_note(fit: FitMetadata, output: str) -> Message:
    """Explain why `fit` has no prediction of `output`."""
    if fit.state == "pending":
        return Message("evaluation.fit_pending")
    default_reason = Message("evaluation.output_not_in_training", output=output)
    reason = fit.reason or fit.untrained.get(output, default_reason)
    if fit.state == "failed":
        return Message("evaluation.fit_failed", reason=reason)
    return Message("evaluation.fit_skipped", reason=reason)


def _build_metadata_table(columns: tuple[str, ...], metadata_by_name: Mapping[str, object]) -> ResultTable:
    def encode_cell(value: object) -> object:
        return json.dumps(value, ensure_ascii=False) if isinstance(value, tuple) else value

    rows = [
        {columns[0]: name} | {column: encode_cell(getattr(metadata, column)) for column in columns[1:]}
        for name, metadata in metadata_by_name.items()
    ]
    return ResultTable(columns, rows)
