"""The first step of training: match detections to the truth, calibrate their scores, and assign folds."""

from dataclasses import dataclass, replace

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Parameter, arrays
from ctxdask.core.random import hash_order
from ctxdask.core.scene import TrainingSet
from ctxdask.cues.base import TrainingImage, View
from ctxdask.fusion.calibration import detector_log_odds, fit_calibration, unit_scores
from ctxdask.metrics.folds import Units, deal, example_units
from ctxdask.metrics.matching import CORRECT, FALSE, IGNORED, match, match_at, objects
from ctxdask.metrics.settings import EvaluateSettings

FOLDS = 5
MAX_DETECTIONS = 500_000
_TIGHTNESS_SHARE = {"fppi": 0.0, "coco": 0.8}  # of a target; otherwise half


@dataclass(frozen=True)
class MatchedDetections:
    """The training truth and detections. Detections are sorted by image, then best first."""

    truth: Boxes
    detections: Boxes
    outcome: np.ndarray  # 1 correct, 0 false, -1 ignored or unknown
    target: np.ndarray  # from `graded_targets`
    log_odds: np.ndarray
    unit_score: np.ndarray
    calibration: dict[str, Parameter]  # empty without detections
    units: Units
    fold: np.ndarray  # of each image
    complete: np.ndarray  # of each image

    def judged(self, scores: np.ndarray) -> Boxes:
        """The detections with new scores, except those of unknown outcome in partly labelled images."""
        known = self.complete[self.detections.image] | (self.outcome != IGNORED)
        return replace(self.detections, score=scores)[known]

    def training_images(self, training: TrainingSet) -> list[TrainingImage]:
        """The same data as one `TrainingImage` per image."""
        starts = np.searchsorted(self.detections.image, np.arange(len(self.fold) + 1))
        return [
            TrainingImage(
                View(example.scene, self.detections[rows], self.log_odds[rows], self.unit_score[rows]),
                example.truth,
                self.outcome[rows],
                example.complete,
            )
            for example, rows in zip(training.examples, map(slice, starts, starts[1:]), strict=True)
        ]


def match_and_calibrate(eval_settings: EvaluateSettings, training: TrainingSet) -> MatchedDetections:
    """Match and calibrate. Each image keeps its best detections, so that there are at most 500,000."""
    examples = training.examples
    if not examples:
        raise InputError("rescoring needs training images, and there are none")
    most = _even_share([len(example.detections) for example in examples])
    truth = Boxes.join([example.truth for example in examples], number_images=True)
    found = Boxes.join([e.detections[e.detections.ranking()[:most]] for e in examples], number_images=True)
    complete = np.array([example.complete for example in examples])
    units = example_units(examples)
    fold = deal(units.first, hash_order((e.scene.name for e in examples), training.seed, "folds"), FOLDS)
    if not len(found):
        none = np.zeros(0)
        return MatchedDetections(
            truth, found, none.astype(np.int8), none, none, none, {}, units, fold, complete
        )

    outcome = match(truth, found, eval_settings)
    if not complete.all():
        outcome[(outcome == FALSE) & ~complete[found.image] & ~_rejected(truth, found, eval_settings)] = (
            IGNORED
        )
        if not np.any(outcome == FALSE):
            raise InputError(
                "with complete = false, no detection is known to be false, so rescoring has nothing to learn "
                "from: add verdicts of no, or label the training images completely"
            )
    known = outcome != IGNORED
    if not known.any():
        raise InputError("every training detection lies on an ignored object; check min_height and the flags")
    calibration = fit_calibration(
        found.score[known], found.label[known], outcome[known] == CORRECT, len(training.labels)
    )
    log_odds = detector_log_odds(arrays(calibration), found.score, found.label)
    unit_score = unit_scores(arrays(calibration), found.score)
    target = graded_targets(truth, found, outcome, eval_settings)
    return MatchedDetections(
        truth, found, outcome, target, log_odds, unit_score, calibration, units, fold, complete
    )


def graded_targets(truth: Boxes, boxes: Boxes, outcome: np.ndarray, settings: EvaluateSettings) -> np.ndarray:
    """Targets from 0 to 1 that rise with IoU, so that of two correct boxes the tighter ranks first.

    They mix the outcome with the share of ten rising IoU thresholds at which the box is correct.
    """
    share = _TIGHTNESS_SHARE.get(settings.protocol, 0.5)
    thresholds = np.linspace(settings.iou, max(settings.iou, 0.95), 10)
    tightness = (match_at(objects(truth, settings), boxes, "coco", thresholds) == CORRECT).mean(axis=0)
    return (1 - share) * (outcome == CORRECT) + share * tightness


def _rejected(truth: Boxes, detections: Boxes, eval_settings: EvaluateSettings) -> np.ndarray:
    """Which detections match a box that was judged not to be their label."""
    judged = truth[truth.flag == Flag.REJECTED]
    return match(Boxes.of(judged.box, judged.label, image=judged.image), detections, eval_settings) != FALSE


def _even_share(counts: list[int]) -> int:
    """The largest cap on detections per image that keeps the total within `MAX_DETECTIONS`."""
    rising = np.sort(counts)
    shares = (MAX_DETECTIONS - np.cumsum(rising) + rising) // np.arange(len(rising), 0, -1)
    return int(shares[rising > shares][0] if np.any(rising > shares) else rising[-1])


def best_f1(scores: np.ndarray, correct: np.ndarray, n_truth: int) -> tuple[float, float]:
    """The highest F1 of ``scores >= threshold`` for `n_truth` objects, and that threshold."""
    negated, position = np.unique(-scores, return_inverse=True)
    f1 = 2 * np.bincount(position, correct).cumsum() / (np.bincount(position).cumsum() + n_truth)
    return float(f1.max()), float(-negated[f1.argmax()])
