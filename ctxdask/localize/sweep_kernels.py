"""The compiled search: halve ranges of widths, the better half first, and sweep the blocks that survive."""

import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.localize.inlined import inlined
from ctxdask.localize.lanes import SHORT_LANES
from ctxdask.localize.limits import LOWEST, NOTHING, Best, leaves
from ctxdask.localize.sweep_blocks import hopeless, sweep_gap
from ctxdask.localize.sweep_bounds import (
    BLOCK,
    gap_bound,
    profile,
)

_RANGES = 8  # of widths, at the start
_DEEPEST = 16  # halvings
# The columns of a set of boxes that waits: its first left edge, least width, number of widths (a power of
# two), its bound, and then its bound at each gap.
_X, _NARROW, _COUNT, _BOUND, _GAPS = range(5)


@kernel
def search(
    sums: np.ndarray, signed: np.ndarray, unit: float, w: int, theta: float, sizes: np.ndarray,
    tree: np.ndarray, avoid: np.ndarray, max_iou: float, floor: float, bound_only: bool,
) -> Best:  # fmt: skip
    """The best allowed box that reaches `floor`, or NOTHING; with `bound_only`, a bound on its score."""
    h, scoring, avoiding = sums.shape[1] - 1, (sums, w, theta, sizes), (avoid, max_iou)
    gaps, widths = (h + BLOCK - 1) // BLOCK, leaves(w)
    work = np.zeros((5, 3 * (h + BLOCK), SHORT_LANES), np.int16)
    pool = np.empty((_RANGES * (w // SHORT_LANES + 1) + _DEEPEST, _GAPS + gaps))
    best, fresh, used = (max(floor, LOWEST), np.int64(NOTHING)), 0, _start(pool, w)
    while True:
        for slot in range(fresh, used):
            x, narrow, count = int(pool[slot, _X]), int(pool[slot, _NARROW]), int(pool[slot, _COUNT])
            strips, node = (x, narrow, min(narrow + count - 1, w - x)), (widths + narrow - 1) // count
            profile(signed, w, theta, strips, work)
            most, first = -np.inf, 0
            for gap in range(gaps):
                bound = tree[gap, node] if sizes.size else 0.0
                if bound == -np.inf or pool[slot, _GAPS + gap] < best[0]:
                    bound = -np.inf
                else:
                    bound += unit * gap_bound(work, h, w, theta, strips, gap)
                pool[slot, _GAPS + gap] = bound
                if bound > most:
                    most, first = bound, gap
            pool[slot, _BOUND] = most if count > 1 else -np.inf
            for turn in range(gaps if count == 1 and most >= best[0] else 0):
                gap = turn - (turn <= first) if turn else first
                if pool[slot, _GAPS + gap] >= best[0]:
                    size = tree[gap, node] if sizes.size else 0.0
                    best = sweep_gap(scoring, avoiding, work, unit, size, strips, gap, best)
        used = _choose(pool, used, best)
        if not used or bound_only:
            return (pool[used - 1, _BOUND] if used else best[0]), best[1]
        fresh, used = used - 1, _halve(pool, used, w)


@inlined
def _start(pool: np.ndarray, w: int) -> int:
    """Put every box in the pool, and return how many sets that takes."""
    used, count = 0, max(leaves(w) // _RANGES, 2)
    for x in range(0, w, SHORT_LANES):
        for narrow in range(1, w - x + 1, count):
            for column in range(pool.shape[1]):
                pool[used, column] = np.inf
            pool[used, _X], pool[used, _NARROW], pool[used, _COUNT] = x, narrow, count
            used += 1
    return used


@inlined
def _choose(pool: np.ndarray, used: int, best: Best) -> int:
    """Drop hopeless sets, put the most promising of the narrowest last, and return how many are left."""
    slot = chosen = 0
    while slot < used:
        if hopeless(pool[slot, _BOUND], int(pool[slot, _X]), 0, best):
            used -= 1
            _swap(pool, slot, used)
            continue
        count, bound = pool[chosen, _COUNT], pool[chosen, _BOUND]
        if pool[slot, _COUNT] < count or (pool[slot, _COUNT] == count and pool[slot, _BOUND] > bound):
            chosen = slot
        slot += 1
    _swap(pool, chosen, max(used - 1, 0))
    return used


@inlined
def _halve(pool: np.ndarray, used: int, w: int) -> int:
    """Split the last set's widths, and return how many sets there now are."""
    pool[used - 1, _COUNT] /= 2
    for column in range(pool.shape[1]):
        pool[used, column] = pool[used - 1, column]
    pool[used, _NARROW] += pool[used, _COUNT]
    return used + (pool[used, _X] + pool[used, _NARROW] <= w)


@inlined
def _swap(pool: np.ndarray, first: int, second: int) -> None:
    for column in range(pool.shape[1]):
        pool[first, column], pool[second, column] = pool[second, column], pool[first, column]
