"""How boxes overlap their neighbours."""

from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import areas, intersections


class Overlap(NamedTuple):
    """float32 (n, m) intersections of box i with neighbour j, as three ratios."""

    iou: np.ndarray  # over their union
    inside: np.ndarray  # over the box's area
    holds: np.ndarray  # over the neighbour's area


def overlap_between(boxes: np.ndarray, neighbours: np.ndarray) -> Overlap:
    """The overlaps of (n, 4) boxes with (m, 4) neighbours."""
    # In column order, the coordinates of each kind are side by side, which is several times as fast.
    boxes, neighbours = np.asfortranarray(boxes, np.float32), np.asfortranarray(neighbours, np.float32)
    shared, own, other = (
        intersections(boxes, neighbours),
        areas(boxes)[:, None] + 1e-9,
        areas(neighbours) + 1e-9,
    )
    return Overlap(np.minimum(shared / (own + other - shared), 1), shared / own, shared / other)
