"""A table of boxes against the truth, beside the detector's own and what needs no context."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.metrics.folds import units_of
from ctxdask.metrics.intervals import Interval, gain_interval
from ctxdask.metrics.measures import Measures, measure
from ctxdask.metrics.operating_point import OperatingPoint
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.metrics.spans import RankedSpan, Target, judge, ranked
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
    curves: dict[str, dict[str, list[list[float]]]]  # x and y by side and label; not in metrics.json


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

    def measures(self, boxes: Boxes, point: OperatingPoint | None = None) -> Measures:
        target = Target.of(self.truth, *self._size, self.rule)
        rows, dropped = judge(self.truth, boxes, self.rule, self.image_ids)
        span = RankedSpan.of(ranked(rows), target, dropped)
        return measure(target, [span.totals], lambda function, places: [function(span, *places)], point)

    def interval(self, after: Boxes, before: Boxes | None) -> tuple[Interval, str | None]:
        """The interval of the gain, and any note on what it means."""
        interval = gain_interval(
            self.truth, before, after, *self._size, self.rule, self.seed, groups=self.groups
        )
        return interval, units_of(self.groups[self.scored]).note

    def compare(self, after: Boxes, before: Boxes | None, calibrated: bool) -> Comparison:
        """All the figures of `after` but the baselines. `before` is the detector's boxes, if there is one."""
        start = None if before is None else self.measures(before)
        end = self.measures(after, start.best_point if start else None)
        return compared(
            self._size[0], self.labels, end, start, calibrated, lambda: self.interval(after, before)
        )

    def baselines(self, before: Boxes, probabilities: np.ndarray) -> dict[str, dict[str, float]]:
        """What suppression and calibration gain, given the `probabilities` of the detector's scores alone."""
        start, tables = self.measures(before), baseline_boxes(replace(before, score=probabilities))
        return baseline_gains(
            start, ((name, self.measures(boxes, start.best_point)) for name, boxes in tables)
        )


def compared(
    n_images: int, labels: Sequence[str], after: Measures, before: Measures | None, calibrated: bool,
    interval: Callable[[], tuple[Interval, str | None]],
) -> Comparison:  # fmt: skip
    """The record of two rankings' measures. `interval` is called only if there is an object to find."""

    def curves(side: Measures) -> dict[str, list[list[float]]]:
        pairs = zip(labels, side.curves, strict=True)
        return {label: [c.x.round(4).tolist(), c.y.round(4).tolist()] for label, c in pairs}

    result = Comparison(images=n_images, curves={"after": curves(after)}, after=after.value.as_json(labels))
    if before:
        result["before"], result["curves"]["before"] = before.value.as_json(labels), curves(before)
    if result["after"]["mean"] is None:
        return result
    ends, result["note"] = interval()
    pairs = zip(labels, ends.labels, strict=True)
    result["interval"] = {
        "mean": list(ends.mean),
        "labels": {label: pair.tolist() for label, pair in pairs if np.isfinite(pair).all()},
    }
    if before:
        result["gain"] = after.value.mean - before.value.mean
    if after.at_equal:
        result["at_equal"] = after.at_equal
    if calibrated:
        result["calibration"] = after.calibration.as_json()
    return result


def baseline_boxes(calibrated: Boxes) -> Iterator[tuple[str, Boxes]]:
    """What each baseline makes of the detector's calibrated boxes."""
    yield "calibration alone", calibrated
    for iou in _NMS_IOUS:
        yield f"NMS at {iou}", calibrated[suppressors(calibrated, iou) == np.arange(len(calibrated))]
    yield "Soft-NMS", replace(calibrated, score=soft_nms(calibrated))


def baseline_gains(
    before: Measures, baselines: Iterable[tuple[str, Measures]]
) -> dict[str, dict[str, float]]:
    """Each baseline's figures; none if the detector has no correct box."""
    return {
        name: {"gain": each.value.mean - before.value.mean, **(each.at_equal or {})}
        for name, each in (baselines if before.best_point else ())
    }
