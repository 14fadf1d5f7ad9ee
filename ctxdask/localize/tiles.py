"""Small float32 matrix products, a tile at a time. BLAS cannot skip a band's zeros, or fuse two layers."""

from typing import Any

import numpy as np

from ctxdask.core.jit import inlined
from ctxdask.localize.lanes import LANES, add_product, load, load_some, spread, store

ROWS, COLUMNS = 4, 2 * LANES  # of a tile: eight sums keep both multipliers of a core busy


@inlined
def padded(count: int, step: int) -> int:
    return (count + step - 1) // step * step


@inlined
def tile_product(
    left: np.ndarray, right: np.ndarray, out: np.ndarray, row: int, column: int, first: int, last: int,
    least: float,
) -> None:  # fmt: skip
    """One tile of ``out = maximum(left[:, first:last] @ right[first:last], least)``. The tile must fit."""
    a = b = c = d = (spread(np.float32(0)), spread(np.float32(0)))
    for k in range(np.uint64(first), np.uint64(last)):
        at = np.intp(k) * right.shape[1] + column
        pair = load(right, at), load(right, at + LANES)
        a, b = _add(a, left[row, k], pair), _add(b, left[row + 1, k], pair)
        c, d = _add(c, left[row + 2, k], pair), _add(d, left[row + 3, k], pair)
    floor = spread(np.float32(least))
    _keep(out, row, column, a, floor)
    _keep(out, row + 1, column, b, floor)
    _keep(out, row + 2, column, c, floor)
    _keep(out, row + 3, column, d, floor)


@inlined
def _add(sums: Any, factor: float, pair: Any) -> Any:
    return add_product(sums[0], spread(factor), pair[0]), add_product(sums[1], spread(factor), pair[1])


@inlined
def _keep(out: np.ndarray, row: int, column: int, sums: Any, floor: Any) -> None:
    store(out, row * out.shape[1] + column, max(floor, sums[0]))
    store(out, row * out.shape[1] + column + LANES, max(floor, sums[1]))


@inlined
def copy_lanes(source: np.ndarray, start: int, count: int, target: np.ndarray, at: int) -> None:
    """Copy `count` items, and zeros up to the next whole set of lanes."""
    for step in range(0, count, LANES):
        store(target, at + step, load_some(source, start + step, count - step))
