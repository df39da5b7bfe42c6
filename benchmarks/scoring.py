"""Score 1,000 simulated cases of 12,000 nodes with formrisk and with scikit-learn, on one core.

formrisk's time includes all of a run's result tables, such as intervals and reliability bins.
scikit-learn only computes the scores. Run it with `python benchmarks/scoring.py [CASES]`.
"""

import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn import config_context
from sklearn import metrics as sklearn

from formrisk.core import registry
from formrisk.core.arrays import Bools, Floats
from formrisk.core.examples import Fold
from formrisk.core.labels import Label, Output
from formrisk.evaluation.score_accumulator import ScoreAccumulator
from formrisk.evaluation.scoring_metadata import (
    CaseMetadata,
    ExperimentMetadata,
    FitMetadata,
    GroundTruth,
    RunMetadata,
    SplitMetadata,
    StoredGrid,
)

ROW_COUNT, COLUMN_COUNT = 100, 120
NODE_COUNT = ROW_COUNT * COLUMN_COUNT

SimulatedCase = tuple[Label, Floats]  # the label and the predicted risk


def compute_recall_at_fpr(truth: Bools, risk: Floats) -> float:
    false_positive_rate, true_positive_rate, _ = sklearn.roc_curve(truth, risk, drop_intermediate=False)
    return true_positive_rate[false_positive_rate <= 0.05].max()


SKLEARN_METRICS = {
    "bce": sklearn.log_loss,
    "ap": sklearn.average_precision_score,
    "iou": lambda truth, risk: sklearn.jaccard_score(truth, risk >= 0.5),
    "dice": lambda truth, risk: sklearn.f1_score(truth, risk >= 0.5),
    "brier": sklearn.brier_score_loss,
    "recall_at_fpr": compute_recall_at_fpr,
}


def build_lattice_grid() -> StoredGrid:
    node_indices = np.arange(NODE_COUNT).reshape(ROW_COUNT, COLUMN_COUNT)
    pairs = [
        (node_indices[:, :-1], node_indices[:, 1:]),
        (node_indices[:-1], node_indices[1:]),
        (node_indices[:-1, :-1], node_indices[1:, 1:]),
    ]
    edges = np.concatenate([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])
    xyz = 5.0 * np.column_stack([*np.divmod(node_indices.ravel(), COLUMN_COUNT), np.zeros(NODE_COUNT)])
    length = np.linalg.norm(xyz[edges[:, 0]] - xyz[edges[:, 1]], axis=1)
    return StoredGrid(xyz, np.full(NODE_COUNT, 25.0), np.zeros(NODE_COUNT, int), edges, length)


def simulate_cases(grid: StoredGrid, case_count: int) -> Iterator[SimulatedCase]:
    rng = np.random.default_rng(0)
    for _ in range(case_count):
        centre = grid.xyz[rng.integers(NODE_COUNT)]
        true_distance, predicted_distance = (
            np.linalg.norm(grid.xyz - centre - offset, axis=1) for offset in (0, rng.normal(0, 15, 3))
        )
        risk = expit(np.maximum(3 - predicted_distance / 12, -6) + rng.normal(0, 0.3, NODE_COUNT)).astype(
            np.float32
        )
        yield (
            Label(Output("binary"), (true_distance < 40).astype(np.float32), rng.random(NODE_COUNT) < 0.95),
            risk,
        )


def score_with_formrisk(metric_names: list[str], grid: StoredGrid, cases: list[SimulatedCase]) -> list[float]:
    case_metadata = {
        f"{index:05}": CaseMetadata("plant", f"design {index % 20}", "NG") for index in range(len(cases))
    }
    splits = {"all": SplitMetadata("design", [Fold("one", (), tuple(case_metadata))])}
    metrics = {name: registry.load_plugin("metrics", name)() for name in metric_names}
    accumulator = ScoreAccumulator(
        RunMetadata(
            "prediction", case_metadata, {"model": ExperimentMetadata("model", "mlp")}, splits, metrics, {}
        )
    )
    for case, (label, risk) in zip(case_metadata, cases, strict=True):
        truth = GroundTruth(case, grid, {"defect": label}, {"defect": "synthetic"})
        accumulator.add_case(FitMetadata("all", "one", "model", 0), truth, {"defect": risk})
    return [row["value"] for row in accumulator.build_tables()["scores.csv"].rows]


def score_with_sklearn(metric_names: list[str], cases: list[SimulatedCase]) -> list[float]:
    with config_context(assume_finite=True, skip_parameter_validation=True):
        pairs = ((label.values[label.mask] > 0, risk[label.mask]) for label, risk in cases)
        return [SKLEARN_METRICS[name](*pair) for pair in pairs for name in metric_names]


def time_call(function: Callable[..., Any], *arguments: object) -> tuple[Any, float]:
    """Return the result of `function(*arguments)` and its CPU time in seconds."""
    start_time = time.process_time()
    return function(*arguments), time.process_time() - start_time


def compare_with_sklearn(
    grid: StoredGrid, cases: list[SimulatedCase]
) -> Iterator[tuple[list[str], float, float]]:
    """Yield metric names with formrisk's and scikit-learn's seconds, after checking that scores match."""
    score_with_formrisk(["localisation_mm"], grid, cases[:1])  # warm-up, to exclude import time
    for metric_names in (["bce", "ap", "iou"], list(SKLEARN_METRICS)):
        formrisk_scores, formrisk_seconds = time_call(score_with_formrisk, metric_names, grid, cases)
        sklearn_scores, sklearn_seconds = time_call(score_with_sklearn, metric_names, cases)
        np.testing.assert_allclose(formrisk_scores, sklearn_scores, rtol=1e-4)
        yield metric_names, formrisk_seconds, sklearn_seconds


def main(case_count: int = 1000) -> None:
    grid = build_lattice_grid()
    cases = list(simulate_cases(grid, case_count))
    for metric_names, formrisk_seconds, sklearn_seconds in compare_with_sklearn(grid, cases):
        print(
            *metric_names,
            f": formrisk {formrisk_seconds:.2f} s, scikit-learn {sklearn_seconds:.2f} s, "
            f"{sklearn_seconds / formrisk_seconds:.1f}x",
        )
    binary_metrics = [
        name
        for name in registry.get_plugin_names("metrics")
        if "binary" in registry.load_plugin("metrics", name).kinds
    ]
    _, seconds = time_call(score_with_formrisk, binary_metrics, grid, cases)
    print(f"all {len(binary_metrics)} defect metrics: formrisk {seconds:.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
