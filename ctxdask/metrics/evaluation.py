"""A detector's score under each protocol, and the curves behind it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.metrics.matching import CORRECT, IGNORED
from ctxdask.metrics.ranking import FALSE_POSITIVE_RATES, Ranking, exceeds_cap
from ctxdask.metrics.settings import EvaluateSettings


@dataclass(frozen=True)
class Evaluation:
    """Values from 0 to 1, per label; NaN for a label without truth."""

    protocol: str
    labels: np.ndarray
    extras: Mapping[str, np.ndarray]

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
    """Score detections on `n_images` images, all of which the truth speaks for.

    Equal scores rank by image and then in input order. pycocotools orders images by their ids:
    give `image_ids`, a number per image, to break ties as it does.

    `coco` scores the best 100 boxes of an image and label, or all without `capped`. Where that cap drops
    any box, the extra `uncapped` is the value without it.
    """
    inputs = truth, detections, n_images, n_labels, settings, image_ids
    values = Ranking.of(*inputs, capped).scores()
    names = {"coco": ["ap50"], "fppi": [f"at_{rate:g}" for rate in FALSE_POSITIVE_RATES]}
    extras = dict(zip(names.get(settings.protocol, []), values, strict=False))
    if capped and settings.protocol == "coco" and exceeds_cap(detections):
        extras["uncapped"] = Ranking.of(*inputs, capped=False).scores().mean(axis=0)
    return Evaluation(settings.protocol, values.mean(axis=0), extras)


def curves(
    truth: Boxes, detections: Boxes, n_images: int, n_labels: int, settings: EvaluateSettings,
    points: int = 100,
) -> list[Curve]:  # fmt: skip
    """Each label's curve, of at most `points` points; empty without truth. `coco` curves are at IoU 0.5.

    Precision is interpolated, as in AP: the best at that recall or more.
    """
    ranking = Ranking.of(truth, detections, n_images, n_labels, settings)
    outcomes = ranking.outcomes()
    result = []
    for label, wanted in enumerate(np.bincount(ranking.true_label, minlength=n_labels)):
        ranks = np.arange(ranking.starts[label], ranking.starts[label + 1], dtype=np.int32)
        ranks = ranks[(outcomes[ranks] != IGNORED) & (wanted > 0)]
        steps = np.flatnonzero(outcomes[ranks] == CORRECT)
        found = np.arange(1, len(steps) + 1)
        false = steps + 1 - found
        if settings.protocol == "fppi":
            x, y = false / n_images, found / wanted
        else:
            x, y = found / wanted, np.maximum.accumulate((found / (found + false))[::-1])[::-1]
        kept = np.linspace(0, len(steps) - 1, min(points, len(steps))).round().astype(int)
        result.append(Curve(x[kept], y[kept], detections.score[ranking.rows[ranks[steps[kept]]]]))
    return result
