"""The constant baseline, which ignores all inputs."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from formrisk.core.arrays import Array, Arrays
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.output_names import get_target_name
from formrisk.core.plugin_contracts import Estimator
from formrisk.core.samples import SAMPLE_KINDS, SampleKind


class Constant(Estimator):
    """Predicts the best constant for the training cases: prevalence, class frequencies or the median."""

    kinds: ClassVar[tuple[SampleKind, ...]] = SAMPLE_KINDS
    needs_input: ClassVar[bool] = False

    def fit(self, examples: Sequence[Example], labels: Sequence[Mapping[str, Label]], seed: int) -> Arrays:
        return {name: _compute_best_constant([case[name] for case in labels]) for name in labels[0]}

    def predict(self, state: Arrays, example: Example, outputs: Mapping[str, Output]) -> Arrays:
        node_count = len(example.samples.readout.index)
        values = {name: np.broadcast_to(state[name], (node_count, *state[name].shape)) for name in outputs}
        for name, output in outputs.items():
            if output.magnitude and (signed_name := get_target_name(name)) in values:
                values[name] = np.maximum(values[name], np.abs(values[signed_name]))
        return values


def _compute_best_constant(labels: Sequence[Label]) -> Array:
    """Return the best constant with equal case weights, as in the metrics. The median minimises MAE."""
    output = labels[0].output
    cases = [label.values[label.mask] for label in labels if label.mask.any()]
    values = np.concatenate(cases)
    weights = np.concatenate([np.full(len(case), 1 / len(case) / len(cases)) for case in cases])
    if output.kind == "continuous":
        return np.asarray(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"), float)
    if output.kind == "binary":
        return np.asarray(np.clip(weights @ values, 0, 1))
    return np.bincount(values, weights, minlength=len(output.classes))
