"""Truth from several files: which verdicts stand, and which boxes repeat another file's."""

from collections.abc import Iterator, Sequence

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, pairwise_iou
from ctxdask.formats.annotations import Placed, encode

SAME_BOX = 0.9  # IoU. It allows for rounding, as by a spreadsheet
SAME_OBJECT = 0.5


def drop_overridden(truth: Sequence[Placed], objects_only: bool) -> None:
    """Of the rows on one box and label, keep the last. A `yes` or `skip` never displaces labelled truth.

    With `objects_only`, also drop `no`, `skip`, and second boxes of an object that another file has boxed.
    """
    verdicts = np.array([source.verdicts for source, _ in truth])
    if not (verdicts.any() or (objects_only and len(truth) > 1)):
        return
    labels: dict[str, int] = {}
    boxes = Boxes.join([source.boxes for source, _ in truth])
    boxes.label[:] = np.concatenate([encode(s.labels, labels)[s.boxes.label] for s, _ in truth])
    boxes.image[:] = np.concatenate([positions[s.boxes.image] for s, positions in truth])
    file = np.repeat(np.arange(len(truth)), [len(source.boxes) for source, _ in truth])
    judged, kept = verdicts[file], np.ones(len(boxes), bool)
    for rows in _rivals(boxes, np.isin(boxes.image, boxes.image[judged])):
        kept[rows] = _standing(boxes[rows], judged[rows])
    if objects_only:
        kept &= ~(judged & (boxes.flag != Flag.COUNTED))
        shared = np.isin(boxes.image, boxes.image[file != np.bincount(file, minlength=1).argmax()])
        for rows in _rivals(boxes, kept & shared):
            kept[rows] = _distinct(boxes[rows], file[rows], judged[rows])
    for n, (source, _) in enumerate(truth):
        source.boxes = source.boxes[kept[file == n]]


def _rivals(boxes: Boxes, among: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of each image and label that has several, in the order of the files."""
    rows = np.flatnonzero(among & (boxes.image >= 0))
    key = boxes.image[rows].astype(np.int64) << 32 | boxes.label[rows]
    order = np.argsort(key, kind="stable")
    groups = np.split(rows[order], np.flatnonzero(np.diff(key[order])) + 1)
    return (group for group in groups if len(group) > 1)


def _standing(boxes: Boxes, judged: np.ndarray) -> np.ndarray:
    kept = np.ones(len(boxes), bool)
    for row in range(1, len(boxes)):
        same = kept[:row] & (pairwise_iou(boxes.box[row : row + 1], boxes.box[:row])[0] >= SAME_BOX)
        if not judged[row]:
            same &= judged[:row]
        elif boxes.flag[row] != Flag.REJECTED and (same & ~judged[:row]).any():
            kept[row] = False
            continue
        kept[:row] &= ~same
    return kept


def _distinct(boxes: Boxes, file: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """Match each file's boxes one to one with those kept so far. Labelled truth goes before finds."""
    kept = np.zeros(len(boxes), bool)
    for number in dict.fromkeys(file[np.argsort(judged, kind="stable")].tolist()):
        new = np.flatnonzero(file == number)
        iou = pairwise_iou(boxes.box[new], boxes.box[kept])
        iou[(boxes.flag[new] == Flag.CROWD)[:, None] != (boxes.flag[kept] == Flag.CROWD)] = 0
        kept[new] = True
        while iou.max(initial=0) >= SAME_OBJECT:
            row, column = np.unravel_index(iou.argmax(), iou.shape)
            kept[new[row]], iou[row], iou[:, column] = False, 0, 0
    return kept
