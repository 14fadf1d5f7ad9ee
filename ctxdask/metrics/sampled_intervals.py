"""The bootstrap of a large collection: drawn on a sample of its images, and narrowed to the whole."""

from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.random import keyed_rng
from ctxdask.metrics.folds import units_of
from ctxdask.metrics.intervals import Interval, bootstrap_gains
from ctxdask.metrics.matching import objects
from ctxdask.metrics.spans import Target

MOST_IMAGES, MOST_BOXES = 20_000, 600_000  # in the bootstrap; the boxes are the truth's and one table's
_RUNS, _SHORTEST_RUN = 100, 8
_FEWEST_GROUPS = 50  # that hold a label in the sample, for a bootstrap to show its spread


class Runs(NamedTuple):
    """A sample of images. Runs of consecutive names keep the frames of a clip together."""

    length: int
    numbers: np.ndarray  # run n starts at position n * length

    def first(self, boxes: np.ndarray) -> "Runs":
        """As many runs as the bootstrap can hold, given each one's boxes; one at least."""
        return Runs(self.length, self.numbers[: max(np.count_nonzero(np.cumsum(boxes) <= MOST_BOXES), 1)])

    def holds(self, positions: np.ndarray) -> np.ndarray:
        return np.isin(positions // self.length, self.numbers)


def draw_runs(n_images: int, n_boxes: int, seed: int) -> Runs:
    """In random order; or one run of every image, if the bootstrap can hold them."""
    size = min(n_images, MOST_IMAGES, n_images * MOST_BOXES // max(n_boxes, 1))
    if size == n_images:
        return Runs(n_images, np.zeros(1, int))
    length = max(size // _RUNS, _SHORTEST_RUN)
    total, taken = -(-n_images // length), max(size // length, 1)
    return Runs(length, keyed_rng(seed, "runs").choice(total, taken, replace=False))


def sampled_interval(
    target: Target, gains: np.ndarray, truth: Boxes, before: Boxes | None, after: Boxes, groups: np.ndarray,
    run: np.ndarray, seed: int,
) -> tuple[Interval, str | None]:  # fmt: skip
    """The interval around each label's exact gain, and any note on what it means.

    The boxes are the sample's. `groups` and `run` have a number for each of its images, in name order.
    """
    n_images, n_labels, units = len(groups), len(gains), units_of(groups)
    draws = bootstrap_gains(truth, before, after, n_images, n_labels, target.rule, seed, None, groups)
    truth = objects(truth, target.rule)
    truth = truth[truth.flag == Flag.COUNTED]
    sampled, wanted = np.bincount(truth.label, minlength=n_labels), np.maximum(target.wanted, 1)
    holding = np.bincount(np.unique([truth.label, units.first[truth.image]], axis=1)[0], minlength=n_labels)
    enough = holding >= np.clip(holding.max() / 2, 1, _FEWEST_GROUPS)
    shown = enough & ~np.isnan(draws).all(axis=0)
    lowest = 0.0 if before is None else -1.0
    if not shown.any():
        return Interval((lowest, 1.0), np.full((n_labels, 2), np.nan)), "The intervals' sample has no object."
    errors = draws[:, shown] - np.nanmean(draws[:, shown], axis=0)
    errors *= np.sqrt(_variance_ratio(sampled[shown] / wanted[shown], units.first, run))
    # Too rare a label has no interval of its own. In the mean it varies as the others do, for each object.
    per_object = np.mean(np.nanvar(errors, axis=0) * wanted[shown])
    spread = keyed_rng(seed, "rare labels").normal(size=draws.shape) * np.sqrt(per_object / wanted)
    spread[:, shown] = np.where(np.isnan(errors), spread[:, shown], errors)
    interval = Interval.of(np.clip(gains + spread, lowest, 1))
    interval.labels[~shown] = np.nan
    return interval, units.note and f"In the sample for the intervals: {units.note}"


def _variance_ratio(share: np.ndarray, unit: np.ndarray, run: np.ndarray) -> np.ndarray:
    """The collection's variance over the sample's, given the `share` that was sampled.

    A group that lies wholly in the sample averages out, to that share. One that ends a run is taken to be
    twice as large as what is seen. One that fills a run, or is in several, may be of any size, so it stays.
    """
    starts = np.flatnonzero(np.diff(run, prepend=-1))
    first, last = unit[starts], unit[np.append(starts[1:], len(run)) - 1]
    unbounded = np.isin(unit, np.concatenate([first[first == last], unit[run != run[unit]]]))
    cut = np.isin(unit, np.concatenate([first, last])) & ~unbounded & (np.bincount(unit)[unit] > 1)
    return np.mean(~unbounded & ~cut) * share + np.mean(cut) * np.minimum(2 * share, 1) + np.mean(unbounded)
