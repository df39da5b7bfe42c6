"""Fits a `Calibration` to training runs. JAX supplies the gradient of the likelihood."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from formrisk.core.arrays import Floats
from formrisk.models.calibration.calibrated_simulation import Calibration
from formrisk.models.calibration.hamiltonian import sample_posterior
from formrisk.models.calibration.likelihood import compute_negative_log_likelihood
from formrisk.models.calibration.mark_attribution import compute_mechanism_fractions
from formrisk.models.calibration.observations import (
    Observations,
    TrainingRun,
    build_observations,
    find_reference_limit_mm,
    list_classes,
)
from formrisk.models.calibration.parameters import count_parameters, unpack_parameters

SAMPLE_COUNT = 48


def fit_calibration(runs: Sequence[TrainingRun], rng: np.random.Generator) -> Calibration:
    setup_ids = sorted({run.response.setup_id for run in runs})
    classes = list_classes(runs)
    observations = build_observations(runs, setup_ids, classes)
    device_observations = jax.tree.map(jnp.asarray, observations)

    def compute_potential(vector: Floats) -> tuple[float, Floats]:
        value, gradient = _compute_potential(vector.astype(np.float32), device_observations, len(setup_ids))
        return float(value), np.asarray(gradient, float)

    dimension = count_parameters(len(setup_ids), len(classes))
    samples = sample_posterior(compute_potential, dimension, SAMPLE_COUNT, rng)
    return Calibration(
        samples.astype(np.float32),
        tuple(setup_ids),
        tuple(classes),
        max(run.marks.radius_mm for run in runs),
        compute_mechanism_fractions(samples.mean(axis=0), observations, len(setup_ids)),
        find_reference_limit_mm(runs),
    )


@partial(jax.jit, static_argnums=2)
@jax.value_and_grad
def _compute_potential(vector: Any, observations: Observations, setup_count: int) -> Any:
    parameters = unpack_parameters(vector, setup_count, observations.marks.classes.shape[1])
    with jax.numpy_rank_promotion("allow"):
        return vector @ vector / 2 + compute_negative_log_likelihood(jnp, parameters, observations)
