"""Conformance checks for estimators."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from formrisk.conformance.assertions import (
    Checks,
    copy_by_serialization,
    is_close,
    require_arguments_unmodified,
    require_condition,
    require_deterministic,
    require_serializable,
)
from formrisk.conformance.model_examples import (
    EXAMPLE_RUN_COUNT,
    build_example,
    drop_all_channels,
    permute_example,
    prepare_example,
)
from formrisk.conformance.reference_parts import TRAY, load_test_part
from formrisk.conformance.synthetic_outputs import CLASSES
from formrisk.core.arrays import Arrays
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Estimator
from formrisk.core.samples import SampleKind, Samples
from formrisk.execution.jobs import decode_payload, encode_payload
from formrisk.training.fitting import FittedState, predict_outputs

OUTPUTS = {
    "class": Output("categorical", classes=CLASSES),
    "defect": Output("binary"),
    "deviation": Output("continuous", "mm"),
    "deviation.magnitude": Output("continuous", "mm", magnitude=True),
}


def build_estimator_checks(estimator: Estimator, kind: SampleKind) -> Checks:
    checker = _EstimatorChecker(estimator, kind)
    return {
        "output": checker.check_output,
        "node permutation": checker.check_permutation,
        "masked values": checker.check_masked_values,
        "any size": checker.check_any_size,
        "determinism": lambda: require_deterministic(
            lambda: checker.fit_and_predict(checker.examples), "fit", "predict"
        ),
        "save and load": checker.check_serialization,
        "arguments untouched": checker.check_arguments_unmodified,
    }


def _build_labels(masked_value: int = 0) -> list[dict[str, Label]]:
    """Return labels for each run that depend on position and are valid on half of the nodes.

    The last run has no valid node. Masked nodes hold `masked_value`.
    """
    x, y, z = load_test_part(TRAY).grid.xyz.T
    labels_by_run = []
    for run_index in range(EXAMPLE_RUN_COUNT):
        mask = (np.arange(len(x)) % 2 == run_index % 2) & (run_index < EXAMPLE_RUN_COUNT - 1)
        deviation = (np.sin(x / 30) + run_index / 4).astype(np.float32)
        values = (
            np.digitize(y, (-20, 20)).astype(np.int32),
            (z < -30).astype(np.float32),
            deviation,
            np.abs(deviation),
        )
        labels_by_run.append(
            {
                name: Label(output, np.where(mask, value, masked_value), mask)
                for (name, output), value in zip(OUTPUTS.items(), values, strict=True)
            }
        )
    return labels_by_run


def _are_predictions_close(first: Arrays, second: Arrays) -> bool:
    return all(is_close(first[name], second[name]) for name in OUTPUTS)


class _EstimatorChecker:
    def __init__(self, estimator: Estimator, kind: SampleKind) -> None:
        self.estimator, self.kind = estimator, kind

    @property
    def examples(self) -> list[Example]:
        return [
            prepare_example(self.estimator, build_example(self.kind, run_index))
            for run_index in range(EXAMPLE_RUN_COUNT)
        ]

    @cached_property
    def state(self) -> Arrays:
        return self.estimator.fit(self.examples, _build_labels(), 0)

    @cached_property
    def expected(self) -> Arrays:
        return self.predict(self.state, self.examples[0])

    def predict(self, state: Arrays, example: Example) -> Arrays:
        return predict_outputs(self.estimator, FittedState(state, OUTPUTS, {}), example)

    def fit_and_predict(
        self, examples: Sequence[Example], labels: Sequence[Mapping[str, Label]] = ()
    ) -> Arrays:
        return self.predict(self.estimator.fit(examples, labels or _build_labels(), 0), examples[0])

    def check_output(self) -> None:
        predictions = self.expected
        require_condition(
            np.allclose(predictions["class"].sum(axis=1), 1, atol=1e-4),
            Message("conformance_models.unnormalized_probabilities"),
        )
        require_condition(
            (predictions["deviation.magnitude"] >= np.abs(predictions["deviation"]) - 1e-5).all(),
            Message("conformance_models.magnitude_too_small"),
        )

    def check_permutation(self) -> None:
        example = prepare_example(self.estimator, permute_example(build_example(self.kind), self.kind))
        require_condition(
            _are_predictions_close(self.expected, self.predict(self.state, example)),
            Message("conformance_models.prediction_depends_on_order"),
        )

    def check_masked_values(self) -> None:
        require_condition(
            _are_predictions_close(
                self.expected, self.fit_and_predict(self.examples, _build_labels(masked_value=1))
            ),
            Message("conformance_models.fit_uses_masked_labels"),
        )

    def check_any_size(self) -> None:
        """Fit with no channels and, if `needs_input` is false, with no representation."""
        self.fit_and_predict([drop_all_channels(example) for example in self.examples])
        if not self.estimator.needs_input:
            samples = Samples.build_featureless(len(load_test_part(TRAY).grid))
            featureless_example = Example(
                samples, {}, np.zeros((1, 0), np.float32), np.zeros((0, 0), np.float32), np.zeros(0)
            )
            self.fit_and_predict(
                [replace(featureless_example, process=example.process) for example in self.examples]
            )

    def check_serialization(self) -> None:
        state = {name: np.asarray(array) for name, array in self.state.items()}
        require_serializable(state, "fit")
        reloaded_estimator = decode_payload(encode_payload(self.estimator))
        require_condition(
            _are_predictions_close(
                self.expected,
                predict_outputs(
                    reloaded_estimator,
                    FittedState(copy_by_serialization(state), OUTPUTS, {}),
                    self.examples[0],
                ),
            ),
            Message("conformance_models.estimator_changes_on_reload"),
        )

    def check_arguments_unmodified(self) -> None:
        require_arguments_unmodified(self.estimator.fit, "fit", self.examples, _build_labels(), 0)
        require_arguments_unmodified(self.estimator.predict, "predict", self.state, self.examples[0], OUTPUTS)
