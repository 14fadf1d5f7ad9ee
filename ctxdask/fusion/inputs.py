"""The input of a fusion, and the function from its log odds to a probability."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

_FLAT_FROM = 20.0


@dataclass(frozen=True)
class FusionInput:
    """The detector's scores and the cues' features for n detections."""

    label: np.ndarray  # (n,)
    log_odds: np.ndarray  # (n,) that the box is correct, from the detector's score alone
    unit_score: np.ndarray  # (n,) the detector's score, scaled to about [0, 1]
    columns: tuple[np.ndarray, ...]  # for each cue, float32 (n, its columns)
    scores: tuple[int, ...]  # for each cue, how many of its first columns are scores in [0, 1]
    n_labels: int

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            label=self.label[rows],
            log_odds=self.log_odds[rows],
            unit_score=self.unit_score[rows],
            columns=tuple(columns[rows] for columns in self.columns),
        )

    def score_vectors(self, detector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The paper's (n, d) score vectors, and a one-hot (d, 1 + cues) matrix of their sources."""
        cue_scores = (columns[:, :count] for columns, count in zip(self.columns, self.scores, strict=True))
        owners = np.eye(1 + len(self.scores)).repeat((1, *self.scores), axis=0)
        return np.column_stack([detector, *cue_scores]), owners


def probability(log_odds: np.ndarray) -> np.ndarray:
    """The logistic function, flattened past log odds of 20 so that distinct inputs do not round to a tie."""
    excess = np.maximum(abs(log_odds) - _FLAT_FROM, 0)
    return 1 / (
        1 + np.exp(-np.sign(log_odds) * (np.minimum(abs(log_odds), _FLAT_FROM) + np.log1p(excess) / 4))
    )
