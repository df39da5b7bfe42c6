"""Fits a network or an estimator on the outputs that have usable labels, and predicts with it."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import partial

import numpy as np

from formrisk.core.arrays import Array, Arrays, Ints, section
from formrisk.core.checkpoint_protocol import CheckpointStore
from formrisk.core.errors import FitError, Unusable
from formrisk.core.examples import Example
from formrisk.core.labels import Label, Output, join_scalar_predictions, to_scalar_labels, to_scalar_outputs
from formrisk.core.lazy import select_lazily
from formrisk.core.messages import Message, Text
from formrisk.core.plugin_contracts import Bagged, Estimator, Loss, Model, Network
from formrisk.core.records import record
from formrisk.core.settings import Training
from formrisk.models.estimators.hybrid_state import POSTERIOR_PREFIX, count_posterior_parameters
from formrisk.training.inner_split import OutputCalibration, PredictFunction, calibrate_outputs
from formrisk.training.platt_scaling import apply_calibration
from formrisk.training.prior_shrinkage import apply_shrinkage

_CALIBRATION_PREFIX = "calibration/"
_SHRINKAGE_PREFIX = "shrinkage/"


@record
class FittedState:
    """A fitted model's arrays and the outputs that it predicts."""

    state: Arrays
    outputs: Mapping[str, Output]
    untrained_reasons: Mapping[str, Text]  # by output: why its labels cannot be used for training
    curve: Sequence[tuple[int, float]] = ()
    calibration: Mapping[str, Text] = field(default_factory=dict)  # by binary output: method or reason

    @property
    def parameter_count(self) -> int:
        """The number of fitted values. A parameter with several posterior samples counts once."""
        prefixes = ("priors/", _CALIBRATION_PREFIX, _SHRINKAGE_PREFIX, POSTERIOR_PREFIX)
        return sum(
            array.size for name, array in self.state.items() if not name.startswith(prefixes)
        ) + count_posterior_parameters(self.state)


def fit_model(
    model: Model,
    examples: Sequence[Example],
    labels: Sequence[Mapping[str, Label]],
    training: Training,
    losses: Sequence[Loss],
    seed: int,
    grid_edges: Sequence[Ints] | None = None,
    checkpoint: CheckpointStore | None = None,
) -> FittedState:
    """Fit and calibrate `model`. A case may lack labels for some outputs.

    Raises `Unusable` if no output can be trained.
    """
    fitted = _fit_uncalibrated(model, examples, labels, training, losses, seed, grid_edges, checkpoint)
    binary_outputs = {name: output for name, output in fitted.outputs.items() if output.kind == "binary"}

    def refit(case_indices: Sequence[int]) -> PredictFunction:
        edges = select_lazily(grid_edges, case_indices) if grid_edges else None
        inner_fit = _fit_uncalibrated(
            model,
            select_lazily(examples, case_indices),
            select_lazily(labels, case_indices),
            training,
            losses,
            seed,
            edges,
            None,
        )
        return partial(predict_outputs, model, inner_fit)

    predict_out_of_bag = (
        partial(model.out_of_bag, fitted.state, outputs=binary_outputs) if isinstance(model, Bagged) else None
    )
    if training.calibrate and predict_out_of_bag and not any(map(predict_out_of_bag, examples)):
        predict_out_of_bag = None  # every member has all designs, so inner folds are needed
    if not model.uses_labels:
        calibration = OutputCalibration.build_disabled(
            binary_outputs, Message("training.calibration_without_labels")
        )
    elif binary_outputs and (predict_out_of_bag if training.calibrate is None else training.calibrate):
        calibration = calibrate_outputs(binary_outputs, examples, labels, refit, predict_out_of_bag)
    else:
        calibration = OutputCalibration.build_disabled(
            binary_outputs, Message("training.calibration_disabled")
        )
    state = {
        **fitted.state,
        **{
            _CALIBRATION_PREFIX + name: coefficients
            for name, coefficients in calibration.coefficients.items()
        },
        **{_SHRINKAGE_PREFIX + name: shrinkage for name, shrinkage in calibration.shrinkages.items()},
    }
    return replace(fitted, state=state, calibration=calibration.notes)


def _fit_uncalibrated(
    model: Model,
    examples: Sequence[Example],
    labels: Sequence[Mapping[str, Label]],
    training: Training,
    losses: Sequence[Loss],
    seed: int,
    grid_edges: Sequence[Ints] | None,
    checkpoint: CheckpointStore | None,
) -> FittedState:
    outputs = dict(
        sorted({name: label.output for case_labels in labels for name, label in case_labels.items()}.items())
    )
    untrained_reasons = {
        name: reason for name in outputs if (reason := _find_untrainable_reason(name, labels))
    }
    outputs = {name: output for name, output in outputs.items() if name not in untrained_reasons}
    if not outputs:
        raise Unusable(next(iter(untrained_reasons.values()), Message("training.no_usable_labels")))
    complete_labels = [
        _fill_missing_labels(case_labels, outputs, example)
        for case_labels, example in zip(labels, examples, strict=True)
    ]
    if isinstance(model, Network):
        from formrisk.training.loop import fit_network  # imports JAX

        state, curve = fit_network(
            model, examples, complete_labels, training, losses, seed, grid_edges, checkpoint
        )
    else:
        assert isinstance(model, Estimator)  # the registry accepts only networks and estimators
        state, curve = (
            model.fit(examples, [to_scalar_labels(case_labels) for case_labels in complete_labels], seed),
            (),
        )
    return FittedState(
        {name: np.asarray(array) for name, array in state.items()}, outputs, untrained_reasons, curve
    )


def predict_outputs(model: Model, fitted: FittedState, example: Example) -> dict[str, Array]:
    """Predict each fitted output on the grid.

    Raises `FitError` for a wrong shape, a non-finite value or a probability outside [0, 1].
    """
    if isinstance(model, Network):
        from formrisk.training.loop import predict_network  # imports JAX

        values: Arrays = predict_network(model, fitted.state, example, fitted.outputs)
    else:
        assert isinstance(model, Estimator)
        values = join_scalar_predictions(
            model.predict(fitted.state, example, to_scalar_outputs(fitted.outputs)), fitted.outputs
        )
    node_count = len(example.samples.readout.index)
    for name, output in fitted.outputs.items():
        expected_shape = (node_count, *output.predicted_axes)
        if name not in values or np.shape(values[name]) != expected_shape:
            raise FitError(Message("training.invalid_prediction_shape", output=name, shape=expected_shape))
        if not np.isfinite(values[name]).all():
            raise FitError(Message("training.non_finite_prediction", output=name))
        if output.kind != "continuous" and not (np.abs(values[name] - 0.5) <= 0.5 + 1e-6).all():
            raise FitError(Message("training.prediction_not_probability", output=name))
    values = {name: values[name] for name in fitted.outputs}
    for prefix, transform in ((_CALIBRATION_PREFIX, apply_calibration), (_SHRINKAGE_PREFIX, apply_shrinkage)):
        parameters_by_output = section(fitted.state, prefix)
        values = {
            name: transform(array, parameters_by_output[name]) if name in parameters_by_output else array
            for name, array in values.items()
        }
    return {name: np.asarray(array, np.float32) for name, array in values.items()}


def _find_untrainable_reason(name: str, labels: Sequence[Mapping[str, Label]]) -> Message | None:
    output_labels = [case_labels[name] for case_labels in labels if name in case_labels]
    if not any(label.mask.any() for label in output_labels):
        return Message("training.no_labelled_nodes", output=name)
    if output_labels[0].output.kind == "binary" and not any(
        label.positive_mask.any() for label in output_labels
    ):
        return Message("training.no_positives", output=name)
    return None


def _fill_missing_labels(
    case_labels: Mapping[str, Label], outputs: Mapping[str, Output], example: Example
) -> dict[str, Label]:
    node_count = len(example.samples.readout.index)
    complete_labels = {}
    for name, output in outputs.items():
        values = np.zeros(
            (node_count, *output.axes), np.int32 if output.kind == "categorical" else np.float32
        )
        label = case_labels.get(name, Label(output, values, np.zeros(node_count, bool)))
        complete_labels[name] = replace(label, values=label.get_masked_values().astype(values.dtype))
    return complete_labels
