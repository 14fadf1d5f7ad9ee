"""Kernel ridge regression on unit vectors, with a subset of them as the basis (Nystroem's method)."""

import numpy as np
from scipy import linalg

_BANDWIDTH = 0.4
_RIDGE = 0.3
_BATCH = 4096


def kernel_matrix(vectors: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The (n, m) Gaussian kernel of float32 unit vectors."""
    return np.exp((vectors @ anchors.T - 1) / np.float32(_BANDWIDTH))


def fit_kernel_ridge(vectors: np.ndarray, targets: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The float32 (anchors, targets) coefficients that multiply `kernel_matrix`. Time is linear in rows."""
    gram = _RIDGE * kernel_matrix(anchors, anchors).astype(np.float64) + 1e-3 * np.eye(len(anchors))
    moments = np.zeros((len(anchors), targets.shape[1]))
    for start in range(0, len(vectors), _BATCH):
        similarity = kernel_matrix(vectors[start : start + _BATCH], anchors)
        # Centred, since float32 would lose the small differences beside the large common part.
        mean = similarity.mean(axis=0)
        moments += similarity.T @ targets[start : start + _BATCH]
        similarity -= mean
        gram += similarity.T @ similarity + len(similarity) * np.outer(mean.astype(np.float64), mean)
    return linalg.lu_solve(linalg.lu_factor(gram), moments).astype(np.float32) if len(gram) else moments
