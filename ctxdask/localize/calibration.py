"""A strictly increasing function from a box's raw score to the range 0 to 1, and its inverse."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit

_TAIL = 1e-3
_REACH = 1e9


def heavy_tailed_sigmoid(log_odds: ArrayLike) -> np.ndarray:
    """The logistic function mixed with 0.1% of a softsign, so that high scores never round into ties."""
    z = np.asarray(log_odds, np.float64)
    return (1 - _TAIL) * expit(z) + _TAIL * (1 + z / (1 + np.abs(z))) / 2


def log_odds_below(least: float) -> float:
    """A lower bound on the inputs for which `heavy_tailed_sigmoid` reaches `least`."""
    if least <= heavy_tailed_sigmoid(-_REACH):
        return -np.inf
    if least >= heavy_tailed_sigmoid(_REACH):
        return _REACH / 2
    root = brentq(lambda z: heavy_tailed_sigmoid(z) - least, -_REACH, _REACH, xtol=1e-9, maxiter=500)
    return root - 1e-6 * (1 + root * root)
