import numpy as np
import pytest
from scipy import stats

from formrisk.models.calibration.hamiltonian import sample_posterior


@pytest.mark.parametrize("seed", range(3))
def test_samples_match_a_linear_gaussian_posterior(seed):
    rng = np.random.default_rng(seed)
    design, values = rng.normal(size=(3, 5)) * [[20], [3], [0.5]], rng.normal(size=3)

    def compute_potential(point):
        errors = design @ point - values
        return (errors @ errors + point @ point) / 2, errors @ design + point

    samples = sample_posterior(compute_potential, 5, 600, rng)
    precision = design.T @ design + np.eye(5)
    whitened = (samples - np.linalg.solve(precision, values @ design)) @ np.linalg.cholesky(precision)
    np.testing.assert_allclose(whitened.mean(axis=0), 0, atol=0.2)
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(5), atol=0.25)


def test_samples_match_a_skewed_posterior():
    def compute_potential(point):
        ratio = np.exp(stats.norm.logpdf(3 * point) - stats.norm.logcdf(3 * point))
        return float(point @ point / 2 - stats.norm.logcdf(3 * point).sum()), point - 3 * ratio

    samples = sample_posterior(compute_potential, 1, 300, np.random.default_rng(0))
    quantiles = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(np.quantile(samples, quantiles), stats.skewnorm(3).ppf(quantiles), atol=0.17)
