import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm

from ctxdask.learners.kde import binned_mixture, log_density, silverman


def test_dense_points_are_merged_and_far_tails_stay_exact():
    points = np.random.default_rng(0).normal(size=(50_000, 2))
    mixture, at = binned_mixture(points, silverman(points)), np.array([[0.0, 0], [9, 0], [-6, 6]])
    assert mixture.shape[1] < 4000
    exact = logsumexp(norm.logpdf(at[:, None], points, silverman(points)).sum(axis=2), axis=1, b=1 / 50_000)
    np.testing.assert_allclose(log_density(mixture, at), exact, rtol=1e-5, atol=2e-3)
