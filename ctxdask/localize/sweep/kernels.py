"""The compiled sweep: split ranges of widths, best bound first, and score the blocks that are not pruned."""

import math

import numpy as np

from ctxdask.core.jit import borrowed, inlined, kernel
from ctxdask.core.simd import SHORT_LANES
from ctxdask.localize.maxbox.constraints import LOWEST, Best, Box, exceeds_iou, initial_best, leaves, unpack
from ctxdask.localize.maxbox.integral import ORIGIN, integrate_kernel, summed_score
from ctxdask.localize.sweep.blocks import Avoiding, Scoring, can_prune, sweep_gap
from ctxdask.localize.sweep.bounds import BLOCK, gains_bound, gap_bound, profile

_RANGES = 8  # of widths, at the start
_DEEPEST = 16  # the most sets that splitting adds at a time
# The columns of a pending set of boxes: its first left edge, least width, number of widths (a power of
# two), its bound, and then its bound at each gap.
_X, _NARROW, _COUNT, _BOUND, _GAPS = range(5)


@kernel
def search(
    sums: np.ndarray, signed: np.ndarray, unit: float, w: int, theta: float, sizes: np.ndarray,
    tree: np.ndarray, avoid: np.ndarray, max_iou: float, floor: float, bound_only: bool,
) -> Best:  # fmt: skip
    """The best allowed box that reaches `floor`, or NOTHING; with `bound_only`, a bound on its score."""
    h = sums.shape[1] - 1
    work = np.zeros((5, 3 * (h + BLOCK), SHORT_LANES), np.int16)
    pool = np.empty((_RANGES * (w // SHORT_LANES + 1) + _DEEPEST, _GAPS + (h + BLOCK - 1) // BLOCK))
    return _search(sums, signed, unit, w, theta, sizes, tree, avoid, max_iou, floor, bound_only, work, pool)


@kernel
def _search(
    sums: np.ndarray, signed: np.ndarray, unit: float, w: int, theta: float, sizes: np.ndarray,
    tree: np.ndarray, avoid: np.ndarray, max_iou: float, floor: float, bound_only: bool, work: np.ndarray,
    pool: np.ndarray,
) -> Best:  # fmt: skip
    signed, work, pool = borrowed(signed), borrowed(work), borrowed(pool)
    scoring, avoiding = (borrowed(sums), w, theta, borrowed(sizes)), (borrowed(avoid), max_iou)
    h, gaps, widths = sums.shape[1] - 1, pool.shape[1] - _GAPS, leaves(w)
    best = initial_best(max(floor, _whole_map(scoring, avoiding)))
    fresh, used = 0, _start(pool, w)
    while True:
        for slot in range(fresh, used):
            x, narrow, count = int(pool[slot, _X]), int(pool[slot, _NARROW]), int(pool[slot, _COUNT])
            strips, node = (x, narrow, min(narrow + count - 1, w - x)), (widths + narrow - 1) // count
            gains, most, first = unit * gains_bound(signed, w, theta, strips), -np.inf, 0
            for gap in range(gaps):
                bound, size = -np.inf, tree[gap, node] if sizes.size else 0.0
                if min(size + gains, pool[slot, _GAPS + gap]) >= best[0]:
                    if most == -np.inf:
                        profile(signed, w, theta, strips, work)
                    bound = size + unit * gap_bound(work, h, w, theta, strips, gap)
                pool[slot, _GAPS + gap] = bound
                if bound > most:
                    most, first = bound, gap
            pool[slot, _BOUND] = most if count > 1 else -np.inf
            for turn in range(gaps if count == 1 and most >= best[0] else 0):  # the best gap goes first
                gap = turn - (turn <= first) if turn else first
                if pool[slot, _GAPS + gap] >= best[0]:
                    size = tree[gap, node] if sizes.size else 0.0
                    best = sweep_gap(scoring, avoiding, work, unit, size, strips, gap, best)
        used = _choose(pool, used, best)
        if not used or bound_only:
            return (pool[used - 1, _BOUND] if used else best[0]), best[1]
        fresh, used = used - 1, _split(pool, used, w)


@inlined
def _whole_map(scoring: Scoring, avoiding: Avoiding) -> float:
    """The score of the whole map as a box, or -inf if that is not allowed: a free lower bound."""
    (sums, w, _, sizes), (avoid, max_iou) = scoring, avoiding
    h = sums.shape[1] - 1
    if exceeds_iou(avoid, 0, len(avoid), max_iou, (0, 0, w, h), (0, 0, w, h)):
        return -np.inf
    score = sums[0, h, ORIGIN + w] + (sums[1, h, ORIGIN + w] if len(sums) == 2 else 0.0)
    return score + (sizes[h, w] if sizes.size else 0.0)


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
    """Drop the pruned sets, put the most promising of the narrowest last, and return how many are left."""
    while used:
        first = chosen = used - 1
        while first and pool[first - 1, _COUNT] == pool[first, _COUNT]:
            first -= 1
            if pool[first, _BOUND] >= pool[chosen, _BOUND]:
                chosen = first
        _swap(pool, chosen, used - 1)
        if not can_prune(pool[used - 1, _BOUND], int(pool[used - 1, _X]), 0, best):
            break
        used = first if pool[used - 1, _BOUND] < best[0] else used - 1
    return used


@inlined
def _split(pool: np.ndarray, used: int, w: int) -> int:
    """Split the last set's widths, and return how many sets there now are."""
    last, count = used - 1, int(pool[used - 1, _COUNT])
    part = count // 2
    pool[last, _COUNT] = part
    for step in range(part, min(count, w + 1 - int(pool[last, _X] + pool[last, _NARROW])), part):
        for column in range(pool.shape[1]):
            pool[used, column] = pool[last, column]
        pool[used, _NARROW] += step
        used += 1
    return used


@inlined
def _swap(pool: np.ndarray, first: int, second: int) -> None:
    for column in range(pool.shape[1]):
        pool[first, column], pool[second, column] = pool[second, column], pool[first, column]


@kernel
def best_ringed_box(box: np.ndarray, ring: np.ndarray, theta: float) -> tuple[float, Box]:
    """The best (score, box) of a map with a ring and no limits. The score is NaN if a weight is not finite.

    This is one kernel because each call from Python costs a tenth of a search.
    """
    sums, signed, unit = integrate_kernel(box, ring, True)
    if unit < 0:
        return math.nan, (0, 0, 0, 0)
    nothing = np.empty((0, 4))  # no size scores, and no box to avoid
    key = search(sums, signed, unit, box.shape[1], theta, nothing, nothing, nothing, 1.0, LOWEST, False)[1]
    x0, y0, x1, y1 = unpack(key)
    return summed_score(box, ring, theta, x0, y0, x1, y1), (x0, y0, x1, y1)
