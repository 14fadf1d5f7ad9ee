"""Blurs and differences of small maps, as products with banded matrices.

The products are computed in tiles, which can skip the zeros outside a band and fuse two layers of the
network. benchmarks/small_kernels.py times them beside OpenCV and BLAS.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from ctxdask.core.jit import inlined, kernel
from ctxdask.core.simd import LANES, broadcast, extract, fma, load, masked_load, padded, store

_REACH = 4  # in sigmas, well before floats turn subnormal

Matrix = tuple[np.ndarray, int, int]  # items, where the first row starts, and the step to the next row

ROWS, COLUMNS = 4, 2 * LANES  # of a tile: eight sums keep both multipliers of a core busy


def normalized_blur(maps: np.ndarray, sigma: float) -> np.ndarray:
    """A float32 Gaussian blur over the last two axes, with the weights renormalised at the border."""
    planes = np.ascontiguousarray(maps, np.float32).reshape(-1, *maps.shape[-2:])
    out = np.empty_like(planes)
    blur_into(planes, sigma, 1.0, out)
    return out.reshape(maps.shape)


@kernel
def blur_into(planes: np.ndarray, sigma: float, gain: float, out: np.ndarray) -> None:
    """``out = gain * normalized_blur(planes, sigma)``, for (n, h, w) arrays, which may be the same one."""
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
                broadcast(np.float32(1 / (before[centre - y + h] - before[centre - y]))),
                (number * h + y) * w,
            )
            for step in range(0, w - LANES + 1, LANES):
                store(out, at + step, load(plane, y * stride + step) * down * load(across, step))
            for x in range(w - w % LANES, w):
                out[number, y, x] = plane[y, x] * extract(down, 0) * across[x]


@lru_cache(maxsize=512)
def differences(cells: int, *, zero_outside: bool = False) -> np.ndarray:
    """The matrix of central differences. Past each end a map repeats, or is 0."""
    matrix = (np.eye(cells, k=1, dtype=np.float32) - np.eye(cells, k=-1, dtype=np.float32)) / 2
    if not zero_outside:
        matrix[0, 0] -= 0.5
        matrix[-1, -1] += 0.5
    return matrix


@inlined
def tile_product(
    left: Matrix, right: Matrix, out: np.ndarray, row: int, column: int, first: int, last: int, least: float
) -> None:
    """One tile of ``out = maximum(left[:, first:last] @ right[first:last], least)``. The tile must fit."""
    (factors, start, step), (items, origin, stride) = left, right
    a = b = c = d = (broadcast(np.float32(0)), broadcast(np.float32(0)))
    for k in range(first, last):
        at, factor = origin + k * stride + column, start + row * step + k
        pair = load(items, at), load(items, at + LANES)
        a, b = _add(a, factors, factor, pair), _add(b, factors, factor + step, pair)
        c, d = _add(c, factors, factor + 2 * step, pair), _add(d, factors, factor + 3 * step, pair)
    floor = broadcast(np.float32(least))
    _keep(out, row, column, a, floor)
    _keep(out, row + 1, column, b, floor)
    _keep(out, row + 2, column, c, floor)
    _keep(out, row + 3, column, d, floor)


@inlined
def _add(sums: Any, factors: np.ndarray, at: int, pair: Any) -> Any:
    factor = broadcast(factors.flat[np.uint64(at)])
    return fma(sums[0], factor, pair[0]), fma(sums[1], factor, pair[1])


@inlined
def _keep(out: np.ndarray, row: int, column: int, sums: Any, floor: Any) -> None:
    store(out, row * out.shape[1] + column, max(floor, sums[0]))
    store(out, row * out.shape[1] + column + LANES, max(floor, sums[1]))


@inlined
def copy_lanes(source: np.ndarray, start: int, count: int, target: np.ndarray, at: int) -> None:
    """Copy `count` items, and zeros up to the next whole set of lanes."""
    for step in range(0, count, LANES):
        store(target, at + step, masked_load(source, start + step, count - step))
