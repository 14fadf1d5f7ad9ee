"""Smoothing and differencing of small maps, as products with cached matrices."""

from functools import lru_cache

import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.localize.lanes import LANES
from ctxdask.localize.tiles import COLUMNS, ROWS, copy_lanes, padded, tile_product

_REACH = 4  # in sigmas, well before floats turn subnormal


def blurred(maps: np.ndarray, sigma: float) -> np.ndarray:
    """float32 Gaussian means over the last two axes, of the cells that exist."""
    rows, columns = maps.shape[-2:]
    planes = np.ascontiguousarray(maps, np.float32).reshape(-1, rows, columns)
    down, across = _gaussian(rows, sigma)[0], _gaussian(columns, sigma)[1]
    return _between_bands(down, planes, across, int(_REACH * sigma))[: maps.size].reshape(maps.shape)


@lru_cache(maxsize=2048)
def _gaussian(cells: int, sigma: float) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and its transpose, padded to whole tiles."""
    distances = (np.arange(cells)[:, None] - np.arange(cells)) / sigma
    weights = np.exp(-0.5 * distances**2) * (np.abs(distances) < _REACH)
    matrix = np.pad((weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), (0, -cells % COLUMNS))
    return matrix, matrix.T.copy()


@kernel
def _between_bands(down: np.ndarray, planes: np.ndarray, across: np.ndarray, band: int) -> np.ndarray:
    """``down @ planes @ across``, flat, for matrices that are zero beyond `band` from their diagonals."""
    count, h, w = planes.shape
    out, stride = np.empty(planes.size + LANES, np.float32), padded(w, COLUMNS)
    plane, halfway = np.zeros((padded(h, ROWS), stride), np.float32), np.empty((h + ROWS, stride), np.float32)
    for number in range(count):
        for y in range(h):
            copy_lanes(planes, (number * h + y) * w, w, plane, y * stride)
        for y in range(0, h, ROWS):
            for x in range(0, w, COLUMNS):
                tile_product(down, plane, halfway, y, x, max(y - band, 0), min(y + ROWS + band, h), -np.inf)
        for y in range(0, h, ROWS):
            for x in range(0, w, COLUMNS):
                last = min(x + COLUMNS + band, w)
                tile_product(halfway, across, plane, y, x, max(x - band, 0), last, -np.inf)
        for y in range(h):
            copy_lanes(plane, y * stride, w, out, (number * h + y) * w)
    return out


@lru_cache(maxsize=512)
def differences(cells: int, *, zero_outside: bool = False) -> np.ndarray:
    """The matrix of central differences. Past each end a map repeats, or is 0."""
    matrix = (np.eye(cells, k=1, dtype=np.float32) - np.eye(cells, k=-1, dtype=np.float32)) / 2
    if not zero_outside:
        matrix[0, 0] -= 0.5
        matrix[-1, -1] += 0.5
    return matrix
