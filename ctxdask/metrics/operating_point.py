"""Counts of correct and false boxes at one score threshold, which all labels share."""

from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.metrics.matching import CORRECT, IGNORED, match, objects
from ctxdask.metrics.settings import EvaluateSettings


class OperatingPoint(NamedTuple):
    """The boxes that pass a threshold."""

    correct: int
    false: int


def _counts(truth: Boxes, boxes: Boxes, settings: EvaluateSettings) -> tuple[np.ndarray, np.ndarray]:
    """The correct and the false boxes that reach each correct box's score, from the highest down."""
    outcome = match(truth, boxes, settings)
    hits, judged = np.sort(-boxes.score[outcome == CORRECT]), np.sort(-boxes.score[outcome != IGNORED])
    correct = np.searchsorted(hits, hits, side="right")
    return correct, np.searchsorted(judged, hits, side="right") - correct


def best_operating_point(truth: Boxes, boxes: Boxes, settings: EvaluateSettings) -> OperatingPoint | None:
    """The counts at the threshold with the best F1; None if no box is correct."""
    correct, false = _counts(truth, boxes, settings)
    if not len(correct):
        return None
    wanted = np.count_nonzero(objects(truth, settings).flag == Flag.COUNTED)
    best = np.argmax(correct / (correct + false + wanted))
    return OperatingPoint(int(correct[best]), int(false[best]))


def gains_over(
    point: OperatingPoint, truth: Boxes, boxes: Boxes, settings: EvaluateSettings
) -> tuple[int, int]:
    """How many fewer false boxes `boxes` need for the point's recall, and more correct ones at its precision.

    If they never reach that recall, all their false boxes count.
    """
    correct, false = _counts(truth, boxes, settings)
    enough = false[correct >= point.correct]
    needed = enough[0] if len(enough) else np.count_nonzero(match(truth, boxes, settings) == 0)
    as_precise = correct[correct * point.false >= false * point.correct]
    return int(point.false - needed), int(as_precise.max(initial=0) - point.correct)
