"""Counts of correct and false boxes at one score threshold, which all labels share.

`counts` has the shape (thresholds, 2): the correct and the false boxes that pass, as the threshold falls.
"""

from typing import NamedTuple

import numpy as np


class OperatingPoint(NamedTuple):
    """The boxes that pass a threshold."""

    correct: int
    false: int


def best_f1(counts: np.ndarray, wanted: int) -> np.ndarray:
    """The row with the best F1, given the number of objects; no row if no box is correct."""
    counts = counts[counts[:, 0] > 0]
    return counts[[np.argmax(counts[:, 0] / (counts.sum(axis=1) + wanted))]] if len(counts) else counts


def equal_to(point: OperatingPoint, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row with the point's recall, and the last with its precision. Either may be missing."""
    correct, false = counts.T
    return counts[correct >= point.correct][:1], counts[correct * point.false >= false * point.correct][-1:]


def gains_over(point: OperatingPoint, counts: np.ndarray, all_false: int) -> dict[str, int]:
    """How many fewer false boxes are needed for the point's recall, and more correct ones at its precision.

    If that recall is never reached, all false boxes count.
    """
    enough, as_precise = equal_to(point, counts)
    return {
        **point._asdict(),
        "false_removed": int(point.false - enough[:, 1].min(initial=all_false)),
        "objects_gained": int(as_precise[:, 0].max(initial=0) - point.correct),
    }
