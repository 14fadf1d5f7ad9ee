"""Model selection: the labels for which cross-validation shows that the fusion beats the detector."""

import numpy as np

from ctxdask.fusion.perko import MIN_EXAMPLES
from ctxdask.learners.logistic import fit_logistic
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.matching import CORRECT, FALSE, IGNORED
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.training_data import FOLDS, MatchedDetections

STANDARD_ERRORS = 1.0
_RECALIBRATION_RIDGE = 3.0
_BENDS = np.array([-2.0, 0.0])  # the log odds at which the recalibration may change its slope
_LEAST_SLOPE = 0.5


def learnable_labels(data: MatchedDetections, n_labels: int) -> np.ndarray:
    """Which labels have at least two correct and two false detections."""
    label = data.detections.label
    correct, false = (
        np.bincount(label[data.outcome == kind], minlength=n_labels) for kind in (CORRECT, FALSE)
    )
    return np.minimum(correct, false) >= MIN_EXAMPLES


def steady_settings(settings: EvaluateSettings) -> EvaluateSettings:
    """Eleven-point AP jumps when one box moves; all-point AP measures the same thing more steadily."""
    return settings.model_copy(update={"protocol": "voc12"}) if settings.protocol == "voc07" else settings


def labels_improved(
    data: MatchedDetections,
    log_odds: np.ndarray,
    eval_settings: EvaluateSettings,
    n_labels: int,
    without: int = -1,
) -> np.ndarray:
    """Which labels improve under the out-of-fold `log_odds`, measured on all folds but `without`.

    Over all labels, the log loss must fall by one standard error, taken over groups of images. Pooling lets a
    rare label pass. Then the label's own log loss must fall, and its evaluation metric must rise.
    """
    found, sign = data.detections, 1 - 2.0 * data.outcome
    loss_decrease = np.logaddexp(0, sign * data.log_odds) - np.logaddexp(0, sign * log_odds)
    seen = data.fold != without
    loss_decrease[(data.outcome == IGNORED) | ~seen[found.image]] = 0
    unit = data.units.first[found.image]
    by_unit = np.bincount(unit, loss_decrease)[np.unique(unit[seen[found.image]])]
    if len(by_unit) < 3 or by_unit.mean() <= STANDARD_ERRORS * by_unit.std(ddof=1) / np.sqrt(len(by_unit)):
        return np.zeros(n_labels, bool)
    steady = steady_settings(eval_settings)
    truth = data.truth[seen[data.truth.image]]
    before, after = (
        evaluate(truth, boxes[seen[boxes.image]], int(seen.sum()), n_labels, steady, capped=False).labels
        for boxes in map(data.judged, (found.score, log_odds))
    )
    return (np.bincount(found.label, loss_decrease, n_labels) > 0) & (after > before)


def improved_in_other_folds(
    data: MatchedDetections, log_odds: np.ndarray, eval_settings: EvaluateSettings, n_labels: int
) -> np.ndarray:
    """For each detection, whether its label improves in the folds that do not hold it.

    Selecting labels and measuring their gain on the same images would overstate the gain.
    """
    gaining = np.array(
        [labels_improved(data, log_odds, eval_settings, n_labels, fold) for fold in range(FOLDS)]
    )
    return gaining[data.fold[data.detections.image], data.detections.label]


def recalibration(log_odds: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """A rising, piecewise linear map that calibrates out-of-fold log odds: its slope, shift and bends.

    The fusion's targets are graded and its weights shrunk, and both leave it underconfident.
    """
    log_odds, correct = log_odds[outcome != IGNORED], outcome[outcome != IGNORED] == CORRECT
    one_label, weight = np.zeros(len(correct), int), np.ones(len(correct))
    columns = np.column_stack([log_odds, np.maximum(log_odds[:, None] - _BENDS, 0)])
    changes, shift = fit_logistic(columns, one_label, 1, log_odds, correct, weight, _RECALIBRATION_RIDGE)
    slopes = np.maximum(1 + changes.cumsum(), _LEAST_SLOPE)
    return np.r_[slopes[0], shift, np.diff(slopes)]


def recalibrated(line: np.ndarray, log_odds: np.ndarray) -> np.ndarray:
    """Apply a `recalibration`, which in a model of format 1 has no bends."""
    slope, shift, *bends = line
    bent = (bend * np.maximum(log_odds - at, 0) for bend, at in zip(bends, _BENDS, strict=False))
    return slope * log_odds + shift + sum(bent)


def recalibrated_terms(line: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """(n, k) terms whose sums are recalibrated. All but the first are scaled alike, and keep their signs."""
    first, total = recalibrated(line, terms[:, 0]), recalibrated(line, terms.sum(axis=1))
    rest = terms[:, 1:].sum(axis=1)
    slope = np.divide(total - first, rest, out=np.full(len(rest), line[0]), where=abs(rest) > 1e-9)
    return np.column_stack([first, slope[:, None] * terms[:, 1:]])
