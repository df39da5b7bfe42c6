"""Gradient-boosted trees: a strong baseline that is fast to train."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from scipy.special import expit, softmax

from formrisk.core.arrays import Array, Arrays, Floats, section
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.plugin_contracts import Estimator
from formrisk.core.samples import SAMPLE_KINDS, SampleKind
from formrisk.models.estimators.sample_table import SampleTable, clip_magnitudes, transfer_to_grid
from formrisk.models.estimators.trees import compute_forest_sums, export_forest_arrays


class BoostedTrees(Estimator):
    """scikit-learn's HistGradientBoosting on each sample's channels and its run's process values."""

    kinds: ClassVar[tuple[SampleKind, ...]] = SAMPLE_KINDS
    example: ClassVar[Mapping[str, Any]] = {"rounds": 3}

    rounds: PositiveInt = Field(100, description="Trees for each output, and for each class.")
    leaves: int = Field(31, ge=2, description="Maximum number of leaves in a tree.")
    learning_rate: PositiveFloat = Field(0.1, description="Shrinkage factor for each tree's contribution.")
    min_samples: PositiveInt = Field(20, description="Minimum number of samples in a leaf.")
    l2: NonNegativeFloat = Field(
        1.0, description="L2 penalty on leaf values. At 0, they can diverge for rare defects."
    )

    def fit(self, examples: Sequence[Example], labels: Sequence[Mapping[str, Label]], seed: int) -> Arrays:
        table = SampleTable.from_examples(examples, labels, seed)
        # Constant columns are dropped for speed. The column of zeros stays, because scikit-learn rejects a
        # table with no columns.
        is_selected = np.concatenate([np.ptp(table.features, axis=0), np.ptp(table.process, axis=0), [1]]) > 0
        feature_matrix = _build_feature_matrix(table.features, table.process[table.case_index])[
            :, is_selected
        ]
        state = {"columns": is_selected}
        for name, label in labels[0].items():
            weight = table.weight[name] / table.weight[name][table.weight[name] > 0].mean()
            forest = self._fit_forest(label.output, feature_matrix, table.targets[name], weight, seed)
            state |= {f"{name}/{key}": array for key, array in forest.items()}
        return state

    def predict(self, state: Arrays, example: Example, outputs: Mapping[str, Output]) -> Arrays:
        rows = _build_feature_matrix(example.features, example.process)[:, state["columns"]]
        values = {
            name: transfer_to_grid(
                example.samples, _predict_forest(section(state, f"{name}/"), rows, outputs[name])
            )
            for name in outputs
        }
        return clip_magnitudes(values, outputs)

    def _fit_forest(self, output: Output, rows: Floats, targets: Floats, weight: Floats, seed: int) -> Arrays:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        settings = {
            "max_iter": self.rounds,
            "max_leaf_nodes": self.leaves,
            "learning_rate": self.learning_rate,
            "min_samples_leaf": self.min_samples,
            "l2_regularization": self.l2,
            "early_stopping": False,  # its validation samples would come from the training runs
            "random_state": seed % 2**32,
        }
        if output.kind == "continuous":
            is_labelled = weight > 0
            booster = HistGradientBoostingRegressor(**settings)
            return export_forest_arrays(
                booster.fit(rows[is_labelled], targets[is_labelled, 0], weight[is_labelled])
            )
        # A sample whose nodes have different classes becomes one row per class, weighted by the class
        # fraction.
        fractions = np.hstack([1 - targets, targets]) if output.kind == "binary" else targets
        row_index, class_index = np.nonzero(fractions * weight[:, None] > 1e-6)
        if len(classes := np.unique(class_index)) == 1:
            return {"classes": classes}
        booster = HistGradientBoostingClassifier(**settings)
        booster.fit(rows[row_index], class_index, weight[row_index] * fractions[row_index, class_index])
        return export_forest_arrays(booster) | {"classes": classes}


def _build_feature_matrix(features: Floats, process: Floats) -> Floats:
    """Return the columns of channels, process values and one column of zeros."""
    process = np.broadcast_to(process, (len(features), process.shape[-1]))
    return np.hstack([features, process, np.zeros((len(features), 1))], dtype=np.float32)


def _predict_forest(forest: Arrays, rows: Floats, output: Output) -> Array:
    if output.kind == "continuous":
        return compute_forest_sums(forest, rows)[:, 0]
    classes = forest["classes"]
    probabilities = np.zeros((len(rows), len(output.classes) or 2))
    if len(classes) == 1:
        probabilities[:, classes] = 1
    elif len(classes) == 2:
        probabilities[:, classes] = expit(compute_forest_sums(forest, rows) * [-1, 1])
    else:
        probabilities[:, classes] = softmax(compute_forest_sums(forest, rows), axis=1)
    return probabilities[:, 1] if output.kind == "binary" else probabilities
