"""The chi-squared distance between histograms, for the paper's global kernel."""

import numpy as np

from ctxdask.core.jit import fast_kernel


@fast_kernel
def chi_squared_distances(histogram: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``sum((a - b)^2 / (a + b))`` from a float32 histogram to each row of `others`."""
    distances = np.empty(len(others))
    for row in range(len(others)):
        total = np.float32(0)
        for k in range(len(histogram)):
            a, b = histogram[k], others[row, k]
            total += (a - b) * (a - b) / (a + b + np.float32(1e-20))
        distances[row] = total
    return distances
