"""Whether scores are probabilities."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

_FLOOR, _BINS = 0.1, 10


@dataclass(frozen=True)
class Calibration:
    """The expected calibration error, and the bins that hold boxes."""

    error: float  # NaN with no box above the floor
    score: np.ndarray  # each bin's mean score
    correct: np.ndarray  # its share of correct boxes
    count: np.ndarray

    @classmethod
    def of(cls, totals: np.ndarray) -> Self:
        """From `bin_totals`, or a sum of them."""
        count, score, correct = totals[:, totals[0] > 0]
        score, correct = score / count, correct / count
        error = float(np.average(np.abs(score - correct), weights=count)) if len(count) else np.nan
        return cls(error, score, correct, count.astype(int))

    @property
    def debiased_error(self) -> float:
        """The root mean square gap, less what sampling alone would give (Kumar, Liang and Ma 2019)."""
        noise = self.correct * (1 - self.correct) / np.maximum(self.count - 1, 1)
        squares = self.count @ ((self.score - self.correct) ** 2 - noise) / max(self.count.sum(), 1)
        return float(np.sqrt(max(squares, 0)))

    def as_json(self) -> dict[str, Any]:
        """Strict JSON."""
        bins = {"score": self.score.tolist(), "correct": self.correct.tolist(), "count": self.count.tolist()}
        errors = {"error": self.error, "debiased_error": self.debiased_error}
        return {**(errors if len(self.count) else dict.fromkeys(errors)), **bins}


def calibration(
    scores: np.ndarray, outcomes: np.ndarray, floor: float = _FLOOR, bins: int = _BINS
) -> Calibration:
    """The expected calibration error: the mean over boxes of |mean score - share correct| in the box's bin.

    Parameters
    ----------
    scores : ndarray of shape (n,)
        Probabilities.
    outcomes : ndarray of shape (n,)
        The result of `match`. Ignored boxes are left out.
    floor : float
        Boxes that score this or less are left out.
    bins : int
        The number of equal bins from 0 to 1.

    Returns
    -------
    Calibration
        The ``error``, which is NaN if no box is left, and for each bin that holds boxes its mean ``score``,
        its share ``correct`` and its ``count``.

    Examples
    --------
    >>> calibration(np.full(4, 0.75), np.array([1, 1, 0, 0])).error
    0.25
    """
    return Calibration.of(bin_totals(scores, outcomes, floor, bins))


def bin_totals(
    scores: np.ndarray, outcomes: np.ndarray, floor: float = _FLOOR, bins: int = _BINS
) -> np.ndarray:
    """(3, bins): each bin's boxes, the sum of their scores, and the correct ones among them."""
    kept = (scores > floor) & (outcomes >= 0)
    scores, outcomes = scores[kept], outcomes[kept]
    place = np.clip(scores * bins, 0, bins - 1).astype(int)
    return np.array([np.bincount(place, values, bins) for values in (None, scores, outcomes)], float)
