"""Smoothing and differencing of small maps, as products with banded matrices."""

import math
from functools import lru_cache

import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.localize.lanes import LANES, load, pick, spread, store
from ctxdask.localize.tiles import COLUMNS, ROWS, copy_lanes, padded, tile_product

_REACH = 4  # in sigmas, well before floats turn subnormal


def blurred(maps: np.ndarray, sigma: float) -> np.ndarray:
    """float32 Gaussian means over the last two axes, of the cells that exist."""
    planes = np.ascontiguousarray(maps, np.float32).reshape(-1, *maps.shape[-2:])
    out = np.empty_like(planes)
    blur_into(planes, sigma, 1.0, out)
    return out.reshape(maps.shape)


@kernel
def blur_into(planes: np.ndarray, sigma: float, gain: float, out: np.ndarray) -> None:
    """``out = gain * blurred(planes)``, for (n, h, w) arrays, which may be the same one."""
    count, h, w = planes.shape
    centre, stride = max(h, w) + COLUMNS, padded(w, COLUMNS)
    band = min(math.ceil(_REACH * sigma) - 1, max(h, w) - 1)
    taps, before = np.zeros(2 * centre, np.float32), np.zeros(2 * centre + 1)
    for distance in range(band + 1):
        taps[centre - distance] = taps[centre + distance] = math.exp(-0.5 * (distance / sigma) ** 2)
    for tap in range(len(taps)):
        before[tap + 1] = before[tap] + taps[tap]
    gaussian = taps, centre, -1  # each row of the matrix is the one above, shifted
    plane, halfway = np.zeros((h + ROWS, stride), np.float32), np.empty((h + ROWS, stride), np.float32)
    source, between, across = (plane, 0, stride), (halfway, 0, stride), np.empty(w, np.float32)
    for x in range(w):
        across[x] = gain / (before[centre - x + w] - before[centre - x])
    for number in range(count):
        for y in range(h):
            copy_lanes(planes, (number * h + y) * w, w, plane, y * stride)
        for y in range(0, h, ROWS):
            for x in range(0, w, COLUMNS):
                first, last = max(y - band, 0), min(y + ROWS + band, h)
                tile_product(gaussian, source, halfway, y, x, first, last, -np.inf)
        for y in range(0, h, ROWS):
            for x in range(0, w, COLUMNS):
                first, last = max(x - band, 0), min(x + COLUMNS + band, w)
                tile_product(between, gaussian, plane, y, x, first, last, -np.inf)
        for y in range(h):
            down, at = (
                spread(np.float32(1 / (before[centre - y + h] - before[centre - y]))),
                (number * h + y) * w,
            )
            for step in range(0, w - LANES + 1, LANES):
                store(out, at + step, load(plane, y * stride + step) * down * load(across, step))
            for x in range(w - w % LANES, w):
                out[number, y, x] = plane[y, x] * pick(down, 0) * across[x]


@lru_cache(maxsize=512)
def differences(cells: int, *, zero_outside: bool = False) -> np.ndarray:
    """The matrix of central differences. Past each end a map repeats, or is 0."""
    matrix = (np.eye(cells, k=1, dtype=np.float32) - np.eye(cells, k=-1, dtype=np.float32)) / 2
    if not zero_outside:
        matrix[0, 0] -= 0.5
        matrix[-1, -1] += 0.5
    return matrix
