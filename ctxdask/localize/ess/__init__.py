"""Efficient subwindow search with a ring: Blaschko and Lampert's branch and bound, over one map or many."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ctxdask.localize.ess.kernels import bound_tables, search, tree_shape
from ctxdask.localize.maxbox.constraints import NO_LIMITS, Box, Limits, unpack
from ctxdask.localize.maxbox.integral import check_maps, integral_images

MAX_QUEUE = 2**21  # sets of boxes, of 48 bytes each; past this the search goes depth first


class WeightMap(NamedTuple):
    """One map for `top_boxes`.

    Parameters
    ----------
    box_weights, ring_weights, theta, limits
        As for `Sweep`. The weights are arrays of shape (h, w).
    offset : float
        The global term, which is added to the score of each of the map's boxes.

    Examples
    --------
    >>> top_boxes([WeightMap(np.array([[-1.0, 2.0]]), None, 0, offset=10)], 1).found
    [(12.0, 0, (1, 0, 2, 1))]
    """

    box_weights: np.ndarray
    ring_weights: np.ndarray | None
    theta: float
    limits: Limits = NO_LIMITS
    offset: float = 0.0


class TopBoxes(NamedTuple):
    """The result of a search of many maps."""

    found: list[tuple[float, int, Box]]  # (offset + score, the map's position, box), best first
    n_pruned: int  # maps discarded by their first bound


def top_boxes(
    maps: Iterable[WeightMap], top: int, per_image: int = 1, floor: float = -math.inf,
    max_queue: int = MAX_QUEUE,
) -> TopBoxes:  # fmt: skip
    """The best boxes of many maps, by branch and bound with one priority queue (Blaschko and Lampert 2009).

    Parameters
    ----------
    maps : iterable of WeightMap
        The maps, which may differ in shape.
    top : int
        The most boxes to return.
    per_image : int
        The most boxes from one map. Each is the best whose IoU with the map's earlier ones is at most its
        limits' ``max_iou``.
    floor : float
        The lowest score to return.
    max_queue : int
        The most sets of boxes in the queue, at 48 bytes each. Past that, the search goes depth first.

    Returns
    -------
    found : list of (float, int, tuple of int)
        Each score, its map's position and its box ``x0, y0, x1, y1`` in cells, best first. Ties go to the
        earlier map.
    n_pruned : int
        How many maps were discarded by their first bound.

    Examples
    --------
    >>> maps = [WeightMap(np.array(weights, float), None, 0) for weights in ([[1, -1]], [[-1, 5]])]
    >>> top_boxes(maps, top=1)
    TopBoxes(found=[(5.0, 1, (1, 0, 2, 1))], n_pruned=1)
    """
    tables, avoided, layout, numbers = [], [], [], []
    table_start = avoid_start = 0
    for each in maps:
        box, ring, theta = check_maps(each.box_weights, each.ring_weights, each.theta)
        sizes = each.limits.size_table(*box.shape)
        avoid = each.limits.avoided()
        tables.append(bound_tables(integral_images(box, ring, bounds=False)[0], box.shape[1], sizes))
        avoided += [avoid, np.empty((min(per_image, top), 4))]  # with room for the boxes to be found
        starts = table_start, avoid_start, avoid_start + len(avoid)
        layout.append((*box.shape, *starts, *tree_shape(sizes)))
        numbers.append((theta, each.offset, each.limits.max_iou))
        table_start += len(tables[-1])
        avoid_start += len(avoid) + len(avoided[-1])
    if not tables:
        return TopBoxes([], 0)
    found, n_pruned = search(
        np.concatenate(tables) if len(tables) > 1 else tables[0], np.concatenate(avoided),
        np.array(layout, np.int64), np.array(numbers, np.float64), top, per_image, float(floor), max_queue,
    )  # fmt: skip
    return TopBoxes([(score, position, unpack(key)) for score, position, key in found], n_pruned)
