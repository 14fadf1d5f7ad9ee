"""A table of boxes against the truth, beside the detector's own and what needs no context."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.evaluation import curves, evaluate
from ctxdask.metrics.folds import units_of
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.matching import match
from ctxdask.metrics.operating_point import OperatingPoint, best_operating_point, gains_over
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.metrics.suppression import soft_nms, suppressors

_NMS_IOUS = 0.5, 0.7


class Intervals(TypedDict):
    """The ends of 95% intervals of the gain; with no "before", of the value."""

    mean: list[float]
    labels: dict[str, list[float]]


class Comparison(TypedDict, total=False):
    """A result table against the truth."""

    images: int
    left_out: int  # images that the model was trained on
    before: dict[str, Any]  # the detector's own boxes, as `Evaluation.as_json` gives them
    after: dict[str, Any]
    gain: float
    interval: Intervals
    note: str | None  # on what the intervals mean, if the images are of few scenes
    calibration: dict[str, Any]
    at_equal: dict[str, int]  # the detector's `correct` and `false`; `false_removed` and `objects_gained`
    baselines: dict[str, dict[str, float]]  # each one's `gain`, and the same counts
    curves: dict[str, dict[str, list[list[float]]]]  # by side and label; only the stores have these


@dataclass(frozen=True)
class Scorer:
    """The truth of some images, and how boxes are judged by it."""

    truth: Boxes
    labels: Sequence[str]
    rule: EvaluateSettings
    scored: np.ndarray  # by image number: whether the truth covers it
    groups: np.ndarray  # by image number
    seed: int
    image_ids: np.ndarray | None = None

    @property
    def _size(self) -> tuple[int, int]:
        return int(self.scored.sum()), len(self.labels)

    def value(self, boxes: Boxes) -> dict[str, Any]:
        """The protocol's values, as JSON."""
        result = evaluate(self.truth, boxes, *self._size, self.rule, image_ids=self.image_ids)
        return result.as_json(self.labels)

    def _curves(self, boxes: Boxes) -> dict[str, list[list[float]]]:
        pairs = zip(self.labels, curves(self.truth, boxes, *self._size, self.rule), strict=True)
        return {label: [c.x.round(4).tolist(), c.y.round(4).tolist()] for label, c in pairs}

    def compare(self, after: Boxes, before: Boxes | None, calibrated: bool) -> Comparison:
        """All the figures of `after` but the baselines. `before` is the detector's boxes, if there is one."""
        result = Comparison(images=self._size[0], curves={"after": self._curves(after)})
        result["after"] = self.value(after)
        if before is not None:
            result["before"], result["curves"]["before"] = self.value(before), self._curves(before)
        if result["after"]["mean"] is None:
            return result
        result["note"] = units_of(self.groups[self.scored]).note
        interval = gain_interval(
            self.truth, before, after, *self._size, self.rule, self.seed, groups=self.groups
        )
        ends = zip(self.labels, interval.labels, strict=True)
        result["interval"] = {
            "mean": list(interval.mean),
            "labels": {label: pair.tolist() for label, pair in ends if np.isfinite(pair).all()},
        }
        if before is not None:
            result["gain"] = result["after"]["mean"] - result["before"]["mean"]
            if point := best_operating_point(self.truth, before, self.rule):
                result["at_equal"] = self._at_equal(point, after)
        if calibrated:
            result["calibration"] = calibration(after.score, match(self.truth, after, self.rule)).as_json()
        return result

    def baselines(self, before: Boxes, probabilities: np.ndarray) -> dict[str, dict[str, float]]:
        """What suppression and calibration gain, given the `probabilities` of the detector's scores alone."""
        point, start = best_operating_point(self.truth, before, self.rule), self.value(before)["mean"]
        if point is None:
            return {}
        return {
            name: {"gain": self.value(boxes)["mean"] - start, **self._at_equal(point, boxes)}
            for name, boxes in _baselines(replace(before, score=probabilities))
        }

    def _at_equal(self, point: OperatingPoint, boxes: Boxes) -> dict[str, int]:
        removed, gained = gains_over(point, self.truth, boxes, self.rule)
        return {**point._asdict(), "false_removed": removed, "objects_gained": gained}


def _baselines(calibrated: Boxes) -> Iterator[tuple[str, Boxes]]:
    yield "calibration alone", calibrated
    for iou in _NMS_IOUS:
        yield f"NMS at {iou}", calibrated[suppressors(calibrated, iou) == np.arange(len(calibrated))]
    yield "Soft-NMS", replace(calibrated, score=soft_nms(calibrated))
