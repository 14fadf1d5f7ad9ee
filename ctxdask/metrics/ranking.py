"""Matched detections in rank order, which can be scored again and again under any weights of the images."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, areas
from ctxdask.core.jit import kernel
from ctxdask.metrics.matching import CORRECT, IGNORED, match_at, objects, pair_keys
from ctxdask.metrics.settings import EvaluateSettings

FALSE_POSITIVE_RATES = (0.1, 0.5, 2.0)

_COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)
_COCO_MOST_BOXES = 100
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
    truth: Boxes  # the counted objects
    rows: np.ndarray  # each ranked detection's position in the input
    image: np.ndarray  # and its image
    starts: np.ndarray  # (labels + 1,) where each label begins
    hits: tuple[np.ndarray, ...]  # per IoU threshold, the ranks of the correct and the ignored
    correct: tuple[np.ndarray, ...]  # and which of them are correct

    @classmethod
    def of(
        cls, truth: Boxes, detections: Boxes, n_images: int, n_labels: int, settings: EvaluateSettings,
        image_ids: np.ndarray | None = None,
    ) -> Self:  # fmt: skip
        """Match and rank. Equal scores go in order of `image_ids` or else of image, and then of input."""
        truth = objects(truth, settings)
        if settings.protocol == "coco":
            outcomes = match_at(truth, detections, "coco", _COCO_OVERLAPS, _COCO_MOST_BOXES, _written_areas)
        else:
            outcomes = match_at(truth, detections, settings.protocol, np.array([settings.iou]))
        ties = detections.image if image_ids is None else image_ids[detections.image]
        rows = np.lexsort((ties, -detections.score, detections.label))
        if settings.protocol == "localization":
            rows = rows[np.isin(pair_keys(detections), pair_keys(truth))[rows]]
        hits = tuple(np.flatnonzero(outcome[rows]).astype(np.int32) for outcome in outcomes)
        return cls(
            settings.protocol,
            n_images,
            n_labels,
            truth[truth.flag == Flag.COUNTED],
            rows,
            detections.image[rows],
            np.searchsorted(detections.label[rows], np.arange(n_labels + 1)),
            hits,
            tuple(outcome[rows[ranks]] == CORRECT for outcome, ranks in zip(outcomes, hits, strict=True)),
        )

    @property
    def image_span(self) -> int:
        """One more than the highest image number in use."""
        return int(max(self.image.max(initial=-1), self.truth.image.max(initial=-1))) + 1

    def outcomes(self) -> np.ndarray:
        """The outcome of each ranked detection at the first threshold."""
        outcomes = np.zeros(len(self.rows), np.int8)
        outcomes[self.hits[0]] = np.where(self.correct[0], CORRECT, IGNORED)
        return outcomes

    def scores(self, weights: np.ndarray | None = None) -> np.ndarray:
        """(points, labels) values whose mean over points is the protocol's; NaN for a label without truth.

        The points are IoU thresholds, or rates of false positives. Image i counts `weights[i]` times.
        """
        if weights is None:
            weights = np.ones(self.image_span, np.int32)
        wanted = np.bincount(self.truth.label, weights[self.truth.image], self.n_labels).astype(np.float64)
        passed = _running_weight(self.image, weights)
        if self.protocol == "fppi":
            points = np.array(FALSE_POSITIVE_RATES) * self.n_images + 1e-9
        else:
            points = _RECALLS[self.protocol]
        values = [
            _score_labels(passed, self.starts, hits, correct, wanted, points, self.protocol == "fppi")
            for hits, correct in zip(self.hits, self.correct, strict=True)
        ]
        return np.concatenate(values)


def _written_areas(boxes: np.ndarray) -> np.ndarray:
    """Areas from the widths and heights that a COCO file gave, if the corners are their exact sums.

    (x + w) - x can differ from w in the last bit, which decides an IoU that lies right on a threshold.
    """
    sides = (boxes[:, 2:] - boxes[:, :2]).round(9)
    return sides[:, 0] * sides[:, 1] if (boxes[:, :2] + sides == boxes[:, 2:]).all() else areas(boxes)


@kernel
def _running_weight(image: np.ndarray, weights: np.ndarray) -> np.ndarray:
    passed = np.empty(len(image) + 1, np.int64)
    passed[0] = total = 0
    for rank in range(len(image)):
        total += weights[image[rank]]
        passed[rank + 1] = total
    return passed


@kernel
def _score_labels(
    passed: np.ndarray, starts: np.ndarray, hits: np.ndarray, correct: np.ndarray, wanted: np.ndarray,
    points: np.ndarray, fppi: bool,
) -> np.ndarray:  # fmt: skip
    values = np.full((len(points) if fppi else 1, len(wanted)), np.nan)
    bounds = np.searchsorted(hits, starts)
    found, false = np.zeros(len(hits) + 1), np.zeros(len(hits) + 1)  # at each correct detection, after a 0
    for label in range(len(wanted)):
        if wanted[label] == 0:
            continue
        n = not_false = 0
        for hit in range(bounds[label], bounds[label + 1]):
            rank = hits[hit]
            weight = passed[rank + 1] - passed[rank]
            not_false += weight
            if correct[hit] and weight:
                n += 1
                found[n] = found[n - 1] + weight
                false[n] = passed[rank + 1] - passed[starts[label]] - not_false
        if fppi:
            values[:, label] = found[np.searchsorted(false[1 : n + 1], points, side="right")] / wanted[label]
        else:
            values[0, label] = _average_precision(found[: n + 1], false, wanted[label], points)
    return values


@kernel
def _average_precision(found: np.ndarray, false: np.ndarray, wanted: float, recalls: np.ndarray) -> float:
    """The mean, at the given recalls or else at all, of the best precision at that recall or more."""
    precision = area = sampled = 0.0
    point = len(recalls) - 1
    for n in range(len(found) - 1, 0, -1):
        while point >= 0 and recalls[point] > found[n] / wanted:
            sampled += precision
            point -= 1
        precision = max(precision, found[n] / (found[n] + false[n]))
        area += precision * (found[n] - found[n - 1])
    return (sampled + precision * (point + 1)) / len(recalls) if len(recalls) else area / wanted
