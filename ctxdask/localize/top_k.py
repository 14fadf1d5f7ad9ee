"""The k best boxes of one label over many images."""

import heapq
import math
from collections.abc import Iterable

import numpy as np

from ctxdask.localize.ess import TopBoxes, WeightMap, top_boxes
from ctxdask.localize.maxbox.constraints import Limits
from ctxdask.localize.scoring import ScoreMaps
from ctxdask.localize.sweep import Sweep
from ctxdask.localize.sweep.heap import FEW_BOXES

MAX_IOU = 0.2  # between a box and each better or judged one of its label in its image


def weight_map(score_maps: ScoreMaps, theta: float, avoid: np.ndarray | None = None) -> WeightMap:
    """The input of the exact searches, from one label's score maps."""
    limits = Limits(size_scores=score_maps.sizes, avoid=avoid, max_iou=MAX_IOU)
    return WeightMap(score_maps.box, score_maps.ring, theta, limits, float(score_maps.offset))


def best_boxes(
    maps: Iterable[WeightMap], per_image: int, top: int | None = None, floor: float = -math.inf,
    method: str = "auto",
) -> TopBoxes:  # fmt: skip
    """The `top` best (score, position, box) that reach `floor`, and how many maps were pruned unsearched.

    "auto" searches one map at a time, while it is in the processor's cache. It prunes a map whose global term
    plus upper bound is below the k-th best score so far. "ess" does the same when many boxes per image are
    wanted, since each would slow its queue further.
    """
    if method == "ess" and min(per_image, top or per_image) <= FEW_BOXES:
        maps = list(maps)
        return top_boxes(maps, top or len(maps) * per_image, per_image, floor)
    found, discarded = [], 0
    best_scores: list[float] = []
    for position, each in enumerate(maps):
        sweep = Sweep(each.box_weights, each.ring_weights, each.theta, each.limits)
        if floor > -math.inf and each.offset + sweep.upper_bound() < floor:
            discarded += 1
            continue
        for score, box in sweep.best(min(per_image, top or per_image), floor, each.offset):
            found.append((score, position, box))
            heapq.heappush(best_scores, score)
            if len(best_scores) == top:
                floor = max(floor, heapq.heappop(best_scores))
    return TopBoxes(sorted(found, key=lambda row: (-row[0], *row[1:]))[:top], discarded)
