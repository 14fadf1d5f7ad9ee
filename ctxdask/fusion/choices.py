"""The fusions, by the name that a job file uses."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from ctxdask.core.fitted import Parameter
from ctxdask.fusion.evidence import Evidence, probability
from ctxdask.fusion.learned import LearnedFusion
from ctxdask.fusion.paper import DensityFusion, ProductFusion


class Fusion(Protocol):
    """A learner whose model is arrays."""

    def fit(self, evidence: Evidence, correct: np.ndarray, seed: int) -> dict[str, Parameter]:
        """Learn from any number of detections, none included."""

    def parts(self, model: Mapping[str, np.ndarray], evidence: Evidence) -> np.ndarray:
        """The (n, 1 + cues) terms of the log odds: the detector's and then each cue's."""


FUSIONS: dict[str, Fusion] = {
    "auto": LearnedFusion(),
    "kde": DensityFusion(joint=True),
    "independent": DensityFusion(joint=False),
    "product": ProductFusion(),
}


def detector_part(fusion: str, log_odds: np.ndarray, unit_score: np.ndarray) -> np.ndarray:
    """The sum of the parts when the detector alone speaks."""
    return np.log(unit_score) if fusion == "product" else log_odds


def final_scores(fusion: str, total: np.ndarray) -> np.ndarray:
    """The scores that sums of parts stand for."""
    return np.exp(total) if fusion == "product" else probability(total)
