"""The baseline that predicts the forming simulation's risk with the default constants."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from formrisk.core.arrays import Array, Arrays
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.plugin_contracts import Estimator
from formrisk.core.samples import SAMPLE_KINDS, SampleKind

# About the risk of a node that is far within every limit. Zero would make the BCE of any defect extreme.
UNSIMULATED_RISK = 0.035


class UncalibratedSimulation(Estimator):
    """Predicts the `risk` of `formrisk simulate` for every binary output. It reads no label."""

    kinds: ClassVar[tuple[SampleKind, ...]] = SAMPLE_KINDS
    needs_input: ClassVar[bool] = False
    takes_forming_response: ClassVar[bool] = True
    uses_labels: ClassVar[bool] = False

    def fit(self, examples: Sequence[Example], labels: Sequence[Mapping[str, Label]], seed: int) -> Arrays:
        return {}

    def predict(self, state: Arrays, example: Example, outputs: Mapping[str, Output]) -> Arrays:
        node_count = len(example.samples.readout.index)
        risk = example.forming.nominal_risk if example.forming else None
        if risk is None:
            risk = np.full(node_count, UNSIMULATED_RISK)
        return {
            name: risk if output.kind == "binary" else _build_uninformative_values(output, node_count)
            for name, output in outputs.items()
        }


def _build_uninformative_values(output: Output, node_count: int) -> Array:
    """A plan gives this model only binary targets, but a plugin's can have outputs of other kinds."""
    if output.kind == "categorical":
        return np.full((node_count, len(output.classes)), 1 / len(output.classes))
    return np.zeros(node_count)
