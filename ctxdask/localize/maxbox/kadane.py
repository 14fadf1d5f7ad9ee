"""The best box without a ring or limits: Kadane's algorithm, on only the strips of columns that may win."""

from typing import Any

import numpy as np

from ctxdask.core.jit import borrowed, inlined, kernel
from ctxdask.core.simd import LANES, broadcast, load, mask_ge, store
from ctxdask.localize.maxbox.constraints import Best, Box, initial_best, pack, unpack
from ctxdask.localize.maxbox.integral import ORIGIN, integrate_kernel, summed_score


@kernel
def best_plain_box(weights: np.ndarray) -> tuple[float, Box]:
    """The best (score, box); the score is NaN if a weight is not finite.

    A strip's best is at most that of the strip without its first or last column plus that column's best.
    """
    no_ring = np.empty((0, 0))
    sums, _, unit = integrate_kernel(weights, no_ring, False)
    if unit < 0:
        return np.nan, (0, 0, 0, 0)
    w = weights.shape[1]
    table = np.zeros((3, w + LANES + 1))  # by left edge: each column's best; bounds at this width; scratch
    x0, y0, x1, y1 = unpack(_best_strip(sums, w, table)[1])
    return summed_score(weights, no_ring, 0.0, x0, y0, x1, y1), (x0, y0, x1, y1)


@kernel
def _best_strip(sums: np.ndarray, w: int, table: np.ndarray) -> Best:
    sums, table = borrowed(sums), borrowed(table)
    row, best = table.shape[1], initial_best(-np.inf)
    for width in (w, w // 2 + 1):  # a good box, found early, rules out most strips
        for x in range(0, w + 1 - width, LANES):
            best = _improved(sums, w, x, width, _strip_scores(sums, x, width), table, best)
    for width in range(1, w + 1):
        for x in range(0, w + 1 - width, LANES):
            shorter = load(table, row + x) + load(table, x + width - 1)
            bounds = min(shorter, load(table, x) + load(table, row + x + 1))
            if width == 1 or mask_ge(bounds, broadcast(best[0])) & _fitting(w, x, width):
                bounds = _strip_scores(sums, x, width)
                best = _improved(sums, w, x, width, bounds, table, best)
            store(table, row + x, bounds)
            if width == 1:
                store(table, x, bounds)
    return best


@inlined
def _fitting(w: int, x: int, width: int) -> int:
    """The bit mask of the lanes whose strips fit in the map."""
    return (1 << min(w + 1 - x - width, LANES)) - 1


@inlined
def _strip_scores(sums: np.ndarray, x: int, width: int) -> Any:
    """The best score in each of eight neighbouring strips."""
    lowest, most = broadcast(0.0), broadcast(-np.inf)
    for y in range(1, sums.shape[1]):
        left = y * sums.shape[2] + ORIGIN + x
        down = load(sums, left + width) - load(sums, left)
        most, lowest = max(most, down - lowest), min(lowest, down)
    return most


@inlined
def _improved(
    sums: np.ndarray, w: int, x: int, width: int, scores: Any, table: np.ndarray, best: Best
) -> Best:
    """The better of `best` and these strips' first best box."""
    lanes, score, left = mask_ge(scores, broadcast(best[0])) & _fitting(w, x, width), -np.inf, 0
    if not lanes:
        return best
    store(table, 2 * table.shape[1], scores)
    for lane in range(LANES):
        if lanes >> lane & 1 and table[2, lane] > score:
            score, left = table[2, lane], x + lane
    if score == best[0] and left > unpack(best[1])[0]:
        return best
    lowest, top = 0.0, 0
    for y in range(1, sums.shape[1]):
        down = sums[0, y, ORIGIN + left + width] - sums[0, y, ORIGIN + left]
        if down - lowest == score:
            break
        if down < lowest:
            lowest, top = down, y
    key = pack(left, top, left + width, y)
    return (score, key) if score > best[0] or key < best[1] else best
