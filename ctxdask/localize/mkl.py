"""Multiple kernel learning (Kloft, Brefeld, Sonnenburg and Zien 2011)."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.svm import SVC


class MultipleKernelSVM(BaseEstimator):
    """An SVM on ``sum_j weights_[j] * K_j``, for any number of precomputed kernels.

    Unless `weights` fixes them, the weights minimise the SVM's objective subject to ``|weights|_p = 1``. The
    SVM alternates with ``weights_j ~ |w_j| ^ (2 / (p + 1))``, where w_j is its part in kernel j.
    """

    def __init__(
        self, C: float = 1.0, p: float = 1.0, weights: Sequence[float] | None = None, max_iter: int = 30,
        tol: float = 3e-3,
    ) -> None:  # fmt: skip
        self.C = C
        self.p = p
        self.weights = weights
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, kernels: np.ndarray, y: np.ndarray) -> Self:
        """Fit on (kernels, n, n) matrices and n booleans, of which some are true and some false."""
        equal = np.full(len(kernels), len(kernels) ** (-1 / self.p))
        weights = equal if self.weights is None else np.asarray(self.weights, np.float64)
        for _ in range(self.max_iter if self.weights is None else 1):
            svm = SVC(C=self.C, kernel="precomputed").fit(np.tensordot(weights, kernels, 1), y)
            self.weights_, self.intercept_ = weights, float(svm.intercept_[0])
            self.dual_coef_ = np.zeros(len(y))
            self.dual_coef_[svm.support_] = svm.dual_coef_[0]
            squares = np.maximum(kernels @ self.dual_coef_ @ self.dual_coef_, 0)
            self.objective_ = float(np.abs(self.dual_coef_).sum() - weights @ squares / 2)
            lengths = (weights**2 * squares) ** (1 / (self.p + 1))
            if not lengths.any():
                break
            weights = lengths / np.linalg.norm(lengths, self.p)
            if np.abs(weights - self.weights_).max() < self.tol:
                break
        return self

    def decision_function(self, kernels: np.ndarray) -> np.ndarray:
        """Scores from (kernels, m, n) matrices between new and training examples."""
        return self.weights_ @ (kernels @ self.dual_coef_) + self.intercept_


def variance(kernel: np.ndarray) -> float:
    """The examples' variance in a kernel's feature space; 1 where they are all alike."""
    spread = float(np.diagonal(kernel).mean() - kernel.mean())
    return spread if spread > 1e-9 * abs(float(kernel.mean())) else 1.0
