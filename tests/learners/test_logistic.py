import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ctxdask.learners.logistic import fit_logistic


def test_logistic_against_scikit_learn():
    random = np.random.default_rng(0)
    columns, label, weight = random.normal(size=(3000, 4)), random.integers(3, size=3000), random.random(3000)
    correct = random.random(3000) < expit(columns @ [1, -2, 0, 0.5] + label - 2)
    weights, offsets = fit_logistic(columns, label, 3, np.zeros(3000), correct, weight, 10.0)
    oracle = LogisticRegression(C=0.1, tol=1e-8).fit(np.hstack([columns, np.eye(3)[label]]), correct, weight)
    np.testing.assert_allclose(weights, oracle.coef_[0, :4], atol=1e-3)
    np.testing.assert_allclose(offsets, oracle.coef_[0, 4:] + oracle.intercept_, atol=5e-3)
