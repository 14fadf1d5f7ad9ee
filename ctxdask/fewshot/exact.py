"""The exact box-and-ring search over a few sizes, in NumPy: `ctxdask.localize` is slow to import."""

from functools import lru_cache

import numpy as np

from ctxdask.fewshot.proposals import iou

_SIDES = 1, 2, 3, 4, 6, 8, 11, 15, 20, 27, 36
_THRESHOLD = 0.5  # of the examples' own cosine
_RING, _THETA = -0.5, 0.2
_MAX_IOU = 0.2


def exact_proposals(cosines: np.ndarray, level: float, count: int) -> np.ndarray:
    """Boxes of cells that are like the examples, in rings that are not. Theirs have the cosine `level`."""
    weights = cosines - _THRESHOLD * level
    return best_boxes(weights, _RING * np.maximum(weights, 0), _THETA, _SIDES, count, _MAX_IOU)


def best_boxes(
    box_weights: np.ndarray, ring_weights: np.ndarray, theta: float, sides: tuple[int, ...], count: int,
    max_iou: float,
) -> np.ndarray:  # fmt: skip
    """Up to `count` boxes of whole cells that score above 0, best first, with greedy suppression.

    Every box whose width and height are among `sides` is scored, as in `ctxdask.best_box`.
    """
    rows, in_rows, near_rows = _intervals(len(box_weights), sides, theta)
    columns, in_columns, near_columns = _intervals(box_weights.shape[1], sides, theta)
    strips = np.hstack([in_rows @ (box_weights - ring_weights), near_rows @ ring_weights])
    hopeful = np.flatnonzero(strips.max(axis=1, initial=0) > 0)
    scores = (strips[hopeful] @ np.hstack([in_columns, near_columns]).T).ravel()
    places = np.flatnonzero(scores > 0)
    row, column = np.divmod(places, columns.shape[1])
    scores, corners = scores[places], np.empty((4, len(places)), np.float32)
    corners[::2], corners[1::2] = columns.take(column, 1), rows.take(hopeful[row], 1)
    found: list[np.ndarray] = []
    while len(scores) and len(found) < count:
        found.append(corners[:, scores.argmax()])
        apart = iou(found[-1], corners) <= max_iou
        scores, corners = scores[apart], corners.compress(apart, axis=1)
    return np.array(found, np.float32).reshape(-1, 4)


@lru_cache(maxsize=64)
def _intervals(
    length: int, sides: tuple[int, ...], theta: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The (2, n) ends of each interval with one of these sides, its cells, and those with its ring's."""
    pairs = [(start, start + side) for side in sides for start in range(length - side + 1)]
    ends = np.array(pairs, np.float32).reshape(-1, 2).T
    reach, cells = np.floor(theta * (ends[1] - ends[0]).astype(float) + 0.5), np.arange(length)[:, None]
    inner, outer = (((cells >= ends[0] - r) & (cells < ends[1] + r)).T.astype(np.float32) for r in (0, reach))
    return ends, inner, outer
