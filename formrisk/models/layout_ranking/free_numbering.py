"""The hypothesis that the zones have any numbering, against which the candidates are tested.

Among hundreds of wrong candidates, some put a few hot zones over marks, and fit far better than a uniform
sheet. A candidate is credible only if it also fits better than the mean over all numberings.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, softmax

from formrisk.core.arrays import Floats, Ints

PARTICLE_COUNT = 48
_STEP_COUNT = 48


def sample_numberings(
    compute_log_likelihoods: Callable[[Ints], Floats], zone_count: int, rng: np.random.Generator
) -> tuple[float, Ints]:
    """Return the log of the mean likelihood over all permutations, and posterior samples (particles, Z).

    This is sequential Monte Carlo with a tempered likelihood. A move exchanges two zones.
    """
    orders = rng.permuted(np.tile(np.arange(zone_count), (PARTICLE_COUNT, 1)), axis=1)
    log_likelihoods, log_evidence = compute_log_likelihoods(orders), 0.0
    exponents = np.linspace(0, 1, _STEP_COUNT + 1) ** 2
    for exponent, increment in zip(exponents[1:], np.diff(exponents), strict=True):
        log_evidence += logsumexp(increment * log_likelihoods) - np.log(PARTICLE_COUNT)
        positions = (np.arange(PARTICLE_COUNT) + rng.random()) / PARTICLE_COUNT
        survivors = np.searchsorted(softmax(increment * log_likelihoods).cumsum()[:-1], positions)
        orders, log_likelihoods = orders[survivors], log_likelihoods[survivors]

        pairs = rng.random(orders.shape).argsort(axis=1)[:, :2]
        proposals = orders.copy()
        np.put_along_axis(proposals, pairs, np.take_along_axis(orders, pairs[:, ::-1], axis=1), axis=1)
        proposed = compute_log_likelihoods(proposals)
        is_accepted = exponent * (log_likelihoods - proposed) < rng.exponential(size=PARTICLE_COUNT)
        orders[is_accepted], log_likelihoods[is_accepted] = proposals[is_accepted], proposed[is_accepted]
    return float(log_evidence), orders
