"""Matched detections in rank order, which can be scored again and again under any weights of the images."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.metrics.matching import match_at, objects, pair_keys
from ctxdask.metrics.ranking_kernels import label_weights, running_weight, score_labels
from ctxdask.metrics.settings import EvaluateSettings

FALSE_POSITIVE_RATES = (0.1, 0.5, 2.0)

_COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)
_COCO_MOST_BOXES = 100
_CHUNK = 2**14
_RECALLS = {
    "coco": np.linspace(0, 1, 101),
    "voc07": np.linspace(0, 1, 11),
    "localization": np.linspace(0, 1, 11),
    "voc12": np.empty(0),  # every recall
}


@dataclass(frozen=True)
class Ranking:
    """Detections by label and then best first. Most are false, so only the others, the hits, are listed."""

    protocol: str
    n_images: int
    n_labels: int
    true_image: np.ndarray  # of each counted object
    true_label: np.ndarray
    rows: np.ndarray  # each ranked detection's position in the input
    image: np.ndarray  # and its image
    starts: np.ndarray  # (labels + 1,) where each label begins
    hits: np.ndarray  # the ranks that are correct or ignored at some IoU threshold
    hit_outcomes: np.ndarray  # (thresholds, hits)

    @classmethod
    def of(
        cls, truth: Boxes, detections: Boxes, n_images: int, n_labels: int, settings: EvaluateSettings,
        image_ids: np.ndarray | None = None, capped: bool = True,
    ) -> Self:  # fmt: skip
        """Match and rank. Equal scores go in order of `image_ids` or else of image, and then of input."""
        rows = _rank(detections, n_labels, image_ids)
        truth = objects(truth, settings)
        outcomes = protocol_outcomes(truth, detections, settings, capped)
        if settings.protocol == "localization":
            rows = rows[label_is_present(detections, truth)[rows]]
        hits = np.flatnonzero(np.logical_or.reduce(outcomes)[rows]).astype(np.int32)
        counted = truth.flag == Flag.COUNTED
        return cls(
            settings.protocol,
            n_images,
            n_labels,
            truth.image[counted],
            truth.label[counted],
            rows,
            detections.image[rows],
            np.searchsorted(detections.label[rows], np.arange(n_labels + 1, dtype=np.int32)),
            hits,
            outcomes.take(rows[hits], axis=1),
        )

    @property
    def image_span(self) -> int:
        """One more than the highest image number in use."""
        return int(max(self.image.max(initial=-1), self.true_image.max(initial=-1))) + 1

    def scores(self, weights: np.ndarray | None = None, n_images: int | None = None) -> np.ndarray:
        """(points, labels) values whose mean over points is the protocol's; NaN for a label without truth.

        The points are IoU thresholds, or rates of false positives. Image i counts `weights[i]` times,
        which makes `n_images` in all.
        """
        if weights is None:
            weights = np.ones(self.image_span, np.uint8)
        wanted = label_weights(self.true_image, self.true_label, weights, self.n_labels)
        bounds = np.searchsorted(self.hits, self.starts.astype(np.int32))
        own, passed = running_weight(self.image, weights, self.starts, self.hits, bounds)
        points, fppi = score_points(self.protocol, n_images or self.n_images), self.protocol == "fppi"
        earlier, later = np.zeros((2, self.n_labels), np.int64), np.zeros(self.n_labels)
        values = [
            score_labels(own, passed, bounds, outcomes, wanted, points, fppi, earlier, later)
            for outcomes in self.hit_outcomes
        ]
        return np.concatenate(values)


def overlaps(settings: EvaluateSettings) -> np.ndarray:
    """The IoU thresholds at which the protocol scores."""
    return _COCO_OVERLAPS if settings.protocol == "coco" else np.array([settings.iou])


def score_points(protocol: str, n_images: int) -> np.ndarray:
    """The recalls at which AP takes the precision; under `fppi`, the counts of false boxes."""
    return np.array(FALSE_POSITIVE_RATES) * n_images + 1e-9 if protocol == "fppi" else _RECALLS[protocol]


def protocol_outcomes(
    truth: Boxes, detections: Boxes, settings: EvaluateSettings, capped: bool = True
) -> np.ndarray:
    """(overlaps, detections) outcomes, given the truth's `objects`."""
    if settings.protocol != "coco":
        return match_at(truth, detections, settings.protocol, overlaps(settings))
    most = _COCO_MOST_BOXES if capped else None
    return match_at(truth, detections, "coco", overlaps(settings), most, _written_areas)


def exceeds_cap(detections: Boxes) -> bool:
    """Whether any image has more boxes of one label than COCO scores."""
    crowded = np.bincount(detections.image, minlength=1) > _COCO_MOST_BOXES
    if not crowded.any():
        return False
    keys = np.sort(pair_keys(detections)[crowded[detections.image]])
    return bool((keys[_COCO_MOST_BOXES:] == keys[:-_COCO_MOST_BOXES]).any())


def _rank(detections: Boxes, n_labels: int, image_ids: np.ndarray | None) -> np.ndarray:
    """`np.lexsort((ties, -score, label))`, several times as fast and in less memory."""
    ties = detections.image if image_ids is None else image_ids[detections.image]
    rows = np.argsort(ties, kind="stable").astype(np.int32)
    label = detections.label.astype(np.min_scalar_type(n_labels))[rows]  # small integers sort by radix
    rows = rows[np.argsort(label, kind="stable")]
    for own in np.split(rows, np.cumsum(np.bincount(label))[:-1]):
        own[:] = own[best_first(detections.score[own])]
    return rows


def best_first(scores: np.ndarray) -> np.ndarray:
    """A stable order from two of NumPy's unstable sorts, which are vectorised."""
    order = np.argsort(scores)[::-1]
    scores = scores[order]
    keys = np.zeros(len(order), np.int64)
    np.cumsum(scores[1:] != scores[:-1], out=keys[1:])
    keys <<= 32
    keys |= order
    keys.sort()
    return keys.astype(np.int32)  # the low half


def label_is_present(detections: Boxes, truth: Boxes) -> np.ndarray:
    """Whether the truth has a box of each detection's label in its image."""
    present, keys = np.sort(np.append(pair_keys(truth), np.iinfo(np.int64).max)), pair_keys(detections)
    return present[np.searchsorted(present, keys)] == keys


def _written_areas(boxes: np.ndarray) -> np.ndarray:
    """Areas from the widths and heights that a COCO file gave, where the corners are their exact sums.

    (x + w) - x can differ from w in the last bit, which decides an IoU that lies right on a threshold.
    """
    result = np.empty(len(boxes))
    for start in range(0, len(boxes), _CHUNK):
        x0, y0, x1, y1 = boxes[start : start + _CHUNK].T
        width, height = (x1 - x0).round(9), (y1 - y0).round(9)
        exact = (x0 + width == x1) & (y0 + height == y1)
        result[start : start + _CHUNK] = np.where(exact, width * height, (x1 - x0) * (y1 - y0))
    return result
