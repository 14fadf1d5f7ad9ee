"""The fusions, by the name that a job file uses."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from ctxdask.core.fitted import Parameter
from ctxdask.fusion.boosted import LearnedFusion
from ctxdask.fusion.inputs import FusionInput, probability
from ctxdask.fusion.perko import DensityFusion, ProductFusion


class Fusion(Protocol):
    """Combines the detector's score with the cues. Its fitted state is plain arrays."""

    def fit(self, inputs: FusionInput, correct: np.ndarray, seed: int) -> dict[str, Parameter]:
        """Fit on any number of detections, including none."""

    def contributions(self, model: Mapping[str, np.ndarray], inputs: FusionInput) -> np.ndarray:
        """The (n, 1 + cues) terms that sum to the log odds: the detector's, then each cue's."""


FUSIONS: dict[str, Fusion] = {
    "auto": LearnedFusion(),
    "kde": DensityFusion(joint=True),
    "independent": DensityFusion(joint=False),
    "product": ProductFusion(),
}


def detector_contribution(fusion: str, log_odds: np.ndarray, unit_score: np.ndarray) -> np.ndarray:
    """The sum of the contributions when no cue is used."""
    return np.log(unit_score) if fusion == "product" else log_odds


def final_scores(fusion: str, total: np.ndarray) -> np.ndarray:
    """The reported scores, from the sums of the contributions."""
    return np.exp(total) if fusion == "product" else probability(total)
