"""All that is measured of one ranking, put together from its spans."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ctxdask.metrics.calibration import Calibration
from ctxdask.metrics.evaluation import Curve, Evaluation, joined_curves
from ctxdask.metrics.operating_point import OperatingPoint, best_f1, equal_to, gains_over
from ctxdask.metrics.ranking import overlaps
from ctxdask.metrics.spans import CurvePoints, Placement, RankedSpan, Target, Totals

# Calls a function with each span and its placement, wherever the spans are kept.
Visit = Callable[[Callable[[RankedSpan, Placement], Any], Sequence[Placement]], list[Any]]


class Measures(NamedTuple):
    value: Evaluation
    curves: list[Curve]
    calibration: Calibration
    best_point: OperatingPoint | None  # by F1; None if no box is correct
    at_equal: dict[str, int] | None  # the gains over another ranking's point


def measure(target: Target, totals: Sequence[Totals], visit: Visit, point: OperatingPoint | None) -> Measures:
    """Given each span's totals, in order. There must be one at least."""
    parts = visit(partial(_measure_span, target, point), _placements(totals, visit))
    scores, curves, counts = zip(*parts, strict=True)
    values, deciding, uncapped = np.sum(scores, axis=0), np.concatenate(counts), None
    if len(totals[0].counts) > len(overlaps(target.rule)):
        values, uncapped = np.split(values, 2)
    best = best_f1(deciding, target.wanted.sum())
    return Measures(
        Evaluation.of(target.rule.protocol, values, uncapped),
        joined_curves(curves, len(target.wanted)),
        Calibration.of(np.sum([each.bins for each in totals], axis=0)),
        OperatingPoint(*best[0].tolist()) if len(best) else None,
        point and gains_over(point, deciding, sum(each.pooled[1] for each in totals)),
    )


def _placements(totals: Sequence[Totals], visit: Visit) -> list[Placement]:
    places = [Placement.whole(totals[0])._replace(found=np.sum([t.counts[0, 0] for t in totals], axis=0))]
    for own, following in pairwise(totals):
        place = places[-1]
        places[-1] = place._replace(next_score=following.best_score)
        places.append(place._replace(earlier=place.earlier + own.counts, pooled=place.pooled + own.pooled))
    if len(places) > 1:
        best = visit(RankedSpan.best_precision, places)
        for n in reversed(range(1, len(places))):
            places[n - 1] = places[n - 1]._replace(later=np.maximum(places[n].later, best[n]))
    return places


def _measure_span(
    target: Target, point: OperatingPoint | None, span: RankedSpan, place: Placement
) -> tuple[np.ndarray, CurvePoints, np.ndarray]:
    """Its parts of the values and curves, and the few counts that can decide an operating point."""
    counts = span.pooled_counts(place)
    deciding = np.concatenate(
        [best_f1(counts, target.wanted.sum()), *(equal_to(point, counts) if point else ())]
    )
    return span.scores(target, place), span.curve_points(target, place), np.unique(deciding, axis=0)
