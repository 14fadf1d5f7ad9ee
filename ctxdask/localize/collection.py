"""One label's best boxes over many images."""

import heapq
import math
from collections.abc import Sequence

import numpy as np

from ctxdask.localize.ess import TopBoxes, WeightMap, top_boxes
from ctxdask.localize.limits import Limits
from ctxdask.localize.scoring import Terms
from ctxdask.localize.sweep import Sweep

MAX_IOU = 0.2  # between a box and each better or judged one of its label in its image


def weight_map(terms: Terms, theta: float, avoid: np.ndarray | None = None) -> WeightMap:
    """What the exact searches take."""
    limits = Limits(size_scores=terms.sizes, avoid=avoid, max_iou=MAX_IOU)
    return WeightMap(terms.box, terms.ring, theta, limits, float(terms.offset))


def best_boxes(
    maps: Sequence[WeightMap], per_image: int, top: int | None = None, floor: float = -math.inf,
    method: str = "auto",
) -> TopBoxes:  # fmt: skip
    """The `top` best (score, position, box) that reach `floor`, and how many maps were never searched.

    Maps go in order of global term plus bound, until that falls below the worst score that can still enter.
    """
    top = len(maps) * per_image if top is None else top
    if method == "ess":
        return top_boxes(maps, top, per_image, floor)
    sweeps = [Sweep(each.box_weights, each.ring_weights, each.theta, each.limits) for each in maps]
    bounds = [math.inf] * len(maps)
    if floor > -math.inf or top < len(maps) * per_image:
        bounds = [each.offset + sweep.upper_bound() for each, sweep in zip(maps, sweeps, strict=True)]
    found, best_scores, searched = [], [floor] * min(top, len(maps) * per_image), 0
    for position in sorted(range(len(maps)), key=lambda position: -bounds[position]):
        if bounds[position] < best_scores[0]:
            break
        searched += 1
        for score, box in sweeps[position].best(min(per_image, top), best_scores[0], maps[position].offset):
            found.append((score, position, box))
            heapq.heappushpop(best_scores, score)
    return TopBoxes(sorted(found, key=lambda row: (-row[0], *row[1:]))[:top], len(maps) - searched)
