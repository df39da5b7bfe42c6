"""An ensemble of small per-row MLPs, in NumPy because training takes less time than JAX compilation."""

from itertools import pairwise

import numpy as np
from scipy.special import expit, softmax

from formrisk.core.arrays import Array, Arrays, Bools, Floats, Ints
from formrisk.core.labels import OutputKind
from formrisk.core.records import record
from formrisk.models.estimators.hyperparameters import Hyperparameters

LAYER_COUNT = 3
BATCH_SIZE = 256  # rows for each member in each step
LEARNING_RATE = 0.02
WEIGHT_DECAY = 0.1
DEFECT_FRACTION = 0.2  # of each batch, regardless of the defect area
_PREDICTION_BLOCK_ROWS = 4096


@record
class EnsembleTrainingSet:
    """R rows from C cases, with K target columns of one output kind."""

    kind: OutputKind
    features: Floats  # (R, F)
    case_index: Ints  # (R,)
    process: Floats  # (C, P)
    targets: Floats  # (R, K) class fractions, or standardised values
    weight: Floats  # (R, K)
    member_case_mask: Bools  # (members, C)


def train_ensemble(
    training_set: EnsembleTrainingSet, hyperparameters: Hyperparameters, rng: np.random.Generator
) -> dict[str, Array]:
    """Train all members together and return their parameters, stacked along the first axis."""
    parameters = _initialize_parameters(training_set, hyperparameters.width, rng)
    probability = _compute_sampling_probabilities(training_set)
    weight = (
        training_set.weight
        / training_set.weight.sum(axis=0).max()
        / np.maximum(probability, 1e-30)[:, None]
        / BATCH_SIZE
    ).astype(np.float32)
    batches = np.stack(
        [
            _sample_batches(probability, case_mask[training_set.case_index], hyperparameters.steps, rng)
            for case_mask in training_set.member_case_mask
        ],
        axis=1,
    )
    # Random slices of one precomputed noise table are much faster than new noise in each step.
    rows_per_step = batches[0].size
    channel_noise, process_noise = (
        rng.standard_normal((2 * rows_per_step, table.shape[1]), np.float32) * np.float32(std)
        for table, std in (
            (training_set.features, hyperparameters.channel_noise),
            (training_set.process, hyperparameters.process_noise),
        )
    )
    optimiser = _Optimiser(parameters, hyperparameters.process_penalty)
    for step, rows in enumerate(batches):
        start = rng.integers(rows_per_step)
        window = slice(start, start + rows_per_step)
        features = training_set.features.take(rows, axis=0)
        process = training_set.process.take(training_set.case_index[rows], axis=0)
        features += channel_noise[window].reshape(features.shape)
        process += process_noise[window].reshape(process.shape)
        activations = _compute_activations(parameters, features, process)
        # Clipping gives a Huber loss for continuous values. A probability's error is already in [-1, 1].
        error = (
            apply_inverse_link(activations[-1], training_set.kind) - training_set.targets.take(rows, axis=0)
        ).clip(-1, 1)
        gradients = _compute_gradients(parameters, activations, process, error * weight.take(rows, axis=0))
        optimiser.step(gradients, (step + 0.5) / hyperparameters.steps)
    return parameters


def predict_mean_raw(parameters: Arrays, features: Floats, process: Floats) -> Floats:
    """Return the members' mean log-odds or standardised values (n, K) for one case."""
    blocks = (
        features[start : start + _PREDICTION_BLOCK_ROWS]
        for start in range(0, len(features), _PREDICTION_BLOCK_ROWS)
    )
    return np.concatenate(
        [_compute_activations(parameters, block, process[None])[-1].mean(axis=0) for block in blocks]
    )


def apply_inverse_link(raw: Floats, kind: OutputKind) -> Floats:
    if kind == "continuous":
        return raw
    return expit(raw) if kind == "binary" else softmax(raw, axis=-1)


def _initialize_parameters(
    training_set: EnsembleTrainingSet, width: int, rng: np.random.Generator
) -> dict[str, Array]:
    member_count = len(training_set.member_case_mask)
    sizes = [training_set.features.shape[1], *[width] * (LAYER_COUNT - 1), training_set.targets.shape[1]]
    parameters = {"process": np.zeros((member_count, training_set.process.shape[1], width))}
    for layer, (input_width, output_width) in enumerate(pairwise(sizes)):
        std = (0.7 if layer < LAYER_COUNT - 1 else 0.1) / np.sqrt(max(input_width, 1))
        parameters[f"kernel{layer}"] = rng.normal(0, std, (member_count, input_width, output_width))
        parameters[f"bias{layer}"] = np.zeros((member_count, 1, output_width))
    if training_set.kind != "continuous":
        frequency = (
            (training_set.targets * training_set.weight).sum(axis=0) / training_set.weight.sum(axis=0)
        ).clip(1e-6, 1 - 1e-6)
        parameters[f"bias{LAYER_COUNT - 1}"] += np.log(
            frequency / (1 - frequency) if training_set.kind == "binary" else frequency
        )
    # With no input channels, a ReLU unit with zero bias would never get a gradient.
    parameters["bias0"] += 0.05
    return {name: array.astype(np.float32) for name, array in parameters.items()}


def _compute_sampling_probabilities(training_set: EnsembleTrainingSet) -> Floats:
    """Return each row's sampling probability (R,).

    The row's loss is divided by it (importance sampling), so predicted risks remain probabilities.
    """
    labelled = training_set.weight.max(axis=1) / training_set.weight.max(axis=1).sum()
    defective = (training_set.weight * training_set.targets).max(axis=1)
    if training_set.kind != "binary" or not defective.any():
        return labelled
    return (1 - DEFECT_FRACTION) * labelled + DEFECT_FRACTION * defective / defective.sum()


def _sample_batches(probability: Floats, allowed: Bools, steps: int, rng: np.random.Generator) -> Ints:
    """Return row indices (steps, BATCH_SIZE) by systematic sampling of the `allowed` rows."""
    count = steps * BATCH_SIZE
    cumulative = np.cumsum(probability * allowed)
    ends = np.floor(cumulative / cumulative[-1] * count + rng.random()).astype(int)
    rows = np.repeat(np.arange(len(probability), dtype=np.int32), np.diff(ends, prepend=0))
    return rng.permutation(rows)[:count].reshape(steps, BATCH_SIZE)


def _compute_activations(parameters: Arrays, features: Floats, process: Floats) -> list[Floats]:
    """Return the input of each layer, followed by the raw output (members, rows, K)."""
    activations = [features]
    for layer in range(LAYER_COUNT):
        raw = activations[-1] @ parameters[f"kernel{layer}"]
        raw += parameters[f"bias{layer}"]
        if layer == 0:
            raw += process @ parameters["process"]
        activations.append(np.maximum(raw, 0, out=raw) if layer < LAYER_COUNT - 1 else raw)
    return activations


def _compute_gradients(
    parameters: Arrays, activations: list[Floats], process: Floats, error: Floats
) -> dict[str, Array]:
    """Backpropagate `error`, the gradient of the loss with respect to the raw output."""
    gradients, ones = {}, np.ones((1, error.shape[1]), error.dtype)
    for layer in reversed(range(LAYER_COUNT)):
        gradients[f"kernel{layer}"], gradients[f"bias{layer}"] = activations[layer].mT @ error, ones @ error
        if layer:
            error = error @ np.ascontiguousarray(parameters[f"kernel{layer}"].mT)
            error *= activations[layer] > 0
    return gradients | {"process": process.mT @ error}


class _Optimiser:
    """AdamW with one second moment per array, so that a column with a small gradient changes slowly."""

    def __init__(self, parameters: Arrays, process_penalty: float) -> None:
        self.parameters = {name: array for name, array in parameters.items() if array.size}
        self.process_penalty = process_penalty
        self.step_count = 0
        self.first_moment = {name: np.zeros_like(array) for name, array in self.parameters.items()}
        self.second_moment: dict[str, Array | float] = dict.fromkeys(self.parameters, 0.0)

    def step(self, gradients: Arrays, progress: float) -> None:
        self.step_count += 1
        learning_rate = LEARNING_RATE * min(1, 10 * progress) * (1 + float(np.cos(np.pi * progress))) / 2
        bias_correction = (1 - 0.99**self.step_count) ** 0.5 / (1 - 0.9**self.step_count)
        for name, array in self.parameters.items():
            gradient = gradients[name]
            self.first_moment[name] += 0.1 * (gradient - self.first_moment[name])
            # The last layer has a second moment per output, or a rare output would train too slowly.
            reduction_axes = (1,) if name.endswith(str(LAYER_COUNT - 1)) else (1, 2)
            self.second_moment[name] += 0.01 * (
                np.square(gradient).mean(reduction_axes, keepdims=True) - self.second_moment[name]
            )
            if name.startswith("kernel"):
                array *= 1 - learning_rate * WEIGHT_DECAY
            array -= self.first_moment[name] * (
                learning_rate * bias_correction / (np.sqrt(self.second_moment[name]) + 1e-9)
            )
            if name == "process":
                rms = np.sqrt(np.square(array).mean(axis=2, keepdims=True))
                array *= np.maximum(1 - learning_rate * self.process_penalty / (rms + 1e-12), 0)
