"""A ranking of all labels' detections, in spans that are scored one at a time.

Given what ranks before and after it, a span adds its own part to each value. A ranking in memory is one span.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.metrics.calibration import bin_totals
from ctxdask.metrics.matching import CORRECT, FALSE, IGNORED, match, objects
from ctxdask.metrics.ranking import (
    best_first,
    exceeds_cap,
    label_is_present,
    overlaps,
    protocol_outcomes,
    score_points,
)
from ctxdask.metrics.ranking_kernels import score_labels
from ctxdask.metrics.settings import EvaluateSettings

CURVE_POINTS = 100
RANK_KEYS = "minus_score", "tie"  # the columns of judged rows whose rising order is the ranking

Judged = dict[str, np.ndarray]


class Target(NamedTuple):
    """What scoring needs to know of all the truth."""

    rule: EvaluateSettings
    n_images: int
    wanted: np.ndarray  # each label's counted objects

    @classmethod
    def of(cls, truth: Boxes, n_images: int, n_labels: int, rule: EvaluateSettings) -> Self:
        truth = objects(truth, rule)
        return cls(rule, n_images, np.bincount(truth.label[truth.flag == Flag.COUNTED], minlength=n_labels))


def judge(
    truth: Boxes, detections: Boxes, rule: EvaluateSettings, image_ids: np.ndarray | None = None
) -> tuple[Judged, bool]:
    """A compact row for each detection of some whole images, and whether COCO's cap dropped any.

    `correct` and `ignored` have a bit for each outcome: that of `match`, then those at the protocol's
    overlaps, then the same without the cap. `label` is -1 where the protocol leaves a detection out.
    """
    truth, label = objects(truth, rule), detections.label
    capped = protocol_outcomes(truth, detections, rule)
    dropped = rule.protocol == "coco" and exceeds_cap(detections)
    uncapped = protocol_outcomes(truth, detections, rule, capped=False) if dropped else capped
    plain = match(truth, detections, rule) if rule.protocol == "coco" else capped[0]
    if rule.protocol == "localization":
        label = np.where(label_is_present(detections, truth), label, np.int32(-1))
    correct, ignored = np.zeros(len(detections), np.uint32), np.zeros(len(detections), np.uint32)
    for bit, outcomes in enumerate([plain, *capped, *uncapped]):
        correct[outcomes == CORRECT] |= 1 << bit
        ignored[outcomes == IGNORED] |= 1 << bit
    tie = detections.image if image_ids is None else image_ids[detections.image]
    rows = {
        "minus_score": -detections.score,
        "tie": tie,
        "label": label,
        "correct": correct,
        "ignored": ignored,
    }
    return rows, dropped


def ranked(rows: Judged) -> Judged:
    """In the order of `RANK_KEYS`, and then of input."""
    order = np.argsort(rows["tie"], kind="stable")
    order = order[best_first(-rows["minus_score"][order])]
    return {name: column[order] for name, column in rows.items()}


def _outcomes(correct: np.ndarray, ignored: np.ndarray, bit: int) -> np.ndarray:
    return (correct >> bit & 1).astype(np.int8) - (ignored >> bit & 1).astype(np.int8)


class Totals(NamedTuple):
    """What a span holds."""

    counts: np.ndarray  # (overlaps, 2, labels): correct and false boxes
    pooled: np.ndarray  # (2,): the same over all labels, by `match`
    bins: np.ndarray  # of the calibration
    best_score: float  # NaN in an empty span


class Placement(NamedTuple):
    """What ranks before and after a span."""

    earlier: np.ndarray  # the sum of the earlier spans' `Totals.counts`
    pooled: np.ndarray  # and that of their `Totals.pooled`
    next_score: float  # NaN after the last span
    found: np.ndarray  # each label's correct boxes in all spans, at the first overlap
    later: np.ndarray  # (overlaps, labels): the best precision in later spans

    @classmethod
    def whole(cls, totals: Totals) -> Self:
        counts = totals.counts
        return cls(0 * counts, 0 * totals.pooled, np.nan, counts[0, 0], np.zeros(counts[:, 0].shape))


class CurvePoints(NamedTuple):
    label: np.ndarray
    x: np.ndarray
    y: np.ndarray
    score: np.ndarray


@dataclass(frozen=True)
class RankedSpan:
    """Most detections are false, so only the others, the hits, are listed: by label, and then best first."""

    totals: Totals
    label: np.ndarray  # of each hit
    score: np.ndarray
    passed: np.ndarray  # its label's detections in the span, up to and including it
    outcomes: np.ndarray  # (overlaps, hits)
    thresholds: np.ndarray  # the scores at which an operating point may lie
    counts: np.ndarray  # (thresholds, 2): the span's correct and false boxes that pass each

    @classmethod
    def of(cls, rows: Judged, target: Target, uncapped: bool) -> Self:
        """From ranked rows. With `uncapped`, the overlaps come twice: with the cap, and then without."""
        score, n_labels = -rows["minus_score"], len(target.wanted)
        plain = _outcomes(rows["correct"], rows["ignored"], 0)
        shifted = (rows["label"] + 1).astype(np.min_scalar_type(n_labels))  # small integers sort by radix
        sizes = np.bincount(shifted, minlength=n_labels + 1)
        order, sizes = np.argsort(shifted, kind="stable")[sizes[0] :], sizes[1:]
        ranks = np.flatnonzero(((rows["correct"] | rows["ignored"]) > 1)[order])
        hits = order[ranks]
        label, correct, ignored = (rows[name][hits] for name in ("label", "correct", "ignored"))
        bits = range(1, 1 + len(overlaps(target.rule)) * (1 + uncapped))
        outcomes = np.array([_outcomes(correct, ignored, bit) for bit in bits])
        counts = np.array(
            [
                (
                    np.bincount(label[o == CORRECT], None, n_labels),
                    sizes - np.bincount(label[o != FALSE], None, n_labels),
                )
                for o in outcomes
            ]
        )
        pooled = np.array([np.count_nonzero(plain == CORRECT), np.count_nonzero(plain == FALSE)])
        totals = Totals(counts, pooled, bin_totals(score, plain), score[0] if len(score) else np.nan)
        passed = (ranks + 1 - (np.cumsum(sizes) - sizes)[label]).astype(np.uint32)
        return cls(totals, label, score[hits], passed, outcomes, *_operating_points(score, plain))

    def pooled_counts(self, place: Placement) -> np.ndarray:
        """The whole ranking's counts at the span's thresholds, but for a score that the next span shares."""
        return self.counts[self.thresholds != place.next_score] + place.pooled

    def _bounds(self, label: np.ndarray) -> np.ndarray:
        return np.searchsorted(label, np.arange(self.totals.counts.shape[2] + 1))

    def _steps(self, overlap: int, place: Placement) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The correct hits, and their labels' correct and false boxes in the whole ranking up to each."""
        outcomes, starts = self.outcomes[overlap], self._bounds(self.label)
        steps = np.flatnonzero(outcomes == CORRECT)
        label = self.label[steps]

        def within_label(marked: np.ndarray) -> np.ndarray:
            running = np.concatenate([[0], np.cumsum(marked)])
            return running[steps + 1] - running[starts[label]]

        found, false = place.earlier[overlap][:, label]
        found += within_label(outcomes == CORRECT)
        return steps, found, false + self.passed[steps] - within_label(outcomes != FALSE)

    def best_precision(self, place: Placement) -> np.ndarray:
        """(overlaps, labels). It does not depend on `place.later`."""
        best = np.zeros_like(place.later)
        for overlap, own in enumerate(best):
            steps, found, false = self._steps(overlap, place)
            np.maximum.at(own, self.label[steps], found / (found + false))
        return best

    def scores(self, target: Target, place: Placement) -> np.ndarray:
        """The span's part of `Ranking.scores`."""
        hits = np.ones(len(self.label), np.uint8), self.passed, self._bounds(self.label)
        rule = score_points(target.rule.protocol, target.n_images), target.rule.protocol == "fppi"
        values = [
            score_labels(*hits, outcomes, target.wanted, *rule, earlier, later)
            for outcomes, earlier, later in zip(self.outcomes, place.earlier, place.later, strict=True)
        ]
        return np.concatenate(values)

    def curve_points(self, target: Target, place: Placement, points: int = CURVE_POINTS) -> CurvePoints:
        """The span's share of `points` that are evenly spaced over each label's correct boxes."""
        steps, found, false = self._steps(0, place)
        label = self.label[steps]
        bounds, recall = self._bounds(label), found / target.wanted[label]
        if target.rule.protocol == "fppi":
            x, y = false / target.n_images, recall
        else:
            x, y = recall, np.maximum(found / (found + false), place.later[0][label])
            for own in np.split(y, bounds[1:-1]):
                np.maximum.accumulate(own[::-1], out=own[::-1])
        number, taken = np.arange(points), np.minimum(points, place.found)[:, None]
        spacing = (place.found[:, None] - 1) / np.maximum(taken - 1, 1)
        within = (number * spacing).round().astype(int) - place.earlier[0, 0][:, None]
        ours = (number < taken) & (within >= 0) & (within < np.diff(bounds)[:, None])
        kept = (bounds[:-1, None] + within)[ours]
        return CurvePoints(label[kept], x[kept], y[kept], self.score[steps[kept]])


def _operating_points(score: np.ndarray, outcomes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores of correct boxes, and the counts at each. The first may be an earlier correct box's."""
    ends = np.flatnonzero(np.diff(score, append=np.nan) != 0)
    correct, false = (np.cumsum(outcomes == kind)[ends] for kind in (CORRECT, FALSE))
    kept = np.diff(correct, prepend=-1) > 0
    return score[ends[kept]], np.column_stack([correct[kept], false[kept]])
