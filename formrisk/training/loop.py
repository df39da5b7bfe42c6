"""The training loop that all networks share, and prediction from the trained weights."""

import ctypes
import platform
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from formrisk.core.arrays import Array, Arrays, Ints, section
from formrisk.core.checkpoint_protocol import CheckpointStore
from formrisk.core.errors import FitError
from formrisk.core.examples import Example, Tensors
from formrisk.core.labels import Label, Output
from formrisk.core.lazy import LazySequence
from formrisk.core.messages import Message
from formrisk.core.plugin_contracts import Loss, Network
from formrisk.core.settings import Training
from formrisk.training.heads import build_heads, fit_priors
from formrisk.training.objective import GridTensors, NetworkPredictor, Objective, build_grid_tensors
from formrisk.training.tensors import build_bucketed_tensors, pad_to_buckets

_ADAM = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))
_STEPS_BETWEEN_CHECKS = 25
_CURVE_POINTS = 40
_CASE_CACHE_MB = 192  # padded cases beyond this limit are rebuilt in each step that uses them

# (step, mean loss per case since the previous point)
Curve = Sequence[tuple[int, float]]

# The (path, shape) of each parameter, in the order of the flat vector that the optimiser updates.
ParameterLayout = tuple[tuple[str, tuple[int, ...]], ...]


def fit_network(
    network: Network,
    examples: Sequence[Example],
    labels: Sequence[Mapping[str, Label]],
    training: Training,
    losses: Sequence[Loss],
    seed: int,
    grid_edges: Sequence[Ints] | None = None,
    checkpoint: CheckpointStore | None = None,
) -> tuple[Arrays, Curve]:
    """Train on cases that have labels for every output. Only the smoothness prior needs `grid_edges`."""
    heads = build_heads({name: label.output for name, label in labels[0].items()})
    output_weights = tuple(training.output_weights.get(head.name, 1.0) for head in heads)
    objective = Objective(
        NetworkPredictor(network, heads), tuple(losses), output_weights, training.smoothness
    )
    priors = jax.device_put(fit_priors(heads, labels))
    cases = LazySequence(jax.device_put, _build_padded_cases(examples, labels, grid_edges), _CASE_CACHE_MB)

    initial_params = initialize_weights(objective.predictor, cases[0][0], seed)
    layout = tuple((path, array.shape) for path, array in initial_params.items())
    flat_params = jnp.asarray(np.concatenate([array.ravel() for array in initial_params.values()]))
    decay_mask = jnp.asarray(
        np.concatenate([np.full(array.size, array.ndim > 1, np.float32) for array in initial_params.values()])
    )
    optimiser_state, zero_gradient = _ADAM.init(flat_params), jnp.zeros_like(flat_params)

    completed_steps, curve = 0, []
    if checkpoint and (saved := checkpoint.load()):
        completed_steps, curve, leaves = saved[0], list(saved[1]), jax.device_put(saved[2])
        flat_params, optimiser_state = jax.tree.unflatten(
            jax.tree.structure((flat_params, optimiser_state)), leaves
        )

    # On resume, the batches of completed steps are drawn and skipped, so that later steps get the same random
    # numbers.
    steps = enumerate(
        zip(_compute_learning_rates(training), _generate_batches(examples, training, seed), strict=False),
        start=1,
    )
    check_interval = int(np.clip(training.steps // _CURVE_POINTS, 1, _STEPS_BETWEEN_CHECKS))
    loss = zero_loss = jnp.zeros(())
    for step, (learning_rate, batch) in islice(steps, completed_steps, None):
        gradient = zero_gradient
        for case_index, process in batch:
            tensors, grid = cases[case_index]
            # JAX dispatches asynchronously and each queued call holds its case. Blocking bounds the memory.
            loss.block_until_ready()
            inputs = tensors._replace(process=process)
            loss, gradient = _add_gradient(
                objective, layout, flat_params, priors, inputs, grid, loss, gradient
            )
        flat_params, optimiser_state = _update_parameters(
            flat_params,
            optimiser_state,
            gradient,
            training.batch,
            learning_rate,
            training.weight_decay,
            decay_mask,
        )
        if step % check_interval == 0 or step == training.steps:
            if not (np.isfinite(loss) and np.isfinite(flat_params).all()):
                raise FitError(Message("training.loss_diverged", step=step))
            curve.append((step, float(loss) / ((step - completed_steps) * training.batch)))
            completed_steps, loss = step, zero_loss
            if checkpoint and checkpoint.is_due():
                checkpoint.save(
                    (completed_steps, curve, jax.device_get(jax.tree.leaves((flat_params, optimiser_state))))
                )

    state = {
        f"params/{path}": array
        for path, array in _unflatten_parameters(layout, np.asarray(flat_params)).items()
    }
    return state | {f"priors/{name}": np.asarray(prior) for name, prior in priors.items()}, _downsample_curve(
        curve
    )


def predict_network(
    network: Network, state: Arrays, example: Example, outputs: Mapping[str, Output]
) -> dict[str, Array]:
    """Predict each output on the grid."""
    tensors, grid = _build_padded_cases([example], [{}], None)[0]
    params = unflatten_dict(section(state, "params/"), sep="/")
    values = _predict(
        NetworkPredictor(network, build_heads(outputs)), params, section(state, "priors/"), tensors, grid
    )
    return {name: np.asarray(value)[: len(example.samples.readout.index)] for name, value in values.items()}


def initialize_weights(predictor: NetworkPredictor, tensors: Tensors, seed: int) -> dict[str, Array]:
    """Return the initial parameters by path."""
    return flatten_dict(jax.device_get(_initialize_parameters(predictor, tensors, seed)), sep="/")


def _build_padded_cases(
    examples: Sequence[Example], labels: Sequence[Mapping[str, Label]], edges: Sequence[Ints] | None
) -> Sequence[tuple[Tensors, GridTensors]]:
    def build_grid(case_index: int) -> GridTensors:
        example = examples[case_index]
        return build_grid_tensors(
            example.samples.readout, labels[case_index], edges[case_index] if edges else None, example.physics
        )

    case_indices, tensors = range(len(examples)), build_bucketed_tensors(examples)
    grids = pad_to_buckets(
        LazySequence(build_grid, case_indices), [len(example.samples.readout.index) for example in examples]
    )
    return LazySequence(lambda case_index: (tensors[case_index], grids[case_index]), case_indices)


def _downsample_curve(curve: Curve) -> Curve:
    """Average neighbouring points, so that the curve has at most `_CURVE_POINTS` points."""
    chunks = np.array_split(np.array(curve), min(len(curve), _CURVE_POINTS))
    return tuple((int(chunk[-1, 0]), float(chunk[:, 1].mean())) for chunk in chunks)


def _compute_learning_rates(training: Training) -> list[float]:
    """Return each step's rate: linear warm-up over the first 5% of steps, times a cosine decay."""
    progress = (np.arange(training.steps) + 0.5) / training.steps
    schedule = np.minimum(progress * 20, 1) * (1 + np.cos(np.pi * progress)) / 2
    return (training.learning_rate * schedule).tolist()


def _generate_batches(
    examples: Sequence[Example], training: Training, seed: int
) -> Iterator[list[tuple[int, Array]]]:
    """Yield each step's case indices, with their process vectors after dropout."""
    rng = np.random.default_rng(seed)
    order = _generate_shuffled_indices(len(examples), rng)
    process = [example.process for example in examples]
    while True:
        yield [
            (case_index, _apply_dropout(process[case_index], training.process_dropout, rng))
            for case_index in islice(order, training.batch)
        ]


def _generate_shuffled_indices(count: int, rng: np.random.Generator) -> Iterator[int]:
    while True:
        yield from rng.permutation(count).tolist()


def _apply_dropout(process: Array, dropout_rate: float, rng: np.random.Generator) -> Array:
    """Apply dropout to the values, not to the validity flags. A dropped value equals the training mean."""
    scale = np.ones(len(process), np.float32)
    value_count = len(process) // 2
    scale[:value_count] = (rng.random(value_count) >= dropout_rate) / (1 - dropout_rate)
    return process.astype(np.float32) * scale


def _unflatten_parameters(layout: ParameterLayout, flat_params: Any) -> dict[str, Any]:
    ends = np.cumsum([int(np.prod(shape)) for _, shape in layout]).tolist()
    return {
        path: flat_params[start:end].reshape(shape)
        for (path, shape), start, end in zip(layout, [0, *ends], ends, strict=False)
    }


def _trim_heap(event: str, duration_secs: float, **_: Any) -> None:
    """Release the fragmented heap (up to 200 MB) that compilation leaves and a step cannot reuse."""
    if event == "/jax/core/compile/backend_compile_duration" and duration_secs > 1:
        ctypes.CDLL(None).malloc_trim(0)


if platform.libc_ver()[0] == "glibc":
    jax.monitoring.register_event_duration_secs_listener(_trim_heap)


# This function runs once, so XLA optimisation would cost more time than it saves.
@partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0})
def _initialize_parameters(predictor: NetworkPredictor, tensors: Tensors, seed: int) -> Any:
    return predictor.module.init(jax.random.key(seed, impl="unsafe_rbg"), tensors)["params"]


@partial(jax.jit, static_argnums=(0, 1))
def _add_gradient(
    objective: Objective,
    layout: ParameterLayout,
    flat_params: jax.Array,
    priors: Any,
    tensors: Tensors,
    grid: GridTensors,
    loss_sum: jax.Array,
    gradient_sum: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """Add one case's loss and gradient to the sums.

    A single case fits in the CPU cache, and the cases of a batch need not share a shape bucket.
    """
    params = unflatten_dict(_unflatten_parameters(layout, flat_params), sep="/")
    loss, gradient = jax.value_and_grad(objective)(params, priors, tensors, grid)
    gradient_by_path = flatten_dict(gradient, sep="/")
    return loss_sum + loss, gradient_sum + jnp.concatenate(
        [gradient_by_path[path].ravel() for path, _ in layout]
    )


@jax.jit
def _update_parameters(
    flat_params: jax.Array,
    optimiser_state: Any,
    gradient: jax.Array,
    batch_size: int,
    learning_rate: float,
    weight_decay: float,
    decay_mask: jax.Array,
) -> tuple[jax.Array, Any]:
    direction, optimiser_state = _ADAM.update(gradient / batch_size, optimiser_state)
    return flat_params - learning_rate * (
        direction + weight_decay * decay_mask * flat_params
    ), optimiser_state


_predict = jax.jit(NetworkPredictor.predict, static_argnums=0)
