"""The context SVM, and priors at six scales."""

from typing import Self

import numpy as np

from ctxdask.learners.base import Estimator

SCALES = np.array([4, 2, 1.5, 1, 0.5, 0.25])


def to_unit(standardised: np.ndarray) -> np.ndarray:
    """The paper's robust mapping to [0, 1]: ``(clip(z / 3, -1, 1) + 1) / 2``."""
    return np.minimum(np.maximum(standardised / 6 + 0.5, 0), 1)


class ContextSVM(Estimator):
    """A linear SVM with balanced classes, whose output has mean 0 and deviation 1 on its training data.

    The features are centred and share one scale. `c` weighs the mean squared hinge loss of each example.
    """

    def __init__(self, c: float = 0.1) -> None:
        self.c = c

    def fit(self, vectors: np.ndarray, is_object: np.ndarray) -> Self:
        """Learn from (n, d) vectors. Without both classes, every output is 0."""
        from sklearn.svm import LinearSVC

        self.coef_, self.intercept_ = np.zeros(vectors.shape[1]), 0.0
        objects = np.count_nonzero(is_object)
        if not 0 < objects < len(vectors):
            return self
        mean = vectors.mean(axis=0, dtype=np.float64)
        centred = vectors - mean
        centred /= max(np.sqrt(np.vdot(centred, centred) / len(centred)), 1e-9)
        weights = {True: 1.0, False: objects / (len(vectors) - objects)}
        svm = LinearSVC(C=self.c, dual=False, tol=1e-2, class_weight=weights)
        direction = svm.fit(centred, np.asarray(is_object, bool)).coef_[0]
        spread = np.std(vectors @ direction)
        if spread > 1e-9:
            self.coef_ = direction / spread
            self.intercept_ = float(-mean @ self.coef_)
        return self

    def decision_function(self, vectors: np.ndarray) -> np.ndarray:
        """The standardised output."""
        return vectors @ self.coef_ + self.intercept_


def scale_shares(scale: float) -> np.ndarray:
    """The share of each of `SCALES` in the prior between two. At 2.5 it is ``0.25 p(4) + 0.75 p(2)``."""
    return np.array([np.interp(scale, SCALES[::-1], one_hot[::-1]) for one_hot in np.eye(len(SCALES))])
