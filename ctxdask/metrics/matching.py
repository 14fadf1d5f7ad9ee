"""Which detections are correct: greedy matching, best score first, within each image and label."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, areas
from ctxdask.core.jit import kernel
from ctxdask.metrics.settings import EvaluateSettings

CORRECT, FALSE, IGNORED = 1, 0, -1

_COCO, _DEVKIT, _PERKO = range(3)
_RULES = {"coco": _COCO, "voc07": _DEVKIT, "voc12": _DEVKIT, "localization": _DEVKIT, "fppi": _PERKO}
_COUNTED, _CROWD = int(Flag.COUNTED), int(Flag.CROWD)


def match(truth: Boxes, detections: Boxes, settings: EvaluateSettings) -> np.ndarray:
    """Decide which detections are correct.

    Detections are matched in order of score, and of input among equal scores. Each object is matched once.

    - `coco`: the free counted object of highest IoU, else an ignored one, at `settings.iou` or more.
    - VOC protocols: the object of highest IoU; if that one is already matched, the detection is false.
    - `fppi`: the nearest free counted object, else an ignored one, among those whose centre is less than 0.5
      away, in units of the true width and height, and where the intersection exceeds 30% of each box.

    A crowd absorbs any number of detections, and its overlap is the share of the detection inside it.

    Parameters
    ----------
    truth, detections : Boxes
        In pixels, with the same numbers for images and labels.
    settings : EvaluateSettings
        The protocol and its IoU.

    Returns
    -------
    ndarray of int8, shape (n_detections,)
        In input order: 1 if correct, 0 if false and -1 if ignored.

    Examples
    --------
    >>> truth = Boxes.of([[0, 0, 10, 10]])
    >>> found = Boxes.of([[50, 50, 60, 60], [0, 0, 10, 10]], score=[0.9, 0.8])
    >>> match(truth, found, EvaluateSettings()).tolist()
    [0, 1]
    """
    return match_at(objects(truth, settings), detections, settings.protocol, np.array([settings.iou]))[0]


def objects(truth: Boxes, settings: EvaluateSettings) -> Boxes:
    """The truth without rejected boxes, and with those under `min_height` flagged as ignored."""
    truth = truth[truth.flag != Flag.REJECTED]
    # The margin forgives the rounding in (y + h) - y.
    small = truth.box[:, 3] - truth.box[:, 1] < settings.min_height - 1e-9
    flag = np.where(small & (truth.flag == Flag.COUNTED), Flag.IGNORED, truth.flag)
    return replace(truth, flag=flag.astype(np.uint8))


def pair_keys(boxes: Boxes) -> np.ndarray:
    """One integer per row that identifies its image and label."""
    return boxes.image.astype(np.int64) << 32 | boxes.label


def match_at(
    truth: Boxes, detections: Boxes, protocol: str, thresholds: np.ndarray, most: int | None = None,
    measure: Callable[[np.ndarray], np.ndarray] = areas,
) -> np.ndarray:  # fmt: skip
    """(thresholds, detections) outcomes. Only the `most` best of an image and label count."""
    truth = truth[np.argsort(pair_keys(truth), kind="stable")]
    keys = pair_keys(detections)
    order = np.argsort(keys, kind="stable").astype(np.int32)
    outcomes = np.zeros((len(thresholds), len(detections)), np.int8)
    _match_pairs(
        truth.box, measure(truth.box), truth.flag, pair_keys(truth),
        np.ascontiguousarray(detections.box), measure(detections.box), np.ascontiguousarray(detections.score),
        keys, order, _RULES[protocol], np.minimum(thresholds, 1 - 1e-10), most or len(detections), outcomes,
    )  # fmt: skip
    return outcomes


@kernel
def _match_pairs(
    true_boxes: np.ndarray, true_areas: np.ndarray, flags: np.ndarray, true_keys: np.ndarray,
    boxes: np.ndarray, box_areas: np.ndarray, scores: np.ndarray, keys: np.ndarray, order: np.ndarray,
    rule: int, thresholds: np.ndarray, most: int, outcomes: np.ndarray,
) -> None:  # fmt: skip
    found = np.zeros((len(thresholds), len(flags)), np.bool_)
    fits = np.empty(len(flags))
    start = first = 0
    while start < len(order):
        key, stop = keys[order[start]], start
        while stop < len(order) and keys[order[stop]] == key:
            stop += 1
        while first < len(flags) and true_keys[first] < key:
            first += 1
        last = first
        while last < len(flags) and true_keys[last] == key:
            last += 1
        if last > first or stop - start > most:
            rows = order[start:stop]
            rows = rows[np.argsort(-scores[rows], kind="mergesort")]
            for row in rows[most:]:
                outcomes[:, row] = IGNORED
            for row in rows[:most]:
                best = -1.0
                for j in range(first, last):
                    crowd = flags[j] == _CROWD
                    fits[j] = _fit(boxes[row], box_areas[row], true_boxes[j], true_areas[j], crowd, rule)
                    best = max(best, fits[j])
                for t in range(len(thresholds)):
                    least = 0.5 if rule == _PERKO else thresholds[t]
                    if best >= least:
                        outcomes[t, row] = _claim(fits, flags, found[t], first, last, least, rule)
        start = stop


@kernel
def _fit(box: np.ndarray, area: float, true: np.ndarray, true_area: float, crowd: bool, rule: int) -> float:
    """The IoU; under Perko's rule, one minus the centres' distance, or 0 where the rule fails."""
    width = min(box[2], true[2]) - max(box[0], true[0])
    height = min(box[3], true[3]) - max(box[1], true[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    if crowd:
        return shared / area
    if rule != _PERKO:
        return shared / (area + true_area - shared)
    across = (box[0] + box[2] - true[0] - true[2]) / (2 * (true[2] - true[0]))
    down = (box[1] + box[3] - true[1] - true[3]) / (2 * (true[3] - true[1]))
    distance = np.sqrt(across * across + down * down)
    return 1 - distance if distance < 0.5 and shared > 0.3 * max(area, true_area) else 0.0


@kernel
def _claim(
    fits: np.ndarray, flags: np.ndarray, found: np.ndarray, first: int, last: int, least: float, rule: int
) -> int:
    """One detection's outcome, marking the object that it takes."""
    chosen = spare = -1  # a spare only keeps the detection from being false
    for j in range(first, last):
        if fits[j] < least:
            continue
        if rule == _DEVKIT and flags[j] != _CROWD:
            if chosen < 0 or fits[j] > fits[chosen]:
                chosen = j
        elif flags[j] == _COUNTED:
            if not found[j] and (chosen < 0 or fits[j] >= fits[chosen]):
                chosen = j
        elif not found[j] and (spare < 0 or fits[j] >= fits[spare]):
            spare = j
    if chosen >= 0 and flags[chosen] != _COUNTED:
        return IGNORED
    if chosen >= 0 and not found[chosen]:
        found[chosen] = True
        return CORRECT
    if spare < 0:
        return FALSE
    found[spare] = rule == _COCO and flags[spare] != _CROWD
    return IGNORED
