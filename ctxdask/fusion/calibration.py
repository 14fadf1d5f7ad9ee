"""Calibration of a detector's scores, on any scale, to log odds."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Parameter

_KNOTS = logit(np.linspace(expit(-2.5), expit(2.5), 65)) * 2.4  # ranks, as log odds: dense at both ends
_BENDS = np.array([-np.inf, -1.5, -0.5, 0.5, 1.5, 3.0, np.inf])
_LEAST_SLOPE = 0.05
_MAX_ROWS = 50_000
_ROUNDING, _PAST_PROBABILITY, _PERCENTAGES = 1e-6, 1.5, 20.0
_MANY_SCORES, _UNLIKELY = 1000, 0.01


def fit_calibration(
    score: np.ndarray, label: np.ndarray, correct: np.ndarray, n_labels: int
) -> dict[str, Parameter]:
    """Fit a strictly rising curve from score to log odds, with an offset for each label.

    The curve is piecewise linear in the logit of a score's rank, with correct and false detections weighing
    the same. So probabilities, percentages and margins give the same log odds.
    """
    values, position = np.unique(score, return_inverse=True)
    mass = np.bincount(position, 1 / np.bincount(correct, minlength=2)[correct.astype(int)], len(values))
    ranks = logit((np.cumsum(mass) - mass / 2) / mass.sum())
    knots = np.unique(np.r_[0, np.searchsorted(ranks, _KNOTS).clip(max=len(values) - 1), len(values) - 1])
    ramps = np.clip(ranks[:, None], _BENDS[:-1], _BENDS[1:]) - np.clip(0, _BENDS[:-1], _BENDS[1:])

    # All correct detections, and a regular sample of the false ones, weighted to their full number.
    stride = -(-len(score) // _MAX_ROWS)
    rows = np.flatnonzero(correct | (np.arange(len(score)) % stride == 0))
    features, labels, outcome = ramps[position[rows]], label[rows], correct[rows]
    weight = np.where(outcome, 1.0, stride)

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, bias, offsets = np.split(parameters, [ramps.shape[1], ramps.shape[1] + 1])
        log_odds = features @ slopes + bias + offsets[labels]
        error = weight * (expit(log_odds) - outcome)
        penalty = precision * (parameters - start)
        value = weight @ (np.logaddexp(0, log_odds) - outcome * log_odds) + penalty @ (parameters - start) / 2
        return value, np.r_[error @ features, error.sum(), np.bincount(labels, error, n_labels)] + penalty

    start = np.r_[np.ones(ramps.shape[1]), logit((correct.sum() + 1) / (len(score) + 2)), np.zeros(n_labels)]
    precision = np.r_[np.ones(ramps.shape[1]), 0.1, np.full(n_labels, 4.0)]
    bounds = [(_LEAST_SLOPE, None)] * ramps.shape[1] + [(None, None)] * (1 + n_labels)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-7}).x
    slopes, bias, offsets = np.split(best, [ramps.shape[1], ramps.shape[1] + 1])
    return {
        "scores": Parameter(("knot",), values[knots], "detector scores, from the lowest seen to the highest"),
        "log_odds": Parameter(("knot",), ramps[knots] @ slopes + bias, "the log odds at those scores"),
        "offsets": Parameter(("label",), offsets, "what each label adds to the log odds"),
    }


def detector_log_odds(
    calibration: Mapping[str, np.ndarray], score: np.ndarray, label: np.ndarray
) -> np.ndarray:
    """The log odds of being correct. They keep rising, slowly, beyond the scores seen in training."""
    knots = calibration["scores"]
    beyond = (score - score.clip(knots[0], knots[-1])) / _span(knots)
    return (
        np.interp(score, knots, calibration["log_odds"])
        + np.arcsinh(4 * beyond)
        + calibration["offsets"][label]
    )


def unit_scores(calibration: Mapping[str, np.ndarray], score: np.ndarray) -> np.ndarray:
    """The paper's normalised score: the training range becomes [0, 1]. Lower scores stay just above 0."""
    linear = (score - calibration["scores"][0]) / _span(calibration["scores"])
    return 1e-3 / (1 - np.minimum(linear, 0)) + np.maximum(linear, 0) * (1 - 1e-3)


def check_scale(calibration: Mapping[str, np.ndarray], score: np.ndarray) -> None:
    """Raise InputError if the scores cannot come from the training detector, whatever its score threshold."""
    knots = calibration["scores"]
    if _another_scale(knots, score):
        raise InputError(
            f"the detector's scores run from {score.min():.4g} to {score.max():.4g}, but the model was "
            f"fitted on scores from {knots[0]:.4g} to {knots[-1]:.4g}. Give them on the same scale "
            "(probabilities, percentages or logits), or fit the model again"
        )


def _another_scale(knots: np.ndarray, score: np.ndarray) -> bool:
    low, high, least, most = knots[0], knots[-1], score.min(), score.max()
    if low >= 0 and high <= 1 + _ROUNDING:  # probabilities
        return least < -_ROUNDING or most > _PAST_PROBABILITY
    span = max(high - low, abs(high), 3.0)
    if most > high + 2 * span or least < low - 5 * span:
        return True
    if len(score) >= _MANY_SCORES and max(most, -least) * 20 <= max(high, -low):
        return True
    if low >= 0 and high > _PERCENTAGES:  # a hard image may stay under 1%, but not also under the cut-off
        return least < 0 or (most <= 1 and (low >= 1 or least < low / 2))
    if least < 0 or most > 1 or 0 < high <= _PAST_PROBABILITY:
        return False
    # Logits or margins, yet all in [0, 1]. How likely is that at a cut-off of `least`, were high scores
    # half as common as in training?
    ranks = expit(np.interp(np.linspace(0, 1, len(knots)), np.linspace(0, 1, len(_KNOTS)), _KNOTS))
    above_least, above_one = 1 - np.interp([least, 1], knots, ranks)
    return (1 - above_one / above_least / 2) ** len(score) < _UNLIKELY


def _span(knots: np.ndarray) -> float:
    return knots[-1] - knots[0] or 1.0
