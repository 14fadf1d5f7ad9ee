import numpy as np
from sklearn.kernel_ridge import KernelRidge

from ctxdask.learners import kernel_ridge
from ctxdask.learners.kernel_ridge import fit_kernel_ridge, kernel_matrix


def test_with_every_row_as_an_anchor_it_is_scikit_learns(monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_BATCH", 64)
    random = np.random.default_rng(0)
    vectors = random.normal(size=(250, 12)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    known, new, targets = vectors[:200], vectors[200:], (vectors[:200, :2] > 0).astype(np.float32)
    expected = KernelRidge(0.3, kernel="rbf", gamma=1 / 0.8).fit(known, targets).predict(new)
    found = kernel_matrix(new, known) @ fit_kernel_ridge(known, targets, known)
    np.testing.assert_allclose(found, expected, atol=5e-3)
