"""Small float32 matrix products, a tile at a time. BLAS cannot skip a band's zeros, or fuse two layers."""

from typing import Any

import numpy as np

from ctxdask.core.jit import inlined
from ctxdask.localize.lanes import LANES, add_product, load, load_some, spread, store

Matrix = tuple[np.ndarray, int, int]  # items, where the first row starts, and the step to the next row

ROWS, COLUMNS = 4, 2 * LANES  # of a tile: eight sums keep both multipliers of a core busy


@inlined
def padded(count: int, step: int) -> int:
    return (count + step - 1) // step * step


@inlined
def tile_product(
    left: Matrix, right: Matrix, out: np.ndarray, row: int, column: int, first: int, last: int, least: float
) -> None:
    """One tile of ``out = maximum(left[:, first:last] @ right[first:last], least)``. The tile must fit."""
    (factors, start, step), (items, origin, stride) = left, right
    a = b = c = d = (spread(np.float32(0)), spread(np.float32(0)))
    for k in range(first, last):
        at, factor = origin + k * stride + column, start + row * step + k
        pair = load(items, at), load(items, at + LANES)
        a, b = _add(a, factors, factor, pair), _add(b, factors, factor + step, pair)
        c, d = _add(c, factors, factor + 2 * step, pair), _add(d, factors, factor + 3 * step, pair)
    floor = spread(np.float32(least))
    _keep(out, row, column, a, floor)
    _keep(out, row + 1, column, b, floor)
    _keep(out, row + 2, column, c, floor)
    _keep(out, row + 3, column, d, floor)


@inlined
def _add(sums: Any, factors: np.ndarray, at: int, pair: Any) -> Any:
    factor = spread(factors.flat[np.uint64(at)])
    return add_product(sums[0], factor, pair[0]), add_product(sums[1], factor, pair[1])


@inlined
def _keep(out: np.ndarray, row: int, column: int, sums: Any, floor: Any) -> None:
    store(out, row * out.shape[1] + column, max(floor, sums[0]))
    store(out, row * out.shape[1] + column + LANES, max(floor, sums[1]))


@inlined
def copy_lanes(source: np.ndarray, start: int, count: int, target: np.ndarray, at: int) -> None:
    """Copy `count` items, and zeros up to the next whole set of lanes."""
    for step in range(0, count, LANES):
        store(target, at + step, load_some(source, start + step, count - step))
