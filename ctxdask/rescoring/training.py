"""Training a rescoring model, as steps that may run in parallel.

Every cue is cross-fitted: the fusion is trained on columns from cue models that did not see the image. The
fusion is then cross-validated on the same folds, for the report and to select the labels that use it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.context.sampling import sides
from ctxdask.core.fitted import Fitted, Parameter, Step, add_prefix, arrays
from ctxdask.core.scene import TrainingSet
from ctxdask.cues.registry import cue_type
from ctxdask.fusion.inputs import FusionInput
from ctxdask.fusion.registry import FUSIONS
from ctxdask.metrics.matching import CORRECT, IGNORED, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.rescoring.training_data import FOLDS, MatchedDetections, match_and_calibrate
from ctxdask.rescoring.validation import CrossValidationResult, cross_validate, out_of_fold_gain

VERSION = 3


class FittedCue(NamedTuple):
    """A cue's model on all the images, and every detection's out-of-fold columns."""

    parameters: dict[str, Parameter]
    columns: np.ndarray
    scores: int


def training_steps(
    settings: RescoreSettings, eval_settings: EvaluateSettings, labels: Sequence[str]
) -> list[Step]:
    """The steps that fit a rescoring model. `eval_settings` says which detections are correct."""
    cues = {name: f"cue-{name}" for name in settings.cue_names}
    inputs = ("matched", *cues.values())
    folds = [
        Step(f"fold-{fold}", partial(_held_out_contributions, settings, fold), inputs)
        for fold in range(FOLDS)
    ]
    alone = [
        Step(f"alone-{name}", partial(_gain_alone, settings, eval_settings), ("matched", key))
        for name, key in cues.items()
    ]
    held_out = ("matched", *(step.key for step in folds))
    last = ("matched", "fusion", "validation", *cues.values(), *(step.key for step in alone))
    return [
        Step("matched", partial(match_and_calibrate, eval_settings)),
        *(Step(key, partial(_fit_cue, settings, name), ("matched",)) for name, key in cues.items()),
        *folds,
        Step("validation", partial(cross_validate, settings, eval_settings), held_out),
        Step("fusion", partial(_fit_fusion, settings), inputs),
        *alone,
        Step("model", partial(_assemble, settings, eval_settings, tuple(labels)), last),
    ]


def _fit_cue(
    settings: RescoreSettings, name: str, training: TrainingSet, data: MatchedDetections
) -> FittedCue:
    cue, images = cue_type(name)(settings.cue_options, len(training.labels)), data.training_images(training)
    statistics = cue.study(images, training.seed)
    columns = {}
    for fold in np.unique(data.fold[data.detections.image]):
        model = arrays(cue.fit(statistics, data.fold != fold))
        for image in np.flatnonzero(data.fold == fold):
            if len(images[image].outcome):
                columns[image] = cue.columns(model, images[image].view.uncached()).astype(np.float32)
    stacked = np.concatenate([columns[image] for image in sorted(columns)]) if columns else np.zeros((0, 0))
    return FittedCue(cue.fit(statistics, np.ones(len(images), bool)), stacked, cue.scores)


def _fusion_input(training: TrainingSet, data: MatchedDetections, cues: Sequence[FittedCue]) -> FusionInput:
    return FusionInput(
        data.detections.label,
        data.log_odds,
        data.unit_score,
        tuple(cue.columns for cue in cues),
        tuple(cue.scores for cue in cues),
        len(training.labels),
    )


def _fit_fusion(
    settings: RescoreSettings,
    training: TrainingSet,
    data: MatchedDetections,
    *cues: FittedCue,
    without: int = -1,
) -> dict[str, Parameter]:
    if not len(data.detections):
        return {}
    rows = (data.outcome != IGNORED) & (data.fold[data.detections.image] != without)
    inputs = _fusion_input(training, data, cues)[rows]
    return FUSIONS[settings.fusion].fit(inputs, data.outcome[rows] == CORRECT, training.seed)


def _held_out_contributions(
    settings: RescoreSettings, fold: int, training: TrainingSet, data: MatchedDetections, *cues: FittedCue
) -> np.ndarray:
    """The contributions for one fold's detections, from a fusion fitted on the other folds."""
    rows = data.fold[data.detections.image] == fold
    if not rows.any():
        return np.zeros((0, 1 + len(cues)))
    model = arrays(_fit_fusion(settings, training, data, *cues, without=fold))
    return FUSIONS[settings.fusion].contributions(model, _fusion_input(training, data, cues)[rows])


def _gain_alone(
    settings: RescoreSettings,
    eval_settings: EvaluateSettings,
    training: TrainingSet,
    data: MatchedDetections,
    cue: FittedCue,
) -> float | None:
    folds = [_held_out_contributions(settings, fold, training, data, cue) for fold in range(FOLDS)]
    return out_of_fold_gain(eval_settings, training, data, folds)


def _assemble(
    settings: RescoreSettings, eval_settings: EvaluateSettings, labels: tuple[str, ...],
    training: TrainingSet, data: MatchedDetections, fusion: dict[str, Parameter],
    validation: CrossValidationResult, *by_cue: Any,
) -> Fitted:  # fmt: skip
    names = settings.cue_names
    parameters = (
        add_prefix("detector", data.calibration) | add_prefix("fusion", fusion) | validation.parameters
    )
    parameters["heights"] = _usual_heights(eval_settings, training, data)
    for name, cue in zip(names, by_cue, strict=False):
        parameters |= add_prefix(name, cue.parameters)
    report = validation.report and validation.report | {
        "cues": dict(zip(names, by_cue[len(names) :], strict=True))
    }
    info = {
        "version": VERSION,
        "settings": settings.model_dump(mode="json") | {"cues": list(names)},
        "labels": list(labels),
        "calibrated": bool(fusion) and settings.fusion == "auto" and bool(data.complete.all()),
        "report": report,
        "notes": validation.notes,
        "detector": validation.detector,
    }
    return Fitted(parameters, info)


def _usual_heights(
    eval_settings: EvaluateSettings, training: TrainingSet, data: MatchedDetections
) -> Parameter:
    truth = objects(data.truth, eval_settings)
    diagonals = np.array([np.hypot(e.scene.width, e.scene.height) for e in training.examples])
    heights = sides(truth.box)[:, 1] / diagonals[truth.image]
    by_label = (heights[truth.label == label] for label in range(len(training.labels)))
    medians = np.array([np.median(own) if len(own) else 0.2 for own in by_label])
    return Parameter(
        ("label",), medians, "the objects' median height, in image diagonals: the priors' scale 1"
    )
