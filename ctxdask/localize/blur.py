"""Smoothing and differencing of small maps, as products with cached matrices."""

from functools import lru_cache

import numpy as np


def blurred(maps: np.ndarray, sigma: float) -> np.ndarray:
    """Gaussian means over the last two axes, of the cells that exist."""
    return _gaussian(maps.shape[-2], sigma) @ maps @ _gaussian(maps.shape[-1], sigma).T


@lru_cache(maxsize=2048)
def _gaussian(cells: int, sigma: float) -> np.ndarray:
    distances = (np.arange(cells)[:, None] - np.arange(cells)) / sigma
    weights = np.exp(-0.5 * distances**2) * (np.abs(distances) < 4)  # cut before floats turn subnormal
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@lru_cache(maxsize=512)
def differences(cells: int, *, zero_outside: bool = False) -> np.ndarray:
    """The matrix of central differences. Past each end a map repeats, or is 0."""
    matrix = (np.eye(cells, k=1, dtype=np.float32) - np.eye(cells, k=-1, dtype=np.float32)) / 2
    if not zero_outside:
        matrix[0, 0] -= 0.5
        matrix[-1, -1] += 0.5
    return matrix
