"""Measures how accurately each representation preserves each design's geometry and labels."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

import numpy as np

from formrisk.core.labels import Label
from formrisk.core.plugin_contracts import Metric, Representation
from formrisk.core.records import record
from formrisk.core.samples import Samples
from formrisk.core.surface import Design
from formrisk.evaluation.metrics.node_metrics import (
    AveragePrecision,
    FaceAccuracy,
    IntersectionOverUnion,
    MeanAbsoluteError,
)
from formrisk.evaluation.metrics.node_scoring import score_nodes
from formrisk.execution.cache.store import Cache, CacheKey
from formrisk.execution.runner import JobRunner
from formrisk.execution.workers.worker_process import JobOutcome
from formrisk.pipeline.stages.design_loading import DesignPlacement
from formrisk.pipeline.stages.study import Study
from formrisk.representations.quality_metrics import (
    compute_quality_metrics,
    compute_round_trip,
    meets_quality_limits,
)

_ROUND_TRIP_METRICS: dict[str, Metric] = {
    "ap": AveragePrecision(),
    "iou": IntersectionOverUnion(),
    "mae": MeanAbsoluteError(),
    "face_accuracy": FaceAccuracy(),
}


@record
class QualityJob:
    """Computes the geometry metrics and round-trip scores of one representation of one design."""

    placement: DesignPlacement
    representation: Representation
    samples: CacheKey
    labels: Mapping[str, tuple[CacheKey, ...]]  # by target variant, for each labelled case of the design

    @property
    def affinity(self) -> str:
        return self.placement.design

    def run(self, cache: Cache) -> dict[str, float | None]:
        design = self.placement.load_design(cache)
        result = cache[self.samples]
        row = dict(compute_quality_metrics(design, self.representation, result.samples))
        row["build_s"] = result.seconds
        for target, keys in self.labels.items():
            case_scores = [
                _compute_round_trip_scores(design, result.samples, cache[key].by_suffix[""]) for key in keys
            ]
            for metric in case_scores[0] if case_scores else ():
                defined_values = [value for scores in case_scores if (value := scores[metric]) is not None]
                row[f"round_trip_{metric}:{target}"] = fmean(defined_values) if defined_values else None
        return row


def _compute_round_trip_scores(design: Design, samples: Samples, label: Label) -> dict[str, float | None]:
    """Score `label` after it is transferred from the grid to `samples` and back.

    Unlabelled nodes have zero weight, because their zeros are placeholders.
    """
    is_categorical = label.output.kind == "categorical"
    columns = np.eye(len(label.output.classes))[label.values] if is_categorical else label.values
    columns = columns.reshape(len(columns), -1)
    weight = label.mask[:, None].astype(float)
    round_trip = compute_round_trip(design, samples, np.hstack([columns * weight, weight]))
    has_weight = round_trip[:, -1:] > 1e-9
    values = np.where(
        has_weight,
        round_trip[:, :-1] / np.where(has_weight, round_trip[:, -1:], 1),
        columns[label.mask].mean(axis=0),
    )
    values = values.reshape(-1, *label.output.predicted_axes)
    return {
        name: score_nodes(metric, label, values, design.grid, label.mask)
        for name, metric in _ROUND_TRIP_METRICS.items()
        if label.output.kind in metric.kinds
    }


def measure_representation_quality(
    study: Study, sample_outcomes: Mapping[tuple[str, str], JobOutcome], runner: JobRunner
) -> dict[tuple[str, str], dict[str, Any]]:
    """Return a row of quality.csv for each pair of sampling name and design name."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    jobs = {}
    for sampling in study.plan.samplings:
        for design, cases in study.cases_by_design.items():
            sample_outcome = sample_outcomes[sampling.name, cases[0]]
            rows[sampling.name, design] = {
                "design": design,
                "input": sampling.key,
                "size": sampling.representation.size,
                "error": sample_outcome.error,
            }
            if not sample_outcome.error:
                labels = {
                    target_name: tuple(target.label_keys[case] for case in cases if case in target.label_keys)
                    for target_name, target in study.targets.items()
                }
                jobs[sampling.name, design] = QualityJob(
                    study.get_placement(cases[0]), sampling.representation, sample_outcome.key, labels
                )
    for pair, outcome in runner.run_jobs("Measuring representations", jobs).items():
        rows[pair]["error"] = outcome.error
        if not outcome.error:
            metrics = runner.cache[outcome.key]
            rows[pair] |= metrics | {"qualifies": meets_quality_limits(metrics, study.plan.quality)}
    return rows
