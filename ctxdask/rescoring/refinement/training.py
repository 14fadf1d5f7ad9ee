"""Training the refinement: three models in a row, each fitted on the last one's out-of-fold results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ctxdask.core.boxes import Boxes, Flag, boxes_of_image, pairwise_iou
from ctxdask.core.fitted import Parameter, add_prefix, arrays
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import TrainingSet
from ctxdask.cues.search import Opinion
from ctxdask.fusion.boosted import fit_log_odds
from ctxdask.fusion.inputs import probability
from ctxdask.learners.additive import additive_terms
from ctxdask.metrics.matching import IGNORED, match, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.refinement.candidates import (
    Candidates,
    candidates_of,
    final_columns,
    ranking_columns,
    without_repeats,
)
from ctxdask.rescoring.refinement.edges import fit_edges, moved, predict_moves
from ctxdask.rescoring.refinement.levels import Tables
from ctxdask.rescoring.selection import recalibrated, recalibration
from ctxdask.rescoring.training_data import FOLDS, MatchedDetections, graded_targets
from ctxdask.rescoring.validation import CrossValidationResult, best_f1_thresholds, out_of_fold_report

_SAME_OBJECT, _TIGHT = 0.4, 0.9  # IoUs


class FittedRefinement(NamedTuple):
    """The arrays and JSON that the model keeps."""

    parameters: dict[str, Parameter]
    report: dict[str, Any]


def fit_refinement(
    rule: EvaluateSettings, training: TrainingSet, data: MatchedDetections, opinions: Sequence[Opinion],
    validation: CrossValidationResult,
) -> FittedRefinement:  # fmt: skip
    """It learns only from completely labelled images, since elsewhere no added box is known to be false."""
    n_labels, truth = len(training.labels), objects(data.truth, rule)
    starts = np.searchsorted(data.detections.image, np.arange(len(opinions) + 1))
    candidates = Candidates.join([
        candidates_of(image.view.uncached(), opinion, validation.log_odds[rows])
        for image, opinion, rows in zip(
            data.training_images(training), opinions, map(slice, starts, starts[1:]), strict=True
        )
    ])  # fmt: skip
    if not data.complete.all():
        candidates = candidates.take(data.complete[candidates.boxes.image])
    fold = data.fold[candidates.boxes.image]

    edges, movable, boxes = _cross_fit_edges(candidates, truth, fold, n_labels, training.seed)
    columns, (iou, _, counted) = ranking_columns(candidates, boxes), _nearest_objects(truth, boxes)
    fit = np.clip((iou - _SAME_OBJECT) / (_TIGHT - _SAME_OBJECT), 0, 1)
    ranking, boxes = _cross_fit(training, boxes, columns, fit, counted | (iou < rule.iou), fold)
    rows, source = without_repeats(boxes)
    boxes, outcome = boxes[rows], match(data.truth, boxes[rows], rule)
    target = graded_targets(data.truth, boxes, outcome, rule)
    final, boxes = _cross_fit(
        training, boxes, final_columns(boxes, columns[rows], source), target, outcome != IGNORED, fold[rows]
    )
    line = recalibration(boxes.score, match(data.truth, boxes, rule))
    boxes = replace(boxes, score=probability(recalibrated(line, boxes.score)))

    tables = Tables(data, rule, n_labels, boxes, source)
    levels, held_out = tables.choose_levels(probability(validation.log_odds), validation.held_out_scores)
    table = tables.table(probability(validation.log_odds), np.tile(levels, (FOLDS, 1)))
    thresholds = best_f1_thresholds(data.truth, table, rule, n_labels)
    report, curves = out_of_fold_report(rule, training, data, held_out, thresholds)
    report["steps"] = {
        step: np.array(training.labels)[which].tolist()
        for step, which in {
            "refined": levels > 0,
            "moved": movable & (levels > 0),
            "added": levels > 1,
        }.items()
    }
    parameters = {
        **add_prefix("edges", edges), **add_prefix("ranking", ranking), **add_prefix("final", final),
        "moves": Parameter(("label",), movable.astype(np.uint8), "1 where detections' edges are moved"),
        "levels": Parameter(("label",), levels, "0 as rescored, 1 refined, 2 with added boxes too"),
        "recalibration": Parameter(("line",), line, "the log odds' slope, shift and bends"),
        "thresholds": Parameter(("label",), thresholds, "the lowest score to accept, for the best F1"),
        "curves": curves,
    }  # fmt: skip
    return FittedRefinement(parameters, report)


def _nearest_objects(truth: Boxes, boxes: Boxes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each box, its label's object of highest IoU: that IoU, the object's box, and whether it counts."""
    iou, nearest, counted = np.zeros(len(boxes)), boxes.box.copy(), np.zeros(len(boxes), bool)
    for image in np.unique(truth.image):
        own, rows = boxes_of_image(truth, image), slice(*np.searchsorted(boxes.image, [image, image + 1]))
        overlaps = pairwise_iou(boxes.box[rows], own.box) * (boxes.label[rows, None] == own.label)
        best = own[overlaps.argmax(axis=1)]
        iou[rows], nearest[rows], counted[rows] = overlaps.max(axis=1), best.box, best.flag == Flag.COUNTED
    return iou, nearest, counted


def _cross_fit_edges(
    candidates: Candidates, truth: Boxes, fold: np.ndarray, n_labels: int, seed: int
) -> tuple[dict[str, Parameter], np.ndarray, Boxes]:
    """The model, the labels whose detections it brings nearer to their objects, and the boxes out of fold."""
    iou, nearest, counted = _nearest_objects(truth, candidates.boxes)
    near, likely = counted & (iou > _SAME_OBJECT), expit(candidates.boxes.score)
    weight = np.sqrt(likely) + 1e-6

    def fit(without: int) -> dict[str, Parameter]:
        rows = np.flatnonzero(near & (fold != without))
        return fit_edges(candidates, rows, nearest, weight, n_labels, keyed_rng(seed, "edges"))

    moves = np.zeros((len(fold), 4))
    for held in np.unique(fold):
        moves[fold == held] = predict_moves(arrays(fit(held)), candidates.take(fold == held))
    boxes = moved(candidates, moves, np.ones(n_labels))
    rise = (_nearest_objects(truth, boxes)[0] - iou) * likely * (near & (boxes.flag == 0))
    movable = np.bincount(boxes.label, rise, n_labels) > 0
    return fit(-1), movable, moved(candidates, moves, movable)


def _cross_fit(
    training: TrainingSet, boxes: Boxes, columns: np.ndarray, target: np.ndarray, known: np.ndarray,
    fold: np.ndarray,
) -> tuple[dict[str, Parameter], Boxes]:  # fmt: skip
    """A model of what to add to the boxes' log odds, and the boxes with their out-of-fold log odds."""

    def fit(without: int) -> dict[str, Parameter]:
        rows = known & (fold != without)
        return fit_log_odds(
            columns[rows], boxes.label[rows], len(training.labels), boxes.score[rows], target[rows],
            training.seed,
        )  # fmt: skip

    log_odds = boxes.score.copy()
    for held in np.unique(fold):
        rows = fold == held
        log_odds[rows] += additive_terms(arrays(fit(held)), columns[rows], boxes.label[rows]).sum(axis=1)
    return fit(-1), replace(boxes, score=log_odds)
