"""Leakage checks: signs that the detector was trained on the [train] images, which inflates its scores."""

from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import Fitted
from ctxdask.metrics.folds import units_of
from ctxdask.metrics.matching import CORRECT, IGNORED, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.training_data import MatchedDetections, best_f1

ADVICE = "If it was trained on them, give held-out images as [train]: the model would trust it too much."
_LEAST_OBJECTS = 50
_TOO_GOOD_F1, _SUSPECT_F1 = 0.95, 0.85
_LEAST_DROP = 0.15
_STANDARD_ERRORS = 3.0


def detector_profile(data: MatchedDetections, eval_settings: EvaluateSettings) -> dict[str, Any]:
    """Statistics of the detector's scores on the training images, as JSON.

    `levels` holds two scores: the median of the detections that the best-F1 threshold accepts, and that
    threshold. The profile is empty if labels are partial or too few detections are correct.
    """
    known = data.outcome != IGNORED
    score, correct = data.detections.score[known], data.outcome[known] == CORRECT
    n_truth = int(np.count_nonzero(objects(data.truth, eval_settings).flag == Flag.COUNTED))
    if correct.sum() < _LEAST_OBJECTS or not data.complete.all():
        return {}
    f1, threshold = best_f1(score, correct, n_truth)
    levels = [float(np.median(score[score >= threshold])), threshold]
    statistics = _score_statistics(data.detections, len(data.fold), data.units.first, *levels)
    return {"f1": f1, "levels": levels, "habits": statistics.tolist()}


def leakage_warning(profile: dict[str, Any]) -> str | None:
    """A warning if the detector is nearly perfect on the training images."""
    if profile.get("f1", 0) < _TOO_GOOD_F1:
        return None
    return f"The detector is nearly perfect on the training images (F1 {profile['f1']:.2f}). {ADVICE}"


def shift_warning(
    fitted: Fitted, apply_detections: Boxes, n_images: int, groups: np.ndarray | None = None
) -> str | None:
    """A warning if the detector is clearly less confident on `n_images` new images than in training.

    A box is accepted if it passes the best-F1 threshold, and confident if it reaches the accepted boxes'
    median in training. Either of two changes warns, if it exceeds three standard errors. The confident share
    of accepted boxes falls by 15 points, which does not depend on how many objects the images hold. Or the
    training F1 was at least 0.85 and the accepted boxes per image halve.

    Standard errors are taken over images, or over `groups`, an array of group numbers indexed by image.
    """
    profile = fitted.info.get("detector")
    if not profile or n_images < 10:
        return None
    trained, trained_error = np.array(profile["habits"])
    unit = None if groups is None else units_of(groups).first
    applied, error = _score_statistics(apply_detections, n_images, unit, *profile["levels"])
    clear = trained - applied > _STANDARD_ERRORS * np.hypot(trained_error, error)
    if clear[0] and trained[0] - applied[0] >= _LEAST_DROP:
        return (
            f"The detector is sure of {trained[0]:.0%} of its good boxes on the training images, "
            f"but of {applied[0]:.0%} on the others. {ADVICE}"
        )
    if clear[1] and applied[1] < trained[1] / 2 and profile["f1"] >= _SUSPECT_F1:
        return (
            f"The detector gives {trained[1]:.1f} good boxes an image on the training images, "
            f"but {applied[1]:.1f} on the others. {ADVICE}"
        )
    return None


def _score_statistics(
    detections: Boxes, n_images: int, unit: np.ndarray | None, confident: float, accepted: float
) -> np.ndarray:
    """[[confident share of the accepted boxes, accepted boxes per image], [their standard errors]]."""
    passing = detections[detections.score >= accepted]
    if unit is None:
        unit = np.arange(detections.image.max(initial=0) + 1)
    rate, sizes = len(passing) / n_images, np.bincount(unit[np.unique(detections.image)])
    excess = np.bincount(unit[passing.image], minlength=len(sizes)) - rate * sizes
    rate_error = np.sqrt(excess @ excess + max(n_images - sizes.sum(), 0) * rate**2) / n_images
    if len(passing) < 20:
        return np.array([[0, rate], [1, rate_error]])
    is_confident = passing.score >= confident
    residuals = np.bincount(unit[passing.image], is_confident - is_confident.mean())
    return np.array([[is_confident.mean(), rate], [np.linalg.norm(residuals) / len(passing), rate_error]])
