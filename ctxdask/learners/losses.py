"""Losses, as each row's negative gradient and its curvature at a prediction."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

Loss = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
_HUBER_WIDTH = 0.3


def log_loss(log_odds: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logistic loss, for targets from 0 to 1."""
    predicted = expit(log_odds)
    return target - predicted, predicted * (1 - predicted)


def huber_loss(predicted: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pseudo-Huber loss, for targets of unit spread. The curvature is that of reweighted squares."""
    weight = 1 / np.hypot(_HUBER_WIDTH, target - predicted)
    return weight * (target - predicted), weight
