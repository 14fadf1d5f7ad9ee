"""Exact scores for the boxes of one width that the bounds could not rule out."""

from typing import Any

import numpy as np

from ctxdask.core.jit import inlined
from ctxdask.core.simd import LANES, SHORT_LANES, broadcast, extract, load, mask_ge, reduce_max
from ctxdask.localize.maxbox.constraints import Best, exceeds_iou, pack
from ctxdask.localize.maxbox.integral import ORIGIN, ring_reach
from ctxdask.localize.sweep.bounds import (
    BLOCK,
    LEAST,
    MOST,
    SLACK,
    Rows,
    Strips,
    block_bound,
    inside,
    reaches,
    rough_scores,
)

# The integral images, the map's width, theta, and the size scores.
Scoring = tuple[np.ndarray, int, float, np.ndarray]
Avoiding = tuple[np.ndarray, float]  # boxes, and the largest IoU with them

_ALL_LANES = (1 << SHORT_LANES) - 1


@inlined
def can_prune(bound: float, x: int, y: int, best: Best) -> bool:
    """Whether no box from (x, y) on that scores at most `bound` can win."""
    return bound < best[0] or (bound == best[0] and pack(x, y, x, y) > best[1])


@inlined
def sweep_gap(
    scoring: Scoring, avoiding: Avoiding, work: np.ndarray, unit: float, size: float, strips: Strips,
    gap: int, best: Best,
) -> Best:  # fmt: skip
    """Improve `best` from the blocks with this gap, whose size scores are at most `size`."""
    (sums, w, theta, _), (x, width, _) = scoring, strips
    h = sums.shape[1] - 1
    (near, far), needed = reaches(theta, h, gap), _units_needed(best[0], size, unit)
    for block in range((h + BLOCK - 1) // BLOCK - gap):
        top, bottom = BLOCK * block, BLOCK * (block + gap) + 1
        bounds = inside(block_bound(work, h, block, gap, near, far), w, strips)
        live = mask_ge(bounds, broadcast(needed))
        if not live or can_prune(size + unit * (reduce_max(bounds) + SLACK), x, top, best):
            continue
        live &= _open_lanes(avoiding, x, width, top + BLOCK - 1, bottom, 2 * BLOCK - 2)
        for y1 in range(bottom, min(bottom + BLOCK, h + 1) if live else 0):
            for y0 in range(top, min(top + BLOCK, y1)):
                reach = ring_reach(theta, y1 - y0)
                rows = max(y0 - reach, 0), y0, y1, min(y1 + reach, h)
                lanes = live & mask_ge(rough_scores(work, h, rows), broadcast(needed))
                if lanes and (lanes := lanes & _open_lanes(avoiding, x, width, y0, y1, 0)):
                    best = _best_lane(scoring, avoiding, x, width, rows, lanes, best)
                    needed = _units_needed(best[0], size, unit)
    return best


@inlined
def _units_needed(floor: float, size: float, unit: float) -> np.int16:
    """A block whose bound is below this cannot reach the floor, whatever the rounding."""
    needed = (floor - size - 1e-15 * (abs(floor) + abs(size))) / max(unit, 1e-300) - SLACK - 1
    return np.int16(min(max(needed, LEAST + 1), MOST))


@inlined
def _open_lanes(avoiding: Avoiding, x: int, width: int, y0: int, y1: int, play: int) -> int:
    """Bits of the strips that may hold an allowed box over rows y0 to y1 and up to `play` more."""
    (avoid, max_iou), lanes = avoiding, -1
    for row in range(len(avoid)):
        left, top, right, bottom = avoid[row, 0], avoid[row, 1], avoid[row, 2], avoid[row, 3]
        down = min(bottom, y1) - max(top, y0)
        if down > 0:
            # The most columns that may be shared, rounded up: when in doubt, `exceeds_iou` decides.
            areas = width * (y1 - y0 + play) + (right - left) * (bottom - top)
            most = max_iou * areas / (down * (1 + max_iou)) + 1e-6
            if 0 < most < min(width, right - left):
                first = int(min(max(left + most - width - x + 1, 0.0), SHORT_LANES))
                after = int(min(max(x + SHORT_LANES - right + most, 0.0), SHORT_LANES))
                lanes &= ~(-1 << first & _ALL_LANES >> after)
    return lanes


@inlined
def _best_lane(
    scoring: Scoring, avoiding: Avoiding, x: int, width: int, rows: Rows, lanes: int, best: Best
) -> Best:
    """Score the boxes in these lanes exactly."""
    (sums, w, theta, sizes), (avoid, max_iou), (above, y0, y1, below) = scoring, avoiding, rows
    (score, key), reach = best, ring_reach(theta, width)
    size = sizes[y1 - y0, width] if sizes.size else 0.0
    for first in range(x, x + SHORT_LANES, LANES):
        eight, lanes = lanes & (1 << LANES) - 1, lanes >> LANES
        if not eight:
            continue
        scores = _sums(sums, 0, first, y0, first + width, y1)
        if len(sums) == 2:
            scores = scores + _sums(
                sums, 1, max(first - reach, 1 - LANES), above, min(first + width + reach, w), below
            )
        scores = scores + broadcast(size)
        may_tie = pack(first, y0, first + width, y1) < key
        eight &= mask_ge(scores, broadcast(score)) if may_tie else ~mask_ge(broadcast(score), scores)
        for lane in range(LANES if eight else 0):
            own, box = extract(scores, lane), (first + lane, y0, first + lane + width, y1)
            better = eight >> lane & 1 and (own > score or (own == score and pack(*box) < key))
            if better and not exceeds_iou(avoid, 0, len(avoid), max_iou, box, box):
                score, key = own, pack(*box)
    return score, key


@inlined
def _sums(sums: np.ndarray, layer: int, x0: int, y0: int, x1: int, y1: int) -> Any:
    """One layer's sums over this box and the next seven to its right."""
    _, rows, stride = sums.shape
    top, bottom = (layer * rows + y0) * stride + ORIGIN, (layer * rows + y1) * stride + ORIGIN
    return (load(sums, bottom + x1) - load(sums, top + x1)) - (load(sums, bottom + x0) - load(sums, top + x0))
