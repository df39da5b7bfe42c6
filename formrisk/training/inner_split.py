"""Calibrates a model on out-of-bag or out-of-fold predictions of its training cases, grouped by design."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field

import numpy as np

from formrisk.core.arrays import Arrays, Floats
from formrisk.core.errors import Unusable
from formrisk.core.examples import Example
from formrisk.core.labels import Label
from formrisk.core.messages import Message
from formrisk.core.records import record
from formrisk.training.platt_scaling import MIN_DEFECTIVE_RUNS, MIN_DESIGNS, ReliabilityHistogram
from formrisk.training.prior_shrinkage import PriorShrinkage

INNER_FOLDS = 3

PredictFunction = Callable[[Example], Arrays]


@record
class OutputCalibration:
    coefficients: Mapping[str, Floats]  # by output: [slope, intercept]
    notes: Mapping[str, Message]  # by output: how it was calibrated, or why it was not
    shrinkages: Mapping[str, Floats] = field(default_factory=dict)  # by uncalibrated output: [floor, gain]

    @classmethod
    def build_disabled(cls, outputs: Collection[str], note: Message) -> "OutputCalibration":
        return cls({}, dict.fromkeys(outputs, note))


def calibrate_outputs(
    outputs: Collection[str],
    examples: Sequence[Example],
    labels: Sequence[Mapping[str, Label]],
    refit: Callable[[Sequence[int]], PredictFunction],
    out_of_bag: PredictFunction | None,
) -> OutputCalibration:
    """Fit Platt scaling for each of `outputs`, or else shrink it towards its prevalence.

    `refit` trains on the cases at a list of indices. It is called only if `out_of_bag` is None.
    """
    designs, cases = np.array([(example.design, example.case) for example in examples]).T
    # A rotated copy from augmentation must not count as another run.
    run_indices = np.sort(np.unique([designs, cases], axis=1, return_index=True)[1]).tolist()
    calibration = _fit_platt_scaling(
        outputs, examples, labels, designs.tolist(), run_indices, refit, out_of_bag
    )
    notes, shrinkages = dict(calibration.notes), {}
    for name in outputs:
        indices = [index for index in run_indices if name in labels[index]]
        if name not in calibration.coefficients and (
            shrinkage := PriorShrinkage.fit(
                [labels[index][name] for index in indices], designs[indices].tolist()
            )
        ):
            shrinkages[name] = np.array([shrinkage.floor, shrinkage.gain])
            notes[name] = Message(
                "training.shrunk_to_prior", reason=notes[name], prevalence=shrinkage.prevalence
            )
    return OutputCalibration(calibration.coefficients, notes, shrinkages)


def _fit_platt_scaling(
    outputs: Collection[str],
    examples: Sequence[Example],
    labels: Sequence[Mapping[str, Label]],
    designs: Sequence[int],
    run_indices: list[int],
    refit: Callable[[Sequence[int]], PredictFunction],
    out_of_bag: PredictFunction | None,
) -> OutputCalibration:
    """Fit on the predictions of held-out designs. `run_indices` has one example of each run."""
    if (design_count := len(set(designs))) < MIN_DESIGNS:
        note = Message(
            "training.calibration_too_few_designs", required_count=MIN_DESIGNS, design_count=design_count
        )
        return OutputCalibration.build_disabled(outputs, note)
    if out_of_bag and not any(out_of_bag(examples[run_index]) for run_index in run_indices):
        return OutputCalibration.build_disabled(outputs, Message("training.calibration_no_out_of_bag"))
    predictors = (
        iter([(out_of_bag, run_indices)]) if out_of_bag else _fit_inner_folds(refit, designs, run_indices)
    )

    histograms = {name: ReliabilityHistogram() for name in outputs}
    for predictor, held_out_indices in predictors:
        for index in held_out_indices:
            risks = predictor(examples[index])
            for name in histograms.keys() & risks.keys() & labels[index].keys():
                label = labels[index][name]
                histograms[name].add_case(risks[name][label.mask], label.values[label.mask])

    coefficients = {
        name: slope_and_intercept
        for name, histogram in histograms.items()
        if (slope_and_intercept := histogram.fit_calibration()) is not None
    }
    is_simulated = any(examples[index].forming for index in run_indices)
    notes = {
        name: _build_note(
            histogram.defective_run_count, name in coefficients, out_of_bag is not None, is_simulated
        )
        for name, histogram in histograms.items()
    }
    return OutputCalibration(coefficients, notes)


def _build_note(run_count: int, is_calibrated: bool, is_out_of_bag: bool, is_simulated: bool) -> Message:
    if not is_calibrated:
        return Message(
            "training.calibration_too_few_runs", required_count=MIN_DEFECTIVE_RUNS, run_count=run_count
        )
    if is_out_of_bag and is_simulated:
        return Message("training.calibrated_partly_out_of_bag", run_count=run_count)
    if is_out_of_bag:
        return Message("training.calibrated_out_of_bag", run_count=run_count)
    return Message("training.calibrated_on_inner_folds", run_count=run_count, fold_count=INNER_FOLDS)


def _fit_inner_folds(
    refit: Callable[[Sequence[int]], PredictFunction], designs: Sequence[int], run_indices: Sequence[int]
) -> Iterator[tuple[PredictFunction, list[int]]]:
    folds = np.unique(designs, return_inverse=True)[1] % INNER_FOLDS
    for fold in range(INNER_FOLDS):
        with suppress(Unusable):  # all defects are in the held-out fold
            yield (
                refit(np.flatnonzero(folds != fold).tolist()),
                [run_index for run_index in run_indices if folds[run_index] == fold],
            )
