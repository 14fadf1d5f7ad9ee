"""Model selection: the labels for which cross-validation shows that the fusion beats the detector."""

import numpy as np

from ctxdask.fusion.perko import MIN_EXAMPLES
from ctxdask.learners.logistic import fit_logistic
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.matching import CORRECT, FALSE, IGNORED
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.training_data import FOLDS, MatchedDetections

STANDARD_ERRORS = 1.0
_RECALIBRATION_RIDGE = 50.0


def learnable_labels(data: MatchedDetections, n_labels: int) -> np.ndarray:
    """Which labels have at least two correct and two false detections."""
    label = data.detections.label
    correct, false = (
        np.bincount(label[data.outcome == kind], minlength=n_labels) for kind in (CORRECT, FALSE)
    )
    return np.minimum(correct, false) >= MIN_EXAMPLES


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
    # Eleven-point AP jumps when one box moves; all-point AP measures the same thing more steadily.
    steady = (
        eval_settings.model_copy(update={"protocol": "voc12"})
        if eval_settings.protocol == "voc07"
        else eval_settings
    )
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


def recalibration(log_odds: np.ndarray, outcome: np.ndarray) -> tuple[float, float]:
    """The positive slope and the intercept that calibrate out-of-fold log odds (Platt scaling).

    The fusion's weights are shrunk towards 0, which leaves it underconfident on a small set.
    """
    log_odds, correct = log_odds[outcome != IGNORED], outcome[outcome != IGNORED] == CORRECT
    one_label, weight = np.zeros(len(correct), int), np.ones(len(correct))
    slope, shift = fit_logistic(
        log_odds[:, None], one_label, 1, log_odds, correct, weight, _RECALIBRATION_RIDGE
    )
    return max(1 + slope[0], 0.5), shift[0]
