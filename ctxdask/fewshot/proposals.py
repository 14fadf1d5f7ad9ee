"""From a box at every cell to one box for each object."""

from functools import lru_cache

import numpy as np

from ctxdask.fewshot.network import CellBoxes

MAX_IOU = 0.4  # between a reported box and each better or judged one of its label in its image
_FLOOR = 0.03  # of a cell's priority
_SAME = 0.5  # boxes with a higher IoU are of one object


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersections over union of boxes with corners on the first axis, which broadcasts fastest."""
    shared = np.maximum(np.minimum(first[2], second[2]) - np.maximum(first[0], second[0]), 0)
    shared *= np.maximum(np.minimum(first[3], second[3]) - np.maximum(first[1], second[1]), 0)
    total = (first[2] - first[0]) * (first[3] - first[1]) + (second[2] - second[0]) * (second[3] - second[1])
    return shared / (total - shared + 1e-9)


def iou_table(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`iou` of each of (n, 4) boxes with each of (m, 4)."""
    return iou(first.T[:, :, None], np.ascontiguousarray(second.T))


def suppress(boxes: np.ndarray, max_iou: float, count: int) -> np.ndarray:
    """The first `count` rows whose IoU with every earlier kept row is at most `max_iou`."""
    kept: list[int] = []
    free = np.ones(len(boxes), bool)
    for start in range(0, len(boxes), 128):
        rows = start + np.flatnonzero(free[start : start + 128])
        for row, apart in zip(rows.tolist(), iou_table(boxes[rows], boxes[start:]) <= max_iou, strict=True):
            if free[row]:
                kept.append(row)
                if len(kept) == count:
                    return np.array(kept)
                free[start:] &= apart
    return np.array(kept, int)


def propose(cells: CellBoxes, shape: tuple[int, int], count: int) -> tuple[np.ndarray, CellBoxes]:
    """Up to `count` boxes, best first; and the cells that are sure enough to vote."""
    priority = np.sqrt(cells.match * cells.fit)
    voting = priority >= min(_FLOOR, priority.max() / 2)
    first, second = _neighbours(shape)
    pairs = voting[first] & voting[second]
    first, second = first[pairs], second[pairs]
    corners = np.ascontiguousarray(cells.box.T)
    same = iou(corners[:, first], corners[:, second]) > _SAME
    peaks = voting & (cells.box[:, 2:] - cells.box[:, :2] > 0.05).all(axis=1)
    peaks[np.where(priority[first] < priority[second], first, second)[same]] = False
    order = np.flatnonzero(peaks)[np.argsort(-priority[peaks], kind="stable")][: 2 * count]
    seeds = cells.box[order[suppress(cells.box[order], _SAME, count)]]

    voters = CellBoxes(*(column[voting] for column in cells))
    return vote(seeds, voters), voters


def vote(boxes: np.ndarray, voters: CellBoxes) -> np.ndarray:
    """The mean of the cells' boxes that agree with each box, each edge weighted by its precision."""
    votes = np.maximum(iou_table(boxes, voters.box) - _SAME, 0) ** 2 * np.sqrt(voters.match * voters.fit)
    precision = voters.error**-2
    return (votes @ (voters.box * precision) + 1e-6 * boxes) / (votes @ precision + 1e-6)


@lru_cache(maxsize=64)
def _neighbours(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each pair of cells that share a side."""
    cells = np.arange(shape[0] * shape[1]).reshape(shape)
    return np.append(cells[:, :-1], cells[:-1]), np.append(cells[:, 1:], cells[1:])
