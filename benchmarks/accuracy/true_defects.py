"""Scores the calibrated default model against the `truth` directory of each external plant."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from sklearn.metrics import average_precision_score

import formrisk
from benchmarks.accuracy.context import AccuracyContext, add_forming_block, read_minimal_manifest
from benchmarks.accuracy.tables import format_markdown_table, read_scores

_PLANTS = ("plant", "plant-noisy")
_MODELS = {
    "default": {"type": "default"},
    "learned": {"type": "default", "masks": "no_simulation"},
    "simulation": {"type": "simulation"},
    "constant": {"type": "constant"},
}
_TRAINING_SIZES = ((1, 1), (1, 2), (2, 1), (3, 1), (2, 3))  # designs, and runs of each


def evaluate_true_defects(context: AccuracyContext) -> str:
    """Score against the true defects, with training on one design and with one design held out."""
    rows = []
    for plant in _PLANTS:
        directory = context.data_directory / plant
        designs = sorted(set(pd.read_csv(directory / "cases.csv").design))
        splits = {
            f"only_{design}": {"type": "holdout", "by": "design", "test": sorted(set(designs) - {design})}
            for design in designs
            if design.endswith("r01")
        }
        splits["held_out"] = {"type": "leave_one_out", "by": "design"}
        bundle = context.run_manifest(f"truth-{plant}", _build_manifest(directory, splits, _MODELS))
        scores = pd.DataFrame(
            _iter_true_scores(bundle, directory), columns=["model", "split", "ap", "label_ap"]
        )
        for model in _MODELS:
            means = scores[scores.model == model].groupby("split")[["ap", "label_ap"]].mean()
            one_design, held_out = means.drop("held_out"), means.loc["held_out"]
            values = [one_design.ap.mean(), one_design.ap.min(), held_out.ap, held_out.label_ap]
            rows.append([plant, f"`{model}`", *(f"{value:.3f}" for value in values)])
    header = [
        "Plant",
        "Model",
        "AP, one design",
        "Its minimum",
        "AP, one held out",
        "The same, on the labels",
    ]
    return format_markdown_table(header, rows)


def evaluate_training_sizes(context: AccuracyContext) -> str:
    """Compare the BCE with the constant's, on the designs that small random training sets do not contain."""
    models = {key: _MODELS[key] for key in ("default", "learned", "constant")}
    rows = []
    for plant in _PLANTS:
        directory = context.data_directory / plant
        cases = pd.read_csv(directory / "cases.csv")
        training_sets = {
            f"{design_count}x{run_count}_{seed}": _sample_training_set(cases, design_count, run_count, seed)
            for design_count, run_count in _TRAINING_SIZES
            for seed in range(context.seed_count)
        }
        splits = {
            name: {"type": "holdout", "by": "case", "test": sorted(set(cases.case) - set(runs.case))}
            for name, runs in training_sets.items()
        }
        scores = read_scores(
            context.run_manifest(f"sizes-{plant}", _build_manifest(directory, splits, models))
        )
        pairs = zip(scores.split, scores.design, strict=True)
        is_new = np.array([design not in set(training_sets[split].design) for split, design in pairs])
        losses = scores[is_new & (scores.metric == "bce")].pivot_table("value", "split", "model")
        for size, group in losses.groupby(lambda split: split.partition("_")[0]):
            ratios = group[["default", "learned"]].div(group.constant, axis=0)
            cells = [f"{ratios[model].mean():.2f}, at most {ratios[model].max():.2f}" for model in ratios]
            rows.append([plant, size, *cells])
    return format_markdown_table(
        ["Plant", "Designs x runs", "`default` / `constant`", "`learned` / `constant`"], rows
    )


def _build_manifest(directory: Path, splits: dict[str, Any], models: dict[str, Any]) -> dict[str, Any]:
    return add_forming_block(read_minimal_manifest(directory / "manifest.yaml")) | {
        "grid": {"nodes": 6000},
        "channel_masks": {"no_simulation": {"drop": ["simulation"]}},
        "models": models,
        "splits": splits,
        "metrics": ["ap", "bce"],
        "training": {"final_fit": False},
    }


def _sample_training_set(cases: pd.DataFrame, design_count: int, run_count: int, seed: int) -> pd.DataFrame:
    """Return random runs, of which at least one is NG."""
    rng = np.random.default_rng([design_count, run_count, seed])
    while True:
        designs = rng.choice(cases.design.unique(), design_count, replace=False)
        runs = cases[cases.design.isin(designs)].groupby("design").sample(run_count, random_state=rng)
        if (runs.status == "NG").any():
            return runs


def _iter_true_scores(bundle: formrisk.Bundle, directory: Path) -> Iterator[tuple[str, str, float, float]]:
    """Yield the model, the split, and the AP on the truth and on the labels, of each defective test run."""
    scores = read_scores(bundle)
    for row in scores[scores.metric == "ap"].itertuples():
        with np.load(directory / "truth" / f"{row.case}.npz") as truth:
            nodes = KDTree(bundle.grid(row.design)["xyz"]).query(truth["xyz"])[1]
            risk = bundle.prediction(row.split, row.experiment, row.case, row.seed)["defect"]
            yield row.model, row.split, average_precision_score(truth["defect"] > 0, risk[nodes]), row.value
