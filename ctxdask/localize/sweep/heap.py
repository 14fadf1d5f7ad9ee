"""Many boxes from one map, in a time per box that does not grow with the number already found.

A heap holds the best box of each size. When the top one overlaps a box found since it was pushed, only its
size is searched again, and only against earlier boxes whose size allows too high an IoU.
"""

import heapq

import numpy as np

from ctxdask.core.jit import inlined, kernel
from ctxdask.localize.maxbox.constraints import NOTHING, Best, exceeds_iou, initial_best, pack, unpack
from ctxdask.localize.maxbox.integral import ORIGIN, ring_reach
from ctxdask.localize.sweep.blocks import Scoring

FEW_BOXES = 12  # up to this many, a sweep for each is quicker


@kernel
def next_boxes(scoring: Scoring, avoid: np.ndarray, max_iou: float, floor: float, count: int) -> list[Best]:
    """Up to `count` boxes that reach `floor`: each the best that overlaps no earlier or avoided one."""
    sums, w, _, sizes = scoring
    taken, used = np.concatenate((avoid, np.empty((count, 4)))), len(avoid)
    near = np.empty_like(taken)
    heap = [(-np.inf, pack(0, 0, x, y), -1) for y in range(1, sums.shape[1]) for x in range(1, w + 1)]
    heapq.heapify(heap)
    found = [(0.0, 0) for _ in range(0)]
    while heap and len(found) < count:
        lowered, key, checked = heap[0]  # `checked` boxes were taken when this was its size's best
        x0, y0, x1, y1 = box = unpack(key)
        if checked >= 0 and not exceeds_iou(taken, checked, used, max_iou, box, box):
            found.append((-lowered, key))
            taken[used], used = box, used + 1
            continue
        width, height, rivals = x1 - x0, y1 - y0, 0
        for row in range(used):
            across, down = taken[row, 2] - taken[row, 0], taken[row, 3] - taken[row, 1]
            shared = min(across, width) * min(down, height)
            if shared * (1 + 1e-9) > max_iou * (width * height + across * down - shared):
                near[rivals], rivals = taken[row], rivals + 1
        score, key = floor, NOTHING
        if not sizes.size or sizes[height, width] > -np.inf:
            score, key = _best_of_size(scoring, near[:rivals], max_iou, width, height, floor, -lowered)
        if key == NOTHING:
            heapq.heappop(heap)
        else:
            heapq.heapreplace(heap, (-score, key, used))
    return found


@inlined
def _best_of_size(
    scoring: Scoring, near: np.ndarray, max_iou: float, width: int, height: int, floor: float, ceiling: float
) -> Best:
    """The best allowed box of one size. Any that scores above `ceiling` is known not to be allowed."""
    (sums, w, theta, sizes), (score, key), last = scoring, initial_best(floor), 0
    h, size = sums.shape[1] - 1, sizes[height, width] if sizes.size else 0.0
    across, down = ring_reach(theta, width), ring_reach(theta, height)
    for y in range(h - height + 1):
        above, below = max(y - down, 0), min(y + height + down, h)
        for x in range(w - width + 1):
            own = _sum(sums, 0, x, y, x + width, y + height)
            if len(sums) == 2:
                own += _sum(sums, 1, max(x - across, 0), above, min(x + width + across, w), below)
            own, box = own + size, (x, y, x + width, y + height)
            if own < score or own > ceiling or (own == score and pack(*box) > key):
                continue
            for _ in range(len(near)):  # what forbade the last box is tried first
                if exceeds_iou(near, last, last + 1, max_iou, box, box):
                    break
                last = last + 1 if last + 1 < len(near) else 0
            else:
                score, key = own, pack(*box)
    return score, key


@inlined
def _sum(sums: np.ndarray, layer: int, x0: int, y0: int, x1: int, y1: int) -> float:
    left, right = np.uint32(ORIGIN + x0), np.uint32(ORIGIN + x1)  # unsigned indexes faster
    return (sums[layer, y1, right] - sums[layer, y0, right]) - (sums[layer, y1, left] - sums[layer, y0, left])
