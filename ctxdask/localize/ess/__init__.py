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
    """One image in a search of many."""

    box_weights: np.ndarray
    ring_weights: np.ndarray | None
    theta: float
    limits: Limits = NO_LIMITS
    offset: float = 0.0  # added to the score of each of its boxes


class TopBoxes(NamedTuple):
    """What a search of many maps found."""

    found: list[tuple[float, int, Box]]  # (offset + score, the map's position, box), best first
    n_pruned: int  # maps discarded by their first bound


def top_boxes(
    maps: Iterable[WeightMap], top: int, per_image: int = 1, floor: float = -math.inf,
    max_queue: int = MAX_QUEUE,
) -> TopBoxes:  # fmt: skip
    """The `top` best boxes that reach `floor`, from one queue over all maps. Ties go to the earlier map.

    A map gives at most `per_image` boxes, each the best whose IoU with the map's earlier ones is at most
    its limits' `max_iou`.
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
