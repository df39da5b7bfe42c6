"""Selects the weight of the learned model in its mixture with the calibrated simulation."""

from collections.abc import Sequence

import numpy as np

from formrisk.core.arrays import Bools, Floats
from formrisk.core.records import record

_WEIGHTS = np.linspace(0, 1, 11)
_PRIOR_SCALE = 0.3
# Of the difference between two weights on one run, relative to the best score. The second term stands in for
# the variance that one or two runs cannot show.
_MIN_SCORE_STD, _SINGLE_RUN_SCORE_STD = 0.03, 0.25


@record
class ValidationRun:
    """One training run's inspected nodes, with a learned prediction from networks that did not see it."""

    is_labelled: Bools  # as a defect
    is_marked: Bools  # the subset at which a mark was placed
    simulated: Floats
    learned: Floats


def select_learned_weight(runs: Sequence[ValidationRun], unexplained_fraction: float) -> float:
    """Return the posterior mean of a weight from 0 to 1.

    The prior is centred on the fraction of the marks that the simulation does not explain. The evidence is
    the average precision for the labels, which favours a blurred map, and for the marks, which is noisy.
    """
    log_posterior = -np.abs(_WEIGHTS - unexplained_fraction) / _PRIOR_SCALE
    scores = np.array([_score_weights(run) for run in runs if run.is_marked.any()])
    for run_scores in np.moveaxis(scores, 2, 0) if len(scores) else ():
        best_scores = run_scores[:, run_scores.mean(axis=0).argmax(), None]
        losses = (best_scores - run_scores) / best_scores.mean()
        min_variance = _MIN_SCORE_STD**2 + (_SINGLE_RUN_SCORE_STD / len(losses)) ** 2
        variances = (losses.var(axis=0) + min_variance) / len(losses)
        log_posterior -= losses.mean(axis=0) ** 2 / variances / 2
    posterior = np.exp(log_posterior - log_posterior.max())
    return float(posterior @ _WEIGHTS / posterior.sum())


def _score_weights(run: ValidationRun) -> list[list[float]]:
    risks = ((1 - weight) * run.simulated + weight * run.learned for weight in _WEIGHTS)
    return [
        [_compute_average_precision(risk, positives) for positives in (run.is_labelled, run.is_marked)]
        for risk in risks
    ]


def _compute_average_precision(risk: Floats, is_positive: Bools) -> float:
    positive_risks = np.sort(risk[is_positive])
    hit_counts = len(positive_risks) - np.searchsorted(positive_risks, positive_risks)
    return float(np.mean(hit_counts / (len(risk) - np.searchsorted(np.sort(risk), positive_risks))))
