"""Selects and describes the calibration of each binary output of an ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass

from formrisk.bundle.bundle_reader import Bundle
from formrisk.bundle.inference_metadata import InferenceMetadata
from formrisk.core.arrays import Arrays
from formrisk.core.messages import Message
from formrisk.core.output_names import build_mask_name
from formrisk.core.plugin_contracts import Model
from formrisk.core.weights import Weights
from formrisk.inference.fit_selection import ExperimentFits, FitSelection, get_fit_cases, subsample_evenly
from formrisk.training.platt_scaling import MIN_DESIGNS, ReliabilityHistogram

MAX_PREDICTIONS = 200  # only two parameters are fitted, so more predictions would only add run time


@dataclass(frozen=True)
class EnsembleCalibration:
    parameters: Arrays  # by output, for the ensemble to apply
    statements: dict[str, Message]  # by binary output
    shrunk_outputs: frozenset[str]  # those that some fit shrinks towards the training prevalence


def select_calibration(
    bundle: Bundle,
    metadata: InferenceMetadata,
    selection: FitSelection,
    fits: ExperimentFits,
    weights: Sequence[Weights],
    model: Model,
) -> EnsembleCalibration:
    outputs = (pair for fit_weights in weights for pair in fit_weights.description["outputs"].items())
    names = dict.fromkeys(name for name, output in outputs if output["kind"] == "binary")
    if not model.uses_labels:
        statement = Message("trust.uncalibrated_without_labels")
        return EnsembleCalibration({}, dict.fromkeys(names, statement), frozenset())
    calibrated_counts = {
        name: sum(f"model/calibration/{name}" in fit_weights.arrays for fit_weights in weights)
        for name in names
    }
    shrunk_names = frozenset(
        name
        for name in names
        if any(f"model/shrinkage/{name}" in fit_weights.arrays for fit_weights in weights)
    )
    uncalibrated_names = [name for name in names if not calibrated_counts[name] and selection.fold is None]
    parameters = (
        _fit_on_held_out_predictions(bundle, metadata, fits, uncalibrated_names) if uncalibrated_names else {}
    )

    def describe_calibration(name: str) -> Message:
        if calibrated_counts[name] == len(weights):
            return Message("trust.calibrated_in_fits")
        if calibrated_counts[name]:
            return Message(
                "trust.calibrated_in_some_fits",
                calibrated_count=calibrated_counts[name],
                fit_count=len(weights),
            )
        if name in shrunk_names and name not in parameters:
            return Message("trust.shrunk_to_prior")
        if selection.fold is not None:
            return Message("trust.uncalibrated_single_fold")
        if name in parameters:
            return Message("trust.calibrated_on_held_out", split=selection.split)
        return Message("trust.uncalibrated_insufficient_data")

    return EnsembleCalibration(parameters, {name: describe_calibration(name) for name in names}, shrunk_names)


def _fit_on_held_out_predictions(
    bundle: Bundle, metadata: InferenceMetadata, fits: ExperimentFits, names: Sequence[str]
) -> Arrays:
    # Use one prediction per case: predictions from other seeds are not independent samples.
    case_fits = list(
        {case: fit for fit in fits.std_fits for case in get_fit_cases(bundle, metadata, fit, "test")}.items()
    )
    if len({metadata.cases[case].design for case, _ in case_fits}) < MIN_DESIGNS:
        return {}
    histograms = {name: ReliabilityHistogram() for name in names}
    for case, fit in subsample_evenly(case_fits, MAX_PREDICTIONS):
        risk = bundle.prediction(fit["split"], fits.experiment, case, fit["seed"])
        truth = bundle.targets(case)
        for name in histograms.keys() & risk.keys() & truth.keys():
            mask = truth[build_mask_name(name)]
            histograms[name].add_case(risk[name][mask], truth[name][mask])
    return {
        name: calibration
        for name, histogram in histograms.items()
        if (calibration := histogram.fit_calibration()) is not None
    }
