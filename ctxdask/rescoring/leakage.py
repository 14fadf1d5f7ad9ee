"""Signs that the detector was trained on the [train] images, so that its scores there are too good."""

from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import Fitted
from ctxdask.metrics.folds import units_of
from ctxdask.metrics.matching import CORRECT, IGNORED, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.training_data import MatchedDetections

ADVICE = "If it was trained on them, give held-out images as [train]: the model would trust it too much."
_LEAST_OBJECTS = 50
_TOO_GOOD_F1, _SUSPECT_F1 = 0.95, 0.85
_LEAST_DROP = 0.15
_STANDARD_ERRORS = 3.0


def detector_profile(data: MatchedDetections, eval_settings: EvaluateSettings) -> dict[str, Any]:
    """How the detector behaves on the training images, as JSON.

    `levels` holds two scores: the median of the detections that its best-F1 threshold accepts, and that
    threshold. Too few correct detections, or partial labels, give an empty profile.
    """
    known = data.outcome != IGNORED
    score, correct = data.detections.score[known], data.outcome[known] == CORRECT
    n_truth = int(np.count_nonzero(objects(data.truth, eval_settings).flag == Flag.COUNTED))
    if correct.sum() < _LEAST_OBJECTS or not data.complete.all():
        return {}
    order = np.argsort(-score, kind="stable")
    f1 = 2 * correct[order].cumsum() / (np.arange(1, len(score) + 1) + n_truth)
    accepted = score[order[: f1.argmax() + 1]]
    levels = [float(np.median(accepted)), float(accepted[-1])]
    statistics = _score_statistics(data.detections, len(data.fold), data.units.first, *levels)
    return {"f1": float(f1.max()), "levels": levels, "habits": statistics.tolist()}


def leakage_warning(profile: dict[str, Any]) -> str | None:
    """A warning if the detector is all but perfect on the training images."""
    if profile.get("f1", 0) < _TOO_GOOD_F1:
        return None
    return f"The detector is nearly perfect on the training images (F1 {profile['f1']:.2f}). {ADVICE}"


def shift_warning(
    fitted: Fitted, apply_detections: Boxes, n_images: int, groups: np.ndarray | None = None
) -> str | None:
    """A warning if the detector is clearly less sure of itself on `n_images` new images than in training.

    Good boxes pass its best-F1 threshold, and sure ones reach the good boxes' training median. There are two
    signs, each needing three standard errors. The share of good boxes that are sure falls by 15 points, which
    does not depend on how many objects the images hold. Or its F1 was 0.85 or more and its good boxes halve.

    The errors are taken over `groups`, a number for each image by its own number, or else over images.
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
    detections: Boxes, n_images: int, unit: np.ndarray | None, sure: float, accepted: float
) -> np.ndarray:
    """The share of good boxes that are sure, and good boxes per image; then their standard errors."""
    good = detections[detections.score >= accepted]
    if unit is None:
        unit = np.arange(detections.image.max(initial=0) + 1)
    rate, sizes = len(good) / n_images, np.bincount(unit[np.unique(detections.image)])
    excess = np.bincount(unit[good.image], minlength=len(sizes)) - rate * sizes
    rate_error = np.sqrt(excess @ excess + max(n_images - sizes.sum(), 0) * rate**2) / n_images
    if len(good) < 20:
        return np.array([[0, rate], [1, rate_error]])
    is_sure = good.score >= sure
    residuals = np.bincount(unit[good.image], is_sure - is_sure.mean())
    return np.array([[is_sure.mean(), rate], [np.linalg.norm(residuals) / len(good), rate_error]])
