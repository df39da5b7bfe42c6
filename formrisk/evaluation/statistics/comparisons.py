"""Paired t-tests between all experiments on the same designs, with Holm's correction."""

import numpy as np
from scipy.special import stdtr

from formrisk.core.arrays import Floats, Ints
from formrisk.core.records import record
from formrisk.evaluation.statistics.intervals import MIN_UNITS_FOR_INTERVAL, compute_t_critical_value
from formrisk.evaluation.statistics.score_matrix import ScoreMatrix, compute_nan_mean

ALPHA = 0.05
MIN_UNITS_FOR_FINDING = 5  # with 4, one of two equal models wins on every unit with probability 1/8
ROUNDING_TOLERANCE = 1e-6  # relative to the larger score; predictions are float32


@record
class PairwiseComparisons:
    """Arrays of shape (experiments, experiments), for the row minus the column. NaN means undefined."""

    difference: Floats  # the mean over units
    half_width: Floats  # of the confidence interval, without correction for multiple comparisons
    unit_count: Ints
    higher_count: Ints  # the number of units on which the row has the higher score
    p: Floats
    p_adjusted: Floats  # by Holm's method over all pairs, so it is valid for a leader selected post hoc

    def is_significant(self, row: int, column: int) -> bool:
        non_tied_count = self.higher_count[row, column] + self.higher_count[column, row]
        return bool(self.p_adjusted[row, column] <= ALPHA and non_tied_count >= MIN_UNITS_FOR_FINDING)


def compare_all_pairs(matrix: ScoreMatrix, shared_fits: bool = False) -> PairwiseComparisons:
    """Compare each pair of experiments on the cases where both have a score.

    With `shared_fits`, the training noise of one fit affects several units together, so the variance between
    units does not include it. It is estimated from the variance between seeds, and added.
    """
    seed_terms = np.array(
        [
            _estimate_seed_variance(matrix.compute_unit_means(seed_scores)) if shared_fits else (0.0, 0.0)
            for seed_scores in matrix.by_seed
        ]
    )
    results = [_compare_with_all(matrix, row, seed_terms) for row in range(len(matrix.experiments))]
    difference, half_width, unit_count, higher_count, p = (
        np.array(values) for values in zip(*results, strict=True)
    )
    return PairwiseComparisons(difference, half_width, unit_count, higher_count, p, _apply_holm_correction(p))


def _compare_with_all(
    matrix: ScoreMatrix, row: int, seed_terms: Floats
) -> tuple[Floats, Floats, Ints, Ints, Floats]:
    """Return the difference, half-width, unit count, higher count and p-value against each experiment."""
    row_scores, all_scores = matrix.scores[row], matrix.scores
    case_differences = row_scores - all_scores
    tolerance = ROUNDING_TOLERANCE * np.maximum(np.abs(row_scores), np.abs(all_scores))
    case_differences[np.abs(case_differences) <= tolerance] = 0
    unit_differences = matrix.compute_unit_means(case_differences)
    unit_count = np.count_nonzero(~np.isnan(unit_differences), axis=1)
    mean = compute_nan_mean(unit_differences)
    degrees_of_freedom = np.where(unit_count >= MIN_UNITS_FOR_INTERVAL, unit_count - 1, np.nan)
    unit_variance = compute_nan_mean(np.square(unit_differences - mean[:, None])) / degrees_of_freedom
    variance = unit_variance + seed_terms[row, 0] + seed_terms[:, 0]
    is_constant = variance <= np.square(ROUNDING_TOLERANCE * mean)
    variance[is_constant] = np.nan
    # The Welch-Satterthwaite equation.
    degrees_of_freedom = np.square(variance) / (
        np.square(unit_variance) / degrees_of_freedom + seed_terms[row, 1] + seed_terms[:, 1]
    )
    p = 2 * stdtr(degrees_of_freedom, -np.abs(mean) / np.sqrt(variance))
    # If every unit has the same difference, the t statistic is undefined, so use the sign test.
    p[is_constant] = np.where(mean == 0, 1, 0.5 ** (unit_count - 1.0))[is_constant]
    return (
        mean,
        compute_t_critical_value(degrees_of_freedom) * np.sqrt(variance),
        unit_count,
        np.count_nonzero(unit_differences > 0, axis=1),
        p,
    )


def _estimate_seed_variance(by_seed: Floats) -> tuple[float, float]:
    """Return the seed variance of the mean over units, and its square divided by its degrees of freedom.

    `by_seed` has shape (seeds, units). The second value is a term of the Welch-Satterthwaite equation.
    """
    by_seed = by_seed[:, ~np.isnan(by_seed).any(axis=0)]
    seed_count, unit_count = by_seed.shape
    if seed_count < 2 or unit_count < 2:
        return 0.0, 0.0
    # The variance between units already includes the per-unit noise. Subtracting that noise here would be
    # unbiased, but with two or three seeds it often cancels the shared component too.
    variance = float(np.var(by_seed.mean(axis=1), ddof=1)) / seed_count
    return variance, variance**2 / (seed_count - 1)


def _apply_holm_correction(p: Floats) -> Floats:
    row, column = np.nonzero(np.triu(~np.isnan(p), 1))
    order = np.argsort(p[row, column], kind="stable")
    row, column = row[order], column[order]
    adjusted = np.full(p.shape, np.nan)
    monotone_p = np.maximum.accumulate(p[row, column] * np.arange(len(order), 0, -1))
    adjusted[row, column] = adjusted[column, row] = np.minimum(monotone_p, 1)
    return adjusted
