"""Confidence intervals for a gain: a paired bootstrap over images, or over groups of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.random import keyed_rng
from ctxdask.metrics.evaluation import mean_of_known
from ctxdask.metrics.folds import units_of
from ctxdask.metrics.ranking import Ranking
from ctxdask.metrics.settings import EvaluateSettings

_FEWEST_DRAWS, _MOST_DRAWS = 100, 1000
_ROW_VISITS = 300_000_000  # about a second


@dataclass(frozen=True)
class Interval:
    """The ends of 95% intervals; NaN without truth."""

    mean: tuple[float, float]
    labels: np.ndarray  # (labels, 2)

    @classmethod
    def of(cls, gains: np.ndarray) -> Self:
        """From the (draws, labels) gains of a bootstrap."""
        mean = _ends(np.array([mean_of_known(gain) for gain in gains]))
        return cls(mean, np.array([_ends(label) for label in gains.T]).reshape(-1, 2))


def gain_interval(
    truth: Boxes, before: Boxes | None, after: Boxes, n_images: int, n_labels: int,
    settings: EvaluateSettings, seed: int = 0, draws: int | None = None, groups: np.ndarray | None = None,
) -> Interval:  # fmt: skip
    """The 95% bootstrap percentile interval of the difference between two sets of detections.

    Each draw takes `n_images` images with replacement, and scores both sets on them. Boxes are matched once,
    and a draw only reweights them.

    Parameters
    ----------
    truth : Boxes
        In pixels.
    before : Boxes or None
        The baseline's detections. With None, the interval is that of `after`'s own value.
    after : Boxes
        The detections to compare with it.
    n_images : int
        The number of images that the truth covers, including those with no box.
    n_labels : int
        The number of labels. A box's label is a number below this.
    settings : EvaluateSettings
        The protocol.
    seed : int
        The seed of the draws.
    draws : int, optional
        By default 1,000, falling to 100 on large sets.
    groups : ndarray of int, optional
        A group number for each image number. A draw then takes whole
        [groups](evaluation.md#groups-of-images).

    Returns
    -------
    Interval
        ``mean`` holds the two ends for the mean over labels, and ``labels``, of shape (n_labels, 2), those
        for each label. The ends are differences of values from 0 to 1, and NaN without truth.

    Examples
    --------
    >>> truth, boxes = Boxes.of([[0, 0, 10, 10]]), [[50, 50, 60, 60], [0, 0, 10, 10]]
    >>> before, after = Boxes.of(boxes, score=[0.9, 0.8]), Boxes.of(boxes, score=[0.1, 0.8])
    >>> gain_interval(truth, before, after, 1, 1, EvaluateSettings(protocol="voc12")).mean
    (0.5, 0.5)
    """
    return Interval.of(
        bootstrap_gains(truth, before, after, n_images, n_labels, settings, seed, draws, groups)
    )


def bootstrap_gains(
    truth: Boxes, before: Boxes | None, after: Boxes, n_images: int, n_labels: int,
    settings: EvaluateSettings, seed: int, draws: int | None, groups: np.ndarray | None,
) -> np.ndarray:  # fmt: skip
    """Each label's gain in each of the draws of `gain_interval`."""
    sides = [(1, after)] if before is None else [(1, after), (-1, before)]
    rankings = [(sign, Ranking.of(truth, boxes, n_images, n_labels, settings)) for sign, boxes in sides]
    if draws is None:
        rows = sum(len(ranking.rows) + 4 * np.count_nonzero(ranking.hit_outcomes) for _, ranking in rankings)
        draws = int(np.clip(_ROW_VISITS // (rows + 10 * n_images + 1), _FEWEST_DRAWS, _MOST_DRAWS))
    population = _population([ranking for _, ranking in rankings], n_images)
    first = np.arange(n_images) if groups is None else units_of(groups[population]).first
    units, unit = np.unique(first, return_inverse=True)
    random = keyed_rng(seed, "bootstrap")
    gains = np.zeros((draws, n_labels))
    weights = np.zeros(population.max(initial=0) + 1, np.uint8)
    for gain in gains:
        # A byte is enough: the chance that an image is drawn 256 times is below 1e-500.
        drawn = random.integers(max(len(units), 1), size=len(units))
        weights[population] = np.bincount(drawn, minlength=len(units))[unit]
        for sign, ranking in rankings:
            gain += sign * ranking.scores(weights, int(weights.sum())).mean(axis=0)
    return gains


def _population(rankings: list[Ranking], n_images: int) -> np.ndarray:
    """The numbers of the scored images, which may be any `n_images` of a larger set."""
    used = np.zeros(max(n_images, *(ranking.image_span for ranking in rankings)), bool)
    for ranking in rankings:
        used[ranking.image] = used[ranking.true_image] = True
    if used.sum() > n_images:
        raise ValueError(f"the boxes lie in {used.sum()} images, but n_images is {n_images}")
    used[np.flatnonzero(~used)[: n_images - used.sum()]] = True
    return np.flatnonzero(used)


def _ends(values: np.ndarray) -> tuple[float, float]:
    known = values[~np.isnan(values)]
    low, high = np.percentile(known, [2.5, 97.5]) if len(known) else (np.nan, np.nan)
    return float(low), float(high)
