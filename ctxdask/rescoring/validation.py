"""Cross-validation of the fusion: the labels that use it, its gain, and the score thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.fitted import Parameter
from ctxdask.core.messages import format_names
from ctxdask.core.scene import TrainingSet
from ctxdask.fusion.registry import detector_contribution, final_scores
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.evaluation import Evaluation, evaluate
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.matching import CORRECT, IGNORED, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.leakage import detector_profile, leakage_warning
from ctxdask.rescoring.selection import (
    improved_in_other_folds,
    labels_improved,
    learnable_labels,
    recalibration,
)
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.rescoring.training_data import MatchedDetections, best_f1


@dataclass(frozen=True)
class CrossValidationResult:
    """The arrays and JSON that the model keeps from cross-validation."""

    parameters: dict[str, Parameter]
    report: dict[str, Any] | None
    notes: list[str]
    detector: dict[str, Any] | None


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
    slope, shift, selected_elsewhere = 1.0, 0.0, np.ones(len(label), bool)
    if settings.fusion == "auto":
        selected = learnable & labels_improved(data, totals, eval_settings, len(labels))
        selected_elsewhere = improved_in_other_folds(data, totals, eval_settings, len(labels))
        slope, shift = recalibration(totals[selected[label]], data.outcome[selected[label]])
    totals = np.where(selected[label], slope * totals + shift, alone)
    n_truth = _object_counts(data, eval_settings, len(labels))
    thresholds = best_f1_thresholds(final_scores(settings.fusion, totals), label, data.outcome, n_truth)
    scores = final_scores(settings.fusion, np.where(selected_elsewhere, totals, alone))

    before, after = (data.judged(s) for s in (data.detections.score, scores))
    size = len(data.fold), len(labels)
    interval = gain_interval(
        data.truth, before, after, *size, eval_settings, training.seed, groups=data.units.first
    )
    values = [_evaluate(eval_settings, training, data, s) for s in (data.detections.score, scores)]
    report = {
        "protocol": eval_settings.protocol,
        "images": len(data.fold),
        "groups": data.units.total,
        "fusion": settings.fusion if selected.any() else "detector",
        "before": values[0].as_json(labels),
        "after": values[1].as_json(labels),
        "gain": _number(values[1].mean - values[0].mean),
        "interval": [_number(end) for end in interval.mean],
        "intervals": {
            name: list(map(_number, ends)) for name, ends in zip(labels, interval.labels, strict=True)
        },
        "calibration": calibration(scores, data.outcome).as_json(),
        "kept": [labels[kept] for kept in np.flatnonzero(~selected)],
        "thresholds": dict(zip(labels, thresholds.tolist(), strict=True)),
    }
    parameters = {
        "trusted": Parameter(("label",), selected.astype(np.uint8), "0 where the detector's order is kept"),
        "recalibration": Parameter(("line",), np.array([slope, shift]), "the log odds' slope and shift"),
        "thresholds": Parameter(("label",), thresholds, "the lowest score to accept, for the best F1"),
        "blind_shift": Parameter(
            ("label",), _blind_shift(settings, data, totals - alone, len(labels)),
            "what the cues add on average, for the boxes of an image that cannot be read",
        ),
    }  # fmt: skip
    profile = detector_profile(data, eval_settings)
    return CrossValidationResult(
        parameters, report, _notes(labels, learnable, selected, data, profile), profile
    )


def out_of_fold_gain(
    eval_settings: EvaluateSettings,
    training: TrainingSet,
    data: MatchedDetections,
    folds: Sequence[np.ndarray],
) -> float | None:
    """The change in the evaluation metric from ranking by the sums of out-of-fold contributions."""
    if not len(data.detections):
        return None
    before, after = (
        _evaluate(eval_settings, training, data, s, capped=False).mean
        for s in (data.detections.score, _totals(data, folds))
    )
    return _number(after - before)


def best_f1_thresholds(
    scores: np.ndarray, label: np.ndarray, outcome: np.ndarray, n_truth: np.ndarray
) -> np.ndarray:
    """For each label, the t that maximises the F1 of ``scores >= t``, given its number of objects.

    A label without a correct detection gets 0.5.
    """
    thresholds = np.full(len(n_truth), 0.5)
    for own in np.unique(label[outcome == CORRECT]):
        rows = (label == own) & (outcome != IGNORED)
        thresholds[own] = best_f1(scores[rows], outcome[rows], n_truth[own])[1]
    return thresholds


def _totals(data: MatchedDetections, folds: Sequence[np.ndarray]) -> np.ndarray:
    totals = np.empty(len(data.detections))
    totals[np.argsort(data.fold[data.detections.image], kind="stable")] = np.concatenate(folds).sum(axis=1)
    return totals


def _evaluate(
    eval_settings: EvaluateSettings,
    training: TrainingSet,
    data: MatchedDetections,
    scores: np.ndarray,
    capped: bool = True,
) -> Evaluation:
    return evaluate(
        data.truth, data.judged(scores), len(data.fold), len(training.labels), eval_settings, capped=capped
    )


def _object_counts(data: MatchedDetections, eval_settings: EvaluateSettings, n_labels: int) -> np.ndarray:
    truth = objects(data.truth, eval_settings)
    return np.bincount(truth.label[truth.flag == Flag.COUNTED], minlength=n_labels)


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
