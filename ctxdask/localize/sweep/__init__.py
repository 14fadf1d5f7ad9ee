"""The fastest exact search of one map: bounds on strips of columns, and a vectorised sweep of the rest."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.localize.maxbox.constraints import NO_LIMITS, NOTHING, Box, Limits, unpack
from ctxdask.localize.maxbox.integral import check_maps, integral_images
from ctxdask.localize.sweep.bounds import size_tree
from ctxdask.localize.sweep.heap import FEW_BOXES, next_boxes
from ctxdask.localize.sweep.kernels import search

__all__ = ["Limits", "Sweep"]


class Sweep:
    """One map under one set of limits. Its integral images are worked out once, for any number of calls."""

    def __init__(
        self, box_weights: ArrayLike, ring_weights: ArrayLike | None, theta: float, limits: Limits = NO_LIMITS
    ) -> None:
        box, ring, theta = check_maps(box_weights, ring_weights, theta)
        sizes = limits.size_table(*box.shape)
        tree = size_tree(sizes) if sizes.size else sizes
        self._tables = *integral_images(box, ring, bounds=True), box.shape[1], theta, sizes, tree
        self._avoid, self._max_iou = limits.avoided(), float(limits.max_iou)

    def upper_bound(self) -> float:
        """A score that no allowed box exceeds."""
        return search(*self._tables, self._avoid, self._max_iou, -math.inf, True)[0]

    def best(self, count: int = 1, floor: float = -math.inf, offset: float = 0.0) -> list[tuple[float, Box]]:
        """Up to `count` of (offset + score, box) that reach `floor`, best first.

        Each is the best box whose IoU with every earlier one is at most the limits' `max_iou`.
        """
        found: list[tuple[float, Box]] = []
        own_floor = float(floor - offset - 1e-15 * (abs(floor) + abs(offset)))  # allows for rounding
        while len(found) < count and floor < math.inf:
            avoid = np.concatenate([self._avoid, [box for _, box in found]]) if found else self._avoid
            if len(found) == FEW_BOXES:
                sums, _, _, width, theta, sizes, _ = self._tables
                scoring = sums, width, theta, sizes
                rest = next_boxes(scoring, avoid, self._max_iou, own_floor, count - len(found))
                return found + [(offset + own, unpack(key)) for own, key in rest if offset + own >= floor]
            score, key = search(*self._tables, avoid, self._max_iou, own_floor, False)
            if key == NOTHING or offset + score < floor:
                break
            found.append((offset + score, unpack(key)))
        return found
