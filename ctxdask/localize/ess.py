"""Efficient subwindow search with a ring: Blaschko and Lampert's branch and bound, over one map or many."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ctxdask.localize import ess_kernels
from ctxdask.localize.box_sums import checked, prepared
from ctxdask.localize.limits import NO_LIMITS, Box, Limits, unpack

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
    never_split: int  # maps discarded by their first bound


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
        box, ring, theta = checked(each.box_weights, each.ring_weights, each.theta)
        sizes = each.limits.size_table(*box.shape)
        avoid = each.limits.avoided()
        tables.append(ess_kernels.bound_tables(prepared(box, ring, bounds=False)[0], box.shape[1], sizes))
        avoided += [avoid, np.empty((min(per_image, top), 4))]  # with room for the boxes to be found
        starts = table_start, avoid_start, avoid_start + len(avoid)
        layout.append((*box.shape, *starts, *ess_kernels.tree_shape(sizes)))
        numbers.append((theta, each.offset, each.limits.max_iou))
        table_start += len(tables[-1])
        avoid_start += len(avoid) + len(avoided[-1])
    if not tables:
        return TopBoxes([], 0)
    found, never_split = ess_kernels.search(
        np.concatenate(tables) if len(tables) > 1 else tables[0], np.concatenate(avoided),
        np.array(layout, np.int64), np.array(numbers, np.float64), top, per_image, float(floor), max_queue,
    )  # fmt: skip
    return TopBoxes([(score, position, unpack(key)) for score, position, key in found], never_split)


def best_above(
    box_weights: np.ndarray, ring_weights: np.ndarray | None, theta: float, floor: float = -math.inf,
    limits: Limits = NO_LIMITS,
) -> tuple[float, Box] | None:  # fmt: skip
    """The best allowed (score, box) of one map, or None if none scores at least `floor`."""
    found = top_boxes([WeightMap(box_weights, ring_weights, theta, limits)], 1, 1, floor).found
    return (found[0][0], found[0][2]) if found else None
