"""A detector's scores, whatever their scale, as log odds."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from ctxdask.core.fitted import Parameter

_KNOTS = logit(np.linspace(expit(-2.5), expit(2.5), 65)) * 2.4  # ranks, as log odds: dense at both ends
_BENDS = np.array([-np.inf, -1.5, -0.5, 0.5, 1.5, 3.0, np.inf])
_LEAST_SLOPE = 0.05
_MAX_ROWS = 50_000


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

    # All correct detections, and an even sample of the false ones that stands for them all.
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


def _span(knots: np.ndarray) -> float:
    return knots[-1] - knots[0] or 1.0
