"""Samples a posterior by Hamiltonian Monte Carlo, from its mode and with the curvature there as the mass."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from formrisk.core.arrays import Floats

Potential = Callable[[Floats], tuple[float, Floats]]
"""Returns the negative log density of a point and its gradient. The prior must be standard normal."""

_MAX_OPTIMIZER_STEPS = 80
_DIFFERENCE_STEP = 0.05
_WARMUP_COUNT = 32
_THINNING = 2
_LEAPFROG_STEP_COUNT = 5
_TARGET_ACCEPTANCE = 0.75


def sample_posterior(
    compute_potential: Potential, dimension: int, sample_count: int, rng: np.random.Generator
) -> Floats:
    """Return `sample_count` points (sample_count, dimension)."""
    options = {"maxiter": _MAX_OPTIMIZER_STEPS}
    point = minimize(compute_potential, np.zeros(dimension), jac=True, method="L-BFGS-B", options=options).x
    potential, gradient = compute_potential(point)
    scale = _compute_inverse_root_hessian(compute_potential, point, gradient)
    step_size, samples = 0.3, []
    for iteration in range(_WARMUP_COUNT + _THINNING * sample_count):
        momentum = rng.normal(size=dimension)
        start_energy = potential + momentum @ momentum / 2
        step = step_size * rng.uniform(0.7, 1.3)  # a fixed length could resonate with a period
        new_point, new_gradient = point, gradient
        for _ in range(_LEAPFROG_STEP_COUNT):
            momentum = momentum - step / 2 * new_gradient @ scale
            new_point = new_point + step * scale @ momentum
            new_potential, new_gradient = compute_potential(new_point)
            momentum = momentum - step / 2 * new_gradient @ scale
        energy_loss = start_energy - new_potential - momentum @ momentum / 2
        acceptance = float(np.exp(np.minimum(energy_loss, 0))) if np.isfinite(energy_loss) else 0.0
        if rng.random() < acceptance:
            point, potential, gradient = new_point, new_potential, new_gradient
        if iteration < _WARMUP_COUNT:
            step_size *= np.exp(0.4 * (acceptance - _TARGET_ACCEPTANCE))
        else:
            samples.append(point)
    return np.array(samples[_THINNING - 1 :: _THINNING])


def _compute_inverse_root_hessian(compute_potential: Potential, point: Floats, gradient: Floats) -> Floats:
    steps = _DIFFERENCE_STEP * np.eye(len(point))
    hessian = np.array([compute_potential(point + step)[1] - gradient for step in steps]) / _DIFFERENCE_STEP
    curvatures, directions = np.linalg.eigh((hessian + hessian.T) / 2)
    # No direction is taken to be wider than the prior. The symmetric root does not depend on their signs.
    return np.asarray(directions / np.sqrt(np.maximum(curvatures, 1)) @ directions.T)
