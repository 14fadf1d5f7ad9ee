import numpy as np
import pytest
from sklearn.svm import SVC

from ctxdask.localize.mkl import MultipleKernelSVM


def three_kernels():
    rng = np.random.default_rng(0)
    y = np.arange(90) % 3 == 0
    features = rng.normal(size=(3, 90, 20)) / 4
    features[:, :, 0] += np.outer([0.7, 0.5, 0], y)
    return features @ features.transpose(0, 2, 1), y


@pytest.mark.parametrize("p", [1, 2])
def test_learned_weights_do_as_well_as_the_best_of_a_grid(p):
    kernels, y = three_kernels()
    learned = MultipleKernelSVM(p=p, max_iter=200, tol=1e-4).fit(kernels, y)
    grid = [np.array([a, b, 12 - a - b]) for a in range(13) for b in range(13 - a)]
    fits = [MultipleKernelSVM(weights=w / np.linalg.norm(w, p)).fit(kernels, y) for w in grid]
    best = min(fits, key=lambda fit: fit.objective_)
    assert learned.objective_ <= best.objective_ * 1.001
    np.testing.assert_allclose(learned.weights_, best.weights_, atol=0.1)


def test_fixed_weights_give_a_plain_svm():
    kernels, y = three_kernels()
    plain = SVC(kernel="precomputed").fit(kernels[0], y).decision_function(kernels[0])
    np.testing.assert_allclose(
        MultipleKernelSVM(weights=(1, 0, 0)).fit(kernels, y).decision_function(kernels), plain
    )
