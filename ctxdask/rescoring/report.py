"""What cross-validation says of a model: how far to trust it, what it gains, and where to cut."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.fitted import Parameter
from ctxdask.core.messages import format_names
from ctxdask.core.scene import TrainingSet
from ctxdask.fusion.choices import detector_part, final_scores
from ctxdask.metrics.calibration import calibration
from ctxdask.metrics.evaluation import Evaluation, evaluate
from ctxdask.metrics.intervals import gain_interval
from ctxdask.metrics.matching import CORRECT, IGNORED, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.groundwork import Groundwork
from ctxdask.rescoring.overfit import detector_profile, too_good_note
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.rescoring.trust import fairly_chosen, gaining_labels, learnable_labels, recalibration


@dataclass(frozen=True)
class Assessment:
    """The arrays and JSON that the model keeps from cross-validation."""

    parameters: dict[str, Parameter]
    report: dict[str, Any] | None
    notes: list[str]
    detector: dict[str, Any] | None


def assess(
    settings: RescoreSettings,
    rule: EvaluateSettings,
    training: TrainingSet,
    ground: Groundwork,
    *folds: np.ndarray,
) -> Assessment:
    """Judge the out-of-fold parts of every detection."""
    if not len(ground.detections):
        return Assessment(
            {}, None, ["There are no training detections, so only the context priors are fitted."], None
        )
    labels, label = training.labels, ground.detections.label
    alone = detector_part(settings.fusion, ground.log_odds, ground.unit_score)
    totals = _totals(ground, folds)
    trusted = learnable = learnable_labels(ground, len(labels))
    slope, shift, fair = 1.0, 0.0, np.ones(len(label), bool)
    if settings.fusion == "auto":
        trusted = learnable & gaining_labels(ground, totals, rule, len(labels))
        fair = fairly_chosen(ground, totals, rule, len(labels))
        slope, shift = recalibration(totals[trusted[label]], ground.outcome[trusted[label]])
    totals = np.where(trusted[label], slope * totals + shift, alone)
    wanted = _object_counts(ground, rule, len(labels))
    thresholds = best_f1_thresholds(final_scores(settings.fusion, totals), label, ground.outcome, wanted)
    scores = final_scores(settings.fusion, np.where(fair, totals, alone))

    before, after = (ground.judged(s) for s in (ground.detections.score, scores))
    size = len(ground.fold), len(labels)
    interval = gain_interval(
        ground.truth, before, after, *size, rule, training.seed, groups=ground.units.first
    )
    values = [_evaluate(rule, training, ground, s) for s in (ground.detections.score, scores)]
    report = {
        "protocol": rule.protocol,
        "images": len(ground.fold),
        "groups": ground.units.total,
        "fusion": settings.fusion if trusted.any() else "detector",
        "before": values[0].as_json(labels),
        "after": values[1].as_json(labels),
        "gain": _number(values[1].mean - values[0].mean),
        "interval": [_number(end) for end in interval.mean],
        "intervals": {
            name: list(map(_number, ends)) for name, ends in zip(labels, interval.labels, strict=True)
        },
        "calibration": calibration(scores, ground.outcome).as_json(),
        "kept": [labels[kept] for kept in np.flatnonzero(~trusted)],
        "thresholds": dict(zip(labels, thresholds.tolist(), strict=True)),
    }
    parameters = {
        "trusted": Parameter(("label",), trusted.astype(np.uint8), "0 where the detector's order is kept"),
        "recalibration": Parameter(("line",), np.array([slope, shift]), "the log odds' slope and shift"),
        "thresholds": Parameter(("label",), thresholds, "the lowest score to accept, for the best F1"),
        "blind_shift": Parameter(
            ("label",), _blind_shift(settings, ground, totals - alone, len(labels)),
            "what the cues add on average, for the boxes of an image that cannot be read",
        ),
    }  # fmt: skip
    profile = detector_profile(ground, rule)
    return Assessment(parameters, report, _notes(labels, learnable, trusted, ground, profile), profile)


def out_of_fold_gain(
    rule: EvaluateSettings, training: TrainingSet, ground: Groundwork, folds: Sequence[np.ndarray]
) -> float | None:
    """The gain of ranking by the sums of out-of-fold parts."""
    if not len(ground.detections):
        return None
    before, after = (
        _evaluate(rule, training, ground, s, capped=False).mean
        for s in (ground.detections.score, _totals(ground, folds))
    )
    return _number(after - before)


def best_f1_thresholds(
    scores: np.ndarray, label: np.ndarray, outcome: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """For each label, the t that maximises the F1 of ``scores >= t``, given its number of objects.

    A label without a correct detection gets 0.5.
    """
    thresholds = np.full(len(wanted), 0.5)
    for own in np.unique(label[outcome == CORRECT]):
        rows = (label == own) & (outcome != IGNORED)
        lowered, position = np.unique(-scores[rows], return_inverse=True)
        found, accepted = np.bincount(position, outcome[rows]).cumsum(), np.bincount(position).cumsum()
        thresholds[own] = -lowered[np.argmax(found / (accepted + wanted[own]))]
    return thresholds


def _totals(ground: Groundwork, folds: Sequence[np.ndarray]) -> np.ndarray:
    totals = np.empty(len(ground.detections))
    totals[np.argsort(ground.fold[ground.detections.image], kind="stable")] = np.concatenate(folds).sum(
        axis=1
    )
    return totals


def _evaluate(
    rule: EvaluateSettings, training: TrainingSet, ground: Groundwork, scores: np.ndarray, capped: bool = True
) -> Evaluation:
    return evaluate(
        ground.truth, ground.judged(scores), len(ground.fold), len(training.labels), rule, capped=capped
    )


def _object_counts(ground: Groundwork, rule: EvaluateSettings, n_labels: int) -> np.ndarray:
    truth = objects(ground.truth, rule)
    return np.bincount(truth.label[truth.flag == Flag.COUNTED], minlength=n_labels)


def _blind_shift(
    settings: RescoreSettings, ground: Groundwork, change: np.ndarray, n_labels: int
) -> np.ndarray:
    """Log odds need no shift: the detector's own are already those of knowing nothing more."""
    if settings.fusion != "product":
        return np.zeros(n_labels)
    label = ground.detections.label
    mean_factors = (np.bincount(label, np.exp(change), n_labels) + 1) / (
        np.bincount(label, minlength=n_labels) + 1
    )
    return np.log(mean_factors)


def _notes(
    labels: Sequence[str],
    learnable: np.ndarray,
    trusted: np.ndarray,
    ground: Groundwork,
    profile: dict[str, Any],
) -> list[str]:
    reasons = {
        "there are too few correct or false detections to learn from": ~learnable,
        "cross-validation shows no real gain": learnable & ~trusted,
    }
    notes = [
        f"The detector's own order is kept for {format_names(np.array(labels)[which].tolist(), 10)}: "
        f"{reason}."
        for reason, which in reasons.items()
        if which.any()
    ]
    if not ground.complete.all():
        notes.append(
            "With complete = false only judged detections count, so the scores are not probabilities."
        )
    return notes + [note for note in (ground.units.note, too_good_note(profile)) if note]


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)
