"""Paired differences between two bundles' scores, with the design as the unit."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping

import numpy as np

from formrisk.audit.bundle_metadata import BundleMetadata
from formrisk.audit.diff.comparability import Comparability
from formrisk.core.records import record
from formrisk.evaluation.grouping import group_rows
from formrisk.evaluation.scoring_metadata import ExperimentMetadata, Row
from formrisk.evaluation.splits.scope import compute_split_scope
from formrisk.evaluation.statistics.comparisons import ALPHA
from formrisk.evaluation.statistics.ranking import INSUFFICIENT_EVIDENCE, Ranking
from formrisk.evaluation.statistics.score_matrix import ScoreMatrix, compute_nan_mean

_COMPARISON_COLUMNS = ("split", "target", "region", "metric")


@record
class PairedDifference:
    """The difference in one score between two experiments.

    Means are taken over units, on the cases that both experiments scored. None means undefined.
    """

    split: str
    target: str
    region: str
    metric: str
    experiment_a: str
    experiment_b: str
    unit: str  # "design", or a group column such as "family" if whole groups of designs are held out
    units: int
    a: float | None
    b: float | None
    difference: float | None  # b minus a
    low: float | None  # bounds of the 95% confidence interval of `difference`
    high: float | None
    p_adjusted: float | None  # Bonferroni-corrected for the experiment pairs compared on this score
    finding: str  # b relative to a: better, worse, same, insufficient evidence or fits missing


def match_experiments(a: BundleMetadata, b: BundleMetadata) -> dict[str, str]:
    """Map the experiments of `a` to those of `b`, by name first.

    The remaining ones are matched if the match is unambiguous, for example if only the size has changed.
    """
    matched = {name: name for name in a.experiments if name in b.experiments}
    key_functions: list[Callable[[ExperimentMetadata], Hashable]] = [
        lambda experiment: (experiment.model, experiment.mask, experiment.variant),
        lambda experiment: experiment.variant,
    ]
    for get_match_key in key_functions:
        names_by_key: dict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, (metadata, matched_names) in enumerate([(a, set(matched)), (b, set(matched.values()))]):
            for name in metadata.experiments.keys() - matched_names:
                names_by_key[get_match_key(metadata.experiments[name])][side].append(name)
        matched |= {
            names_a[0]: names_b[0]
            for names_a, names_b in names_by_key.values()
            if len(names_a) == len(names_b) == 1
        }
    return {name: matched[name] for name in a.experiments if name in matched}


def compute_paired_differences(
    a: BundleMetadata, b: BundleMetadata, matched: Mapping[str, str], comparability: Comparability
) -> Iterator[PairedDifference]:
    scores_a, scores_b = _read_grouped_scores(a), _read_grouped_scores(b)
    scopes = {name: compute_split_scope(split, a.case_metadata) for name, split in a.splits.items()}
    higher_is_better = {
        row["metric"]: row["higher_is_better"] == "true" for row in a.bundle.table("summary.csv")
    }
    for key in scores_a:
        comparison: Row = dict(zip(_COMPARISON_COLUMNS, key, strict=True))
        if key not in scores_b or not comparability.is_comparable(**comparison):
            continue
        pairs = [
            (experiment_a, experiment_b)
            for experiment_a, experiment_b in matched.items()
            if experiment_a in scores_a[key] and experiment_b in scores_b[key]
        ]
        scope = scopes[comparison["split"]]
        for experiment_a, experiment_b in pairs:
            matrix = ScoreMatrix.from_rows(
                {"b": scores_b[key][experiment_b], "a": scores_a[key][experiment_a]}, scope.unit_by_design
            )
            statistics = _compute_paired_statistics(
                matrix, scope.shared_fits, len(pairs), higher_is_better[comparison["metric"]]
            )
            yield PairedDifference(
                **comparison,
                experiment_a=experiment_a,
                experiment_b=experiment_b,
                unit=scope.unit,
                **statistics,
            )


def _read_grouped_scores(metadata: BundleMetadata) -> dict[tuple[str, ...], dict[str, list[Row]]]:
    rows: list[Row] = [
        {**row, "value": float(row["value"]) if row["value"] else None}
        for row in metadata.bundle.read_rows("scores.csv")
    ]
    grouped_rows: dict[tuple[str, ...], dict[str, list[Row]]] = defaultdict(dict)
    for (*key, experiment), experiment_rows in group_rows(rows, *_COMPARISON_COLUMNS, "experiment").items():
        grouped_rows[tuple(key)][experiment] = experiment_rows
    return grouped_rows


def _compute_paired_statistics(
    matrix: ScoreMatrix, shared_fits: bool, comparison_count: int, higher_is_better: bool
) -> Row:
    test_result = Ranking(matrix, higher_is_better, {}, shared_fits).compare_pair(0, 1)
    p_adjusted = None if test_result["p"] is None else min(test_result["p"] * comparison_count, 1)
    if not matrix.is_complete.all():
        finding = "fits missing"  # omitting the folds on which a model failed would bias its mean
    elif np.array_equal(matrix.scores[0], matrix.scores[1], equal_nan=True):
        finding = "same"
    else:
        finding = (
            test_result["finding"]
            if p_adjusted is not None and p_adjusted <= ALPHA
            else INSUFFICIENT_EVIDENCE
        )
    paired_scores = np.where(np.isnan(matrix.scores).any(axis=0), np.nan, matrix.scores)
    means = compute_nan_mean(matrix.compute_unit_means(paired_scores))
    return (
        {
            side: None if np.isnan(mean) else float(mean)
            for side, mean in zip(matrix.experiments, means, strict=True)
        }
        | {name: test_result[name] for name in ("units", "difference", "low", "high")}
        | {"p_adjusted": p_adjusted, "finding": finding}
    )
