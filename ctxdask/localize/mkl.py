"""Multiple kernel learning (Kloft, Brefeld, Sonnenburg and Zien 2011)."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.svm import SVC


class MultipleKernelSVM(BaseEstimator):
    """An SVM on a learned weighted sum of any number of precomputed kernels.

    The weights minimise the SVM's objective subject to ``|weights|_p = 1`` (Kloft, Brefeld, Sonnenburg and
    Zien 2011). Fitting the SVM alternates with the update ``weights_j ~ |w_j| ^ (2 / (p + 1))``, where
    ``w_j`` is the SVM's weight vector in kernel j.

    Parameters
    ----------
    C : float
        The SVM's penalty on errors.
    p : float
        The norm of the kernel weights, 1 or more. At 1 they sum to 1 and tend to be sparse.
    weights : sequence of float, optional
        Fixed kernel weights, in place of learned ones.
    max_iter : int
        The most alternations.
    tol : float
        Stop when no weight changes by this much.

    Attributes
    ----------
    weights_ : ndarray of shape (n_kernels,)
        The kernel weights.
    dual_coef_ : ndarray of shape (n,)
        Each training example's signed coefficient; 0 unless it is a support vector.
    intercept_, objective_ : float
        The SVM's intercept, and its dual objective.

    Examples
    --------
    >>> useful, useless = np.array([-2.0, -1, 1, 2]), np.array([1.0, -1, -1, 1])
    >>> kernels = np.array([np.outer(useful, useful), np.outer(useless, useless)])
    >>> svm = MultipleKernelSVM().fit(kernels, useful > 0)
    >>> svm.weights_.round(2).tolist(), (svm.decision_function(kernels) > 0).tolist()
    ([1.0, 0.0], [False, False, True, True])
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
        """Fit the SVM and the kernel weights.

        Parameters
        ----------
        kernels : ndarray of shape (n_kernels, n, n)
            The kernel matrices of the training examples.
        y : ndarray of bool, shape (n,)
            The classes. Both must occur.

        Returns
        -------
        MultipleKernelSVM
            This estimator.
        """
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
        """Score new examples.

        Parameters
        ----------
        kernels : ndarray of shape (n_kernels, m, n)
            The kernels between m new examples and the n training examples.

        Returns
        -------
        ndarray of shape (m,)
            The margins, which are positive for the true class.
        """
        return self.weights_ @ (kernels @ self.dual_coef_) + self.intercept_


def variance(kernel: np.ndarray) -> float:
    """The examples' variance in a kernel's feature space; 1 where they are all alike."""
    spread = float(np.diagonal(kernel).mean() - kernel.mean())
    return spread if spread > 1e-9 * abs(float(kernel.mean())) else 1.0
