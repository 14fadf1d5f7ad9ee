"""How much of the fusion's change to apply to each label."""

import numpy as np

from ctxdask.fusion.paper import MIN_EXAMPLES
from ctxdask.metrics.matching import CORRECT, FALSE
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.groundwork import Groundwork


def learnable_labels(ground: Groundwork, n_labels: int) -> np.ndarray:
    """Which labels have at least two correct and two false detections."""
    counts = [
        np.bincount(ground.detections.label[ground.outcome == o], minlength=n_labels)
        for o in (CORRECT, FALSE)
    ]
    return np.minimum(*counts) >= MIN_EXAMPLES


def trust_by_label(
    ground: Groundwork, change: np.ndarray, learnable: np.ndarray, rule: EvaluateSettings
) -> np.ndarray:
    """1 for the labels whose out-of-fold log loss falls."""
    known = ground.outcome >= 0
    sign = 1 - 2.0 * ground.outcome
    saved = np.logaddexp(0, sign * ground.log_odds) - np.logaddexp(0, sign * (ground.log_odds + change))
    return 1.0 * (learnable & (np.bincount(ground.detections.label, saved * known, len(learnable)) > 0))
