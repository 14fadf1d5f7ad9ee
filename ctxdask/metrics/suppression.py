"""Non-maximum suppression within each image and label, hard and soft."""

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.jit import kernel
from ctxdask.metrics.matching import pair_keys

_SOFT_SIGMA = 0.5


def suppressors(boxes: Boxes, max_iou: float) -> np.ndarray:
    """For each box, the row of the best kept box that overlaps it by more than `max_iou`, or else its own."""
    keys, result = pair_keys(boxes), np.arange(len(boxes))
    _suppress(np.ascontiguousarray(boxes.box), keys, np.lexsort((-boxes.score, keys)), max_iou, result)
    return result


def soft_nms(boxes: Boxes) -> np.ndarray:
    """Positive scores after Gaussian Soft-NMS (Bodla et al. 2017), with a sigma of 0.5."""
    keys, scores = pair_keys(boxes), boxes.score.copy()
    _decay(np.ascontiguousarray(boxes.box), keys, np.argsort(keys, kind="stable"), scores)
    return scores


@kernel
def _iou(first: np.ndarray, second: np.ndarray) -> float:
    width = min(first[2], second[2]) - max(first[0], second[0])
    height = min(first[3], second[3]) - max(first[1], second[1])
    if width <= 0 or height <= 0:
        return 0.0
    own = (first[2] - first[0]) * (first[3] - first[1])
    return width * height / (own + (second[2] - second[0]) * (second[3] - second[1]) - width * height)


@kernel
def _suppress(
    box: np.ndarray, keys: np.ndarray, order: np.ndarray, max_iou: float, result: np.ndarray
) -> None:
    for place, row in enumerate(order):
        if result[row] == row:
            for other in order[place + 1 :]:
                if keys[other] != keys[row]:
                    break
                if result[other] == other and _iou(box[row], box[other]) > max_iou:
                    result[other] = row


@kernel
def _decay(box: np.ndarray, keys: np.ndarray, order: np.ndarray, scores: np.ndarray) -> None:
    for place in range(len(order)):
        best = place
        end = place + 1
        while end < len(order) and keys[order[end]] == keys[order[place]]:
            if scores[order[end]] > scores[order[best]]:
                best = end
            end += 1
        order[place], order[best] = order[best], order[place]
        for other in order[place + 1 : end]:
            overlap = _iou(box[order[place]], box[other])
            if overlap > 0:
                scores[other] *= np.exp(-overlap * overlap / _SOFT_SIGMA)
