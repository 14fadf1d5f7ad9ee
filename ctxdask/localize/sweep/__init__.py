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
    """One weight map, prepared for any number of exact searches. Boxes score as in `ctxdask.best_box`.

    Parameters
    ----------
    box_weights : array_like of shape (h, w)
        Summed inside a box.
    ring_weights : array_like of shape (h, w), or None
        Summed over the ring around it.
    theta : float
        How far the ring reaches past each side, as a share of that side.
    limits : Limits
        Which boxes are allowed, and what their size adds to their score.

    Examples
    --------
    >>> sweep = Sweep([[3, -9, 2]], None, 0)
    >>> sweep.best(2)
    [(3.0, (0, 0, 1, 1)), (2.0, (2, 0, 3, 1))]
    >>> bool(sweep.upper_bound() >= 3)
    True
    """

    def __init__(
        self, box_weights: ArrayLike, ring_weights: ArrayLike | None, theta: float, limits: Limits = NO_LIMITS
    ) -> None:
        box, ring, theta = check_maps(box_weights, ring_weights, theta)
        sizes = limits.size_table(*box.shape)
        tree = size_tree(sizes) if sizes.size else sizes
        self._tables = *integral_images(box, ring, bounds=True), box.shape[1], theta, sizes, tree
        self._avoid, self._max_iou = limits.avoided(), float(limits.max_iou)

    def upper_bound(self) -> float:
        """A quick bound on the best score.

        Returns
        -------
        float
            No allowed box scores more.
        """
        return search(*self._tables, self._avoid, self._max_iou, -math.inf, True)[0]

    def best(self, count: int = 1, floor: float = -math.inf, offset: float = 0.0) -> list[tuple[float, Box]]:
        """The best boxes, with greedy non-maximum suppression at the limits' ``max_iou``.

        Parameters
        ----------
        count : int
            The most boxes to return.
        floor : float
            The lowest score to return, `offset` included. A higher floor makes the search faster.
        offset : float
            Added to every score.

        Returns
        -------
        list of (float, tuple of int)
            Each score and its box ``x0, y0, x1, y1`` in cells, best first.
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
