"""Signs that the detector was trained on the images given as [train], so that its scores there are too good."""

from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import Fitted
from ctxdask.metrics.matching import CORRECT, IGNORED, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.groundwork import Groundwork

ADVICE = "If it was trained on them, give held-out images as [train]: the model would trust it too much."
_LEAST_OBJECTS = 50
_TOO_GOOD_F1 = 0.95
_LEAST_DROP = 0.15
_STANDARD_ERRORS = 3.0


def detector_profile(ground: Groundwork, rule: EvaluateSettings) -> dict[str, Any]:
    """How the detector behaves on the training images, as JSON.

    `levels` holds two scores: the median of the detections that its best-F1 threshold accepts, and that
    threshold. Too few correct detections, or partial labels, give an empty profile.
    """
    known = ground.outcome != IGNORED
    score, correct = ground.detections.score[known], ground.outcome[known] == CORRECT
    wanted = int(np.count_nonzero(objects(ground.truth, rule).flag == Flag.COUNTED))
    if correct.sum() < _LEAST_OBJECTS or not ground.complete.all():
        return {}
    order = np.argsort(-score, kind="stable")
    f1 = 2 * correct[order].cumsum() / (np.arange(1, len(score) + 1) + wanted)
    accepted = score[order[: f1.argmax() + 1]]
    levels = [float(np.median(accepted)), float(accepted[-1])]
    return {"f1": float(f1.max()), "levels": levels, "sure": _sure_share(ground.detections, *levels)}


def too_good_note(profile: dict[str, Any]) -> str | None:
    """A warning if the detector is all but perfect on the training images."""
    if profile.get("f1", 0) < _TOO_GOOD_F1:
        return None
    return f"The detector is nearly perfect on the training images (F1 {profile['f1']:.2f}). {ADVICE}"


def seen_training_note(fitted: Fitted, apply_detections: Boxes, n_images: int) -> str | None:
    """A warning if the detector is clearly less sure of itself on `n_images` new images than in training.

    Of the detections that pass its best-F1 threshold, the share that reach the training median must fall by
    15 points and by three standard errors. A share does not depend on how many objects the images hold.
    """
    profile = fitted.info.get("detector")
    if not profile or n_images < 10:
        return None
    (trained, trained_error), (applied, error) = (
        profile["sure"],
        _sure_share(apply_detections, *profile["levels"]),
    )
    if trained - applied < max(_LEAST_DROP, _STANDARD_ERRORS * np.hypot(trained_error, error)):
        return None
    return (
        f"The detector is sure of {trained:.0%} of its good boxes on the training images, "
        f"but of {applied:.0%} on the others. {ADVICE}"
    )


def _sure_share(detections: Boxes, sure: float, accepted: float) -> list[float]:
    """The share of accepted detections that are sure, and its standard error over images."""
    good = detections[detections.score >= accepted]
    if len(good) < 20:
        return [0.0, 1.0]
    is_sure = good.score >= sure
    residuals = np.bincount(good.image, is_sure - is_sure.mean())
    return [float(is_sure.mean()), float(np.linalg.norm(residuals) / len(good))]
