"""Builds the tables of means, intervals, comparisons and verdicts from per-case scores."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import numpy as np

from formrisk.core.output_names import get_target_name, is_main_output
from formrisk.core.plugin_contracts import Metric
from formrisk.evaluation.grouping import group_rows
from formrisk.evaluation.scoring_metadata import FitMetadata, ResultTable, Row, RunMetadata, SplitScope
from formrisk.evaluation.statistics.intervals import compute_confidence_interval
from formrisk.evaluation.statistics.ranking import COMPARISON_COLUMNS, VERDICT_COLUMNS, Ranking
from formrisk.evaluation.statistics.score_matrix import ScoreMatrix, compute_nan_mean
from formrisk.evaluation.statistics.score_summary import CaseScore, summarize_scores

SUMMARY_COLUMNS = (
    *("split", "target", "variant", "region", "experiment", "model", "input", "size", "mask", "parameters"),
    *("metric", "higher_is_better", "mean", "min", "max", "valid", "undefined", "unpredicted", "prevalence"),
    *("excluded_ng", "excluded_ok", "excluded_other", "evidence", "task", "scope"),
    *("unit", "units", "unit_mean", "low", "high", "seeds", "seed_sd"),
)
# Experiments are compared only where all of these columns are equal.
COMPARISON_KEY_COLUMNS = ("split", "target", "variant", "region", "metric")


def build_statistics_tables(
    run: RunMetadata, scopes: Mapping[str, SplitScope], scores: Sequence[Row], fits: Sequence[FitMetadata]
) -> dict[str, ResultTable]:
    comparison_groups: dict[tuple[str, ...], dict[str, list[Row]]] = defaultdict(dict)
    for key, rows in group_rows(scores, "split", "target", "region", "metric", "experiment").items():
        split, target, region, metric, experiment = key
        comparison_groups[split, target, run.experiments[experiment].variant, region, metric][experiment] = (
            rows
        )
    baselines = {name: experiment.baseline for name, experiment in run.experiments.items()}
    unfinished_splits = {fit.split for fit in fits if fit.state == "pending"}
    parameter_counts: dict[str, int] = {}
    for fit in fits:
        if fit.parameters is not None:
            parameter_counts[fit.experiment] = max(parameter_counts.get(fit.experiment, 0), fit.parameters)

    summary, comparisons = [], []
    verdicts: dict[tuple[str, ...], Row] = {}
    for key, rows_by_experiment in comparison_groups.items():
        key_cells = dict(zip(COMPARISON_KEY_COLUMNS, key, strict=True))
        scope, metric = scopes[key_cells["split"]], run.metrics[key_cells["metric"]]
        matrix = ScoreMatrix.from_rows(rows_by_experiment, scope.unit_by_design)
        common_cells = key_cells | _count_exclusions(run, key_cells["split"], key_cells["target"])
        common_cells |= {"higher_is_better": metric.higher_is_better, "task": run.task}
        common_cells |= {"scope": scope.scope, "unit": scope.unit}
        for index, (name, rows) in enumerate(rows_by_experiment.items()):
            experiment_cells = {
                column: getattr(run.experiments[name], column)
                for column in ("model", "input", "size", "mask")
            }
            experiment_cells |= {"experiment": name, "parameters": parameter_counts.get(name)}
            summary.append(
                common_cells
                | experiment_cells
                | _summarize_cases(rows)
                | _summarize_units(matrix, index, metric)
            )
        ranking = Ranking(
            matrix,
            metric.higher_is_better,
            baselines,
            scope.shared_fits,
            key_cells["split"] in unfinished_splits,
        )
        comparisons += [key_cells | row for row in ranking.iter_comparisons()]
        # Only the first metric decides. Testing every metric would inflate the false positive rate.
        if not key_cells["region"] and is_main_output(key_cells["target"]) and key[:3] not in verdicts:
            verdicts[key[:3]] = (
                key_cells | ranking.compute_verdict() | {"unit": scope.unit, "scope": scope.scope}
            )
    return {
        "summary.csv": ResultTable(SUMMARY_COLUMNS, summary),
        "comparisons.csv": ResultTable((*COMPARISON_KEY_COLUMNS, *COMPARISON_COLUMNS), comparisons),
        "verdicts.csv": ResultTable(
            (*COMPARISON_KEY_COLUMNS, *VERDICT_COLUMNS, "unit", "scope"), list(verdicts.values())
        ),
    }


def _summarize_cases(rows: Sequence[Row]) -> Row:
    scores = [CaseScore(row["case"], row["value"], row["prevalence"], not row["note"]) for row in rows]
    return asdict(summarize_scores(scores)) | {
        "evidence": "+".join(sorted({row["evidence"] for row in rows}))
    }


def _summarize_units(matrix: ScoreMatrix, index: int, metric: Metric) -> Row:
    unit_means = matrix.compute_unit_means(matrix.scores[index])
    seed_means = compute_nan_mean(matrix.compute_unit_means(matrix.by_seed[index]))
    unit_means, seed_means = unit_means[~np.isnan(unit_means)], seed_means[~np.isnan(seed_means)]
    low, high = compute_confidence_interval(unit_means, metric.bounds)
    return {
        "units": len(unit_means),
        "unit_mean": float(unit_means.mean()) if len(unit_means) else None,
        "low": low,
        "high": high,
        "seeds": len(matrix.by_seed[index]),
        "seed_sd": float(np.std(seed_means, ddof=1)) if len(seed_means) > 1 else None,
    }


def _count_exclusions(run: RunMetadata, split: str, target: str) -> Row:
    test_cases = {case for fold in run.splits[split].folds for case in fold.test}
    excluded_cases = test_cases.intersection(run.excluded.get(get_target_name(target), ()))
    status_counts = Counter(run.cases[case].status for case in excluded_cases)
    return {
        "excluded_ng": status_counts["NG"],
        "excluded_ok": status_counts["OK"],
        "excluded_other": status_counts[""],
    }
