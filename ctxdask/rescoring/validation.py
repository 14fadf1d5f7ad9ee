"""Cross-validation of the fusion: the labels that use it, its gain, and the score thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import expit

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import Parameter
from ctxdask.core.messages import format_names
from ctxdask.core.scene import TrainingSet
from ctxdask.fusion.registry import detector_contribution, final_scores
from ctxdask.metrics.comparison import Intervals, Scorer
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.matching import CORRECT, IGNORED, match, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.leakage import detector_profile, leakage_warning
from ctxdask.rescoring.selection import (
    improved_in_other_folds,
    labels_improved,
    learnable_labels,
    recalibrated,
    recalibration,
)
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.rescoring.training_data import MatchedDetections, best_f1

_CURVE_POINTS = 50


@dataclass(frozen=True)
class CrossValidationResult:
    """The arrays and JSON that the model keeps from cross-validation."""

    parameters: dict[str, Parameter]
    report: dict[str, Any] | None
    notes: list[str]
    detector: dict[str, Any] | None
    log_odds: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of each detection, out of fold
    held_out_scores: np.ndarray = field(
        default_factory=lambda: np.zeros(0)
    )  # with labels chosen out of fold too


def cross_validate(
    settings: RescoreSettings,
    eval_settings: EvaluateSettings,
    training: TrainingSet,
    data: MatchedDetections,
    *folds: np.ndarray,
) -> CrossValidationResult:
    """Evaluate the out-of-fold contributions, which come as one array per fold."""
    if not len(data.detections):
        return CrossValidationResult(
            {}, None, ["There are no training detections, so only the context priors are fitted."], None
        )
    labels, label = training.labels, data.detections.label
    alone = detector_contribution(settings.fusion, data.log_odds, data.unit_score)
    totals = _totals(data, folds)
    selected = learnable = learnable_labels(data, len(labels))
    line, selected_elsewhere = np.array([1.0, 0.0]), np.ones(len(label), bool)
    if settings.fusion == "auto":
        calibrated = recalibrated(recalibration(totals, data.outcome), totals)
        selected = learnable & labels_improved(data, calibrated, eval_settings, len(labels))
        selected_elsewhere = improved_in_other_folds(data, calibrated, eval_settings, len(labels))
        # Matched again, since the new order decides which of two boxes on an object is the correct one.
        boxes = data.judged(totals)
        boxes = boxes[selected[boxes.label]]
        line = recalibration(boxes.score, match(data.truth, boxes, eval_settings))
    totals = np.where(selected[label], recalibrated(line, totals), alone)
    chosen = data.judged(final_scores(settings.fusion, totals))
    thresholds = best_f1_thresholds(data.truth, chosen, eval_settings, len(labels))
    scores = final_scores(settings.fusion, np.where(selected_elsewhere, totals, alone))

    report, curves = out_of_fold_report(eval_settings, training, data, data.judged(scores), thresholds)
    report["fusion"] = settings.fusion if selected.any() else "detector"
    report["kept"] = [labels[kept] for kept in np.flatnonzero(~selected)]
    report["baselines"] = _scorer(eval_settings, training, data).baselines(
        data.judged(data.detections.score), data.judged(expit(data.log_odds)).score
    )
    parameters = {
        "trusted": Parameter(("label",), selected.astype(np.uint8), "0 where the detector's order is kept"),
        "recalibration": Parameter(("line",), line, "the log odds' slope, shift and bends"),
        "curves": curves,
        "thresholds": Parameter(("label",), thresholds, "the lowest score to accept, for the best F1"),
        "blind_shift": Parameter(
            ("label",), _blind_shift(settings, data, totals - alone, len(labels)),
            "what the cues add on average, for the boxes of an image that cannot be read",
        ),
    }  # fmt: skip
    profile = detector_profile(data, eval_settings)
    return CrossValidationResult(
        parameters, report, _notes(labels, learnable, selected, data, profile), profile, totals, scores
    )


def _scorer(eval_settings: EvaluateSettings, training: TrainingSet, data: MatchedDetections) -> Scorer:
    every = np.ones(len(data.fold), bool)
    return Scorer(data.truth, training.labels, eval_settings, every, data.units.first, training.seed)


def out_of_fold_report(
    eval_settings: EvaluateSettings, training: TrainingSet, data: MatchedDetections, after: Boxes,
    thresholds: np.ndarray,
) -> tuple[dict[str, Any], Parameter]:  # fmt: skip
    """A table's figures beside the detector's, and its curves, which are too long for the model's JSON."""
    result = _scorer(eval_settings, training, data).compare(after, data.judged(data.detections.score), True)
    interval = result.get("interval") or Intervals(mean=[np.nan] * 2, labels={})
    report = {key: value for key, value in result.items() if key not in ("curves", "note")} | {
        "protocol": eval_settings.protocol,
        "groups": data.units.total,
        "gain": result.get("gain"),
        "interval": list(map(_number, interval["mean"])),
        "intervals": {label: interval["labels"].get(label, [None, None]) for label in training.labels},
        "thresholds": dict(zip(training.labels, thresholds.tolist(), strict=True)),
    }
    points = np.zeros((2, len(training.labels), 2, _CURVE_POINTS), np.float32)
    for side, name in zip(points, ("before", "after"), strict=True):
        for own, curve in zip(side, map(np.array, result["curves"][name].values()), strict=True):
            if curve.size:
                own[:] = curve[:, np.linspace(0, curve.shape[1] - 1, _CURVE_POINTS).round().astype(int)]
    meaning = "x and y of the curves out of fold, before and after"
    return report, Parameter(("side", "label", "axis", "point"), points, meaning)


def out_of_fold_gain(
    eval_settings: EvaluateSettings,
    training: TrainingSet,
    data: MatchedDetections,
    folds: Sequence[np.ndarray],
) -> float | None:
    """The change in the evaluation metric from ranking by the sums of out-of-fold contributions."""
    if not len(data.detections):
        return None
    size = len(data.fold), len(training.labels)
    before, after = (
        evaluate(data.truth, data.judged(scores), *size, eval_settings, capped=False).mean
        for scores in (data.detections.score, _totals(data, folds))
    )
    return _number(after - before)


def best_f1_thresholds(truth: Boxes, boxes: Boxes, settings: EvaluateSettings, n_labels: int) -> np.ndarray:
    """For each label, the t that maximises the F1 of ``score >= t``; 0.5 if it has no correct box."""
    outcome, truth = match(truth, boxes, settings), objects(truth, settings)
    n_truth = np.bincount(truth.label[truth.flag == Flag.COUNTED], minlength=n_labels)
    thresholds = np.full(n_labels, 0.5)
    for label in np.unique(boxes.label[outcome == CORRECT]):
        rows = (boxes.label == label) & (outcome != IGNORED)
        thresholds[label] = best_f1(boxes.score[rows], outcome[rows], int(n_truth[label]))[1]
    return thresholds


def _totals(data: MatchedDetections, folds: Sequence[np.ndarray]) -> np.ndarray:
    totals = np.empty(len(data.detections))
    totals[np.argsort(data.fold[data.detections.image], kind="stable")] = np.concatenate(folds).sum(axis=1)
    return totals


def _blind_shift(
    settings: RescoreSettings, data: MatchedDetections, change: np.ndarray, n_labels: int
) -> np.ndarray:
    """The cues' mean effect per label, for unreadable images. Only the product fusion needs one: calibrated
    log odds already average over the cues.
    """
    if settings.fusion != "product":
        return np.zeros(n_labels)
    label = data.detections.label
    mean_factors = (np.bincount(label, np.exp(change), n_labels) + 1) / (
        np.bincount(label, minlength=n_labels) + 1
    )
    return np.log(mean_factors)


def _notes(
    labels: Sequence[str],
    learnable: np.ndarray,
    selected: np.ndarray,
    data: MatchedDetections,
    profile: dict[str, Any],
) -> list[str]:
    reasons = {
        "there are too few correct or false detections to learn from": ~learnable,
        "cross-validation shows no real gain": learnable & ~selected,
    }
    notes = [
        f"The detector's own order is kept for {format_names(np.array(labels)[which].tolist(), 10)}: "
        f"{reason}."
        for reason, which in reasons.items()
        if which.any()
    ]
    if not data.complete.all():
        notes.append(
            "With complete = false only judged detections count, so the scores are not probabilities."
        )
    return notes + [note for note in (data.units.note, leakage_warning(profile)) if note]


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
