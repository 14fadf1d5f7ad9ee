import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from ctxdask.learners.linear import cross_fit


@pytest.mark.parametrize("logistic", [True, False])
def test_each_fold_equals_scikit_learn_without_that_fold(logistic):
    samples = np.random.default_rng(0).normal(1, 1, (150, 5)).astype(np.float32)
    y, folds = samples[:, 0] > samples[:, 1] + 0.5, np.arange(150) % 3
    for fold, (model,) in enumerate(cross_fit(samples, y[:, None], folds, 4.0, logistic=logistic)):
        plain = (LogisticRegression(C=1 / 4) if logistic else Ridge(4)).fit(
            samples[folds != fold], y[folds != fold]
        )
        np.testing.assert_allclose(model, np.append(plain.coef_, plain.intercept_), atol=0.01)
