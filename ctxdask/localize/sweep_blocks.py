"""Exact scores for the boxes of one width that the bounds could not rule out."""

import numpy as np

from ctxdask.localize.box_sums import ORIGIN, ring_reach
from ctxdask.localize.inlined import inlined
from ctxdask.localize.lanes import LANES, load, reaching, spread, store
from ctxdask.localize.limits import Best, pack, too_close
from ctxdask.localize.sweep_bounds import BLOCK

_STEPS = np.arange(LANES, dtype=np.float64)


@inlined
def open_lanes(avoid: np.ndarray, max_iou: float, x: int, width: int, y0: int, y1: int, play: int) -> int:
    """Bits of the eight strips that may hold an allowed box over rows y0 to y1 and up to `play` more."""
    lanes = (1 << LANES) - 1
    for row in range(len(avoid)):
        left, top, right, bottom = avoid[row, 0], avoid[row, 1], avoid[row, 2], avoid[row, 3]
        down = min(bottom, y1) - max(top, y0)
        if down > 0:
            starts = spread(float(x)) + load(_STEPS, 0)
            across = min(starts + spread(float(width)), spread(right)) - max(starts, spread(left))
            areas = width * (y1 - y0 + play) + abs(right - left) * (bottom - top)
            most = max_iou * areas * (1 + 1e-12)  # when in doubt, `too_close` decides
            lanes &= reaching(spread(most), across * spread(down * (1 + max_iou)))
    return lanes


@inlined
def exact_profile(sums: np.ndarray, w: int, theta: float, x: int, width: int, exact: np.ndarray) -> None:
    """Sum eight strips from the top down into ``exact[0]``, and their outer strips into ``exact[1]``."""
    layers, rows, stride = sums.shape
    for layer in range(layers):
        reach = layer * ring_reach(theta, width)
        left, right = ORIGIN + max(x - reach, 1 - LANES), ORIGIN + min(x + width + reach, w)
        for y in range(layer * rows, layer * rows + rows):
            store(exact, y * LANES, load(sums, y * stride + right) - load(sums, y * stride + left))


@inlined
def sweep_block(
    exact: np.ndarray, theta: float, sizes: np.ndarray, avoid: np.ndarray, max_iou: float, x: int, width: int,
    live: int, top: int, bottom: int, best: Best,
) -> Best:  # fmt: skip
    """Score the `live` lanes' boxes whose edges lie in the blocks that begin at `top` and `bottom`."""
    rows, (score, key) = exact.shape[1], best
    for y1 in range(bottom, min(bottom + BLOCK, rows)):
        for y0 in range(top, min(top + BLOCK, y1)):
            reach = ring_reach(theta, y1 - y0)
            above, below = rows + max(y0 - reach, 0), rows + min(y1 + reach, rows - 1)
            scores = load(exact, y1 * LANES) - load(exact, y0 * LANES)
            scores = scores + (load(exact, below * LANES) - load(exact, above * LANES))
            if sizes.size:
                scores = scores + spread(sizes[y1 - y0, width])
            lanes = reaching(scores, spread(score)) & live
            if lanes and (lanes := lanes & open_lanes(avoid, max_iou, x, width, y0, y1, 0)):
                store(exact, 2 * rows * LANES, scores)
                for lane in range(LANES):
                    own, box = exact[2, 0, lane], (x + lane, y0, x + lane + width, y1)
                    better = lanes >> lane & 1 and (own > score or (own == score and pack(*box) < key))
                    if better and not too_close(avoid, 0, len(avoid), max_iou, box, box):
                        score, key = own, pack(*box)
    return score, key
