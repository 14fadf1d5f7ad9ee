"""A detector's score under each protocol, and the curves behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.metrics.ranking import FALSE_POSITIVE_RATES, Ranking, exceeds_cap
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.metrics.spans import CURVE_POINTS, CurvePoints, Placement, RankedSpan, Target, judge, ranked


@dataclass(frozen=True)
class Evaluation:
    """Values from 0 to 1, per label; NaN for a label without truth."""

    protocol: str
    labels: np.ndarray
    extras: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, protocol: str, values: np.ndarray, uncapped: np.ndarray | None = None) -> Self:
        """From (points, labels) values, as `Ranking.scores` gives them."""
        names = {"coco": ["ap50"], "fppi": [f"at_{rate:g}" for rate in FALSE_POSITIVE_RATES]}
        extras = dict(zip(names.get(protocol, []), values, strict=False))
        if uncapped is not None:
            extras["uncapped"] = uncapped.mean(axis=0)
        return cls(protocol, values.mean(axis=0), extras)

    @property
    def mean(self) -> float:
        """The mean over the labels that have truth; NaN if none has."""
        return mean_of_known(self.labels)

    def as_json(self, label_names: Sequence[str]) -> dict[str, Any]:
        """Strict JSON. Labels without truth are left out, and a mean of nothing is null."""
        means = {"mean": self.labels, **self.extras}
        known = ~np.isnan(self.labels)
        return {
            "protocol": self.protocol,
            **{name: mean_of_known(values) if known.any() else None for name, values in means.items()},
            "labels": {label_names[n]: float(self.labels[n]) for n in np.flatnonzero(known).tolist()},
        }


class Curve(NamedTuple):
    """Precision (y) against recall (x); under `fppi`, recall (y) against false positives per image (x)."""

    x: np.ndarray
    y: np.ndarray
    score: np.ndarray  # the threshold that gives each point


def mean_of_known(values: np.ndarray) -> float:
    """The mean of the values that are not NaN; NaN, without a warning, if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else np.nan


def evaluate(
    truth: Boxes, detections: Boxes, n_images: int, n_labels: int, settings: EvaluateSettings,
    *, image_ids: np.ndarray | None = None, capped: bool = True,
) -> Evaluation:  # fmt: skip
    """Score detections against the truth, for each label.

    Equal scores rank by image and then in input order.

    Parameters
    ----------
    truth, detections : Boxes
        In pixels, with the same numbers for images and labels.
    n_images : int
        The number of images that the truth covers, including those with no box.
    n_labels : int
        The number of labels. A box's label is a number below this.
    settings : EvaluateSettings
        The protocol.
    image_ids : ndarray of shape (n_images,), optional
        pycocotools orders images by their ids. Give those to break ties as it does.
    capped : bool
        Whether `coco` scores only the best 100 boxes of each image and label.

    Returns
    -------
    Evaluation
        ``labels`` holds each label's value from 0 to 1, or NaN if it has no truth, and ``mean`` their mean.
        ``extras`` holds related values by name, such as ``ap50``, and ``uncapped`` if the cap dropped a box.

    Examples
    --------
    >>> truth = Boxes.of([[0, 0, 10, 10]])
    >>> found = Boxes.of([[50, 50, 60, 60], [0, 0, 10, 10]], score=[0.9, 0.8])
    >>> evaluate(truth, found, 1, 1, EvaluateSettings(protocol="voc12")).mean
    0.5
    """
    inputs = truth, detections, n_images, n_labels, settings, image_ids
    dropped = capped and settings.protocol == "coco" and exceeds_cap(detections)
    uncapped = Ranking.of(*inputs, capped=False).scores() if dropped else None
    return Evaluation.of(settings.protocol, Ranking.of(*inputs, capped).scores(), uncapped)


def curves(
    truth: Boxes, detections: Boxes, n_images: int, n_labels: int, settings: EvaluateSettings,
    points: int = CURVE_POINTS,
) -> list[Curve]:  # fmt: skip
    """Each label's precision-recall curve or, under `fppi`, its recall against false positives per image.

    Precision is interpolated, as in AP: the best at that recall or more. `coco` curves are at IoU 0.5.

    Parameters
    ----------
    truth, detections : Boxes
        In pixels, with the same numbers for images and labels.
    n_images : int
        The number of images that the truth covers, including those with no box.
    n_labels : int
        The number of labels. A box's label is a number below this.
    settings : EvaluateSettings
        The protocol.
    points : int
        The most points on a curve.

    Returns
    -------
    list of Curve
        For each label, the arrays ``x``, ``y`` and ``score``, the threshold that gives each point. They are
        empty for a label without truth.

    Examples
    --------
    >>> truth = Boxes.of([[0, 0, 10, 10]])
    >>> found = Boxes.of([[50, 50, 60, 60], [0, 0, 10, 10]], score=[0.9, 0.8])
    >>> curves(truth, found, 1, 1, EvaluateSettings())
    [Curve(x=array([1.]), y=array([0.5]), score=array([0.8]))]
    """
    target = Target.of(truth, n_images, n_labels, settings)
    span = RankedSpan.of(ranked(judge(truth, detections, settings)[0]), target, uncapped=False)
    place = Placement.whole(span.totals)
    return joined_curves([span.curve_points(target, place, points)], n_labels)


def joined_curves(parts: Sequence[CurvePoints], n_labels: int) -> list[Curve]:
    """Each label's curve, from the points that each span of a ranking gives."""
    label, *columns = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(label, kind="stable")
    edges = np.searchsorted(label[order], np.arange(1, n_labels))
    return [Curve(*(column[rows] for column in columns)) for rows in np.split(order, edges)[:n_labels]]
