"""Training, as steps that can run side by side.

Every cue is cross-fitted: the fusion learns from columns that came from cue models which did not see the
image. The fusion is then cross-validated on the same folds, for the report and to decide where to trust it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.context.sampling import sides
from ctxdask.core.fitted import Fitted, Parameter, Step
from ctxdask.core.scene import TrainingSet
from ctxdask.cues.registry import cue_type
from ctxdask.fusion.choices import FUSIONS
from ctxdask.fusion.evidence import Evidence
from ctxdask.metrics.matching import CORRECT, IGNORED, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.groundwork import FOLDS, Groundwork, lay_groundwork
from ctxdask.rescoring.report import Assessment, assess, out_of_fold_gain
from ctxdask.rescoring.sections import arrays, named
from ctxdask.rescoring.settings import RescoreSettings

VERSION = 3


class FittedCue(NamedTuple):
    """A cue's model on all the images, and every detection's out-of-fold columns."""

    parameters: dict[str, Parameter]
    columns: np.ndarray
    scores: int


def training_steps(settings: RescoreSettings, rule: EvaluateSettings, labels: Sequence[str]) -> list[Step]:
    """The steps that fit a rescoring model. `rule` says which detections are correct."""
    cues = {name: f"cue-{name}" for name in settings.cue_names}
    inputs = ("groundwork", *cues.values())
    folds = [Step(f"fold-{fold}", partial(_held_out_parts, settings, fold), inputs) for fold in range(FOLDS)]
    alone = [
        Step(f"alone-{name}", partial(_gain_alone, settings, rule), ("groundwork", key))
        for name, key in cues.items()
    ]
    held_out = ("groundwork", *(step.key for step in folds))
    last = ("groundwork", "fusion", "assessment", *cues.values(), *(step.key for step in alone))
    return [
        Step("groundwork", partial(lay_groundwork, rule)),
        *(Step(key, partial(_fit_cue, settings, name), ("groundwork",)) for name, key in cues.items()),
        *folds,
        Step("assessment", partial(assess, settings, rule), held_out),
        Step("fusion", partial(_fit_fusion, settings), inputs),
        *alone,
        Step("model", partial(_assemble, settings, rule, tuple(labels)), last),
    ]


def _fit_cue(settings: RescoreSettings, name: str, training: TrainingSet, ground: Groundwork) -> FittedCue:
    cue, lessons = cue_type(name)(settings, len(training.labels)), ground.lessons(training)
    studied = cue.study(lessons, training.seed)
    columns = {}
    for fold in np.unique(ground.fold[ground.detections.image]):
        model = arrays(cue.fit(studied, ground.fold != fold))
        for image in np.flatnonzero(ground.fold == fold):
            if len(lessons[image].outcome):
                columns[image] = cue.columns(model, lessons[image].view.for_one_use()).astype(np.float32)
    stacked = np.concatenate([columns[image] for image in sorted(columns)]) if columns else np.zeros((0, 0))
    return FittedCue(cue.fit(studied, np.ones(len(lessons), bool)), stacked, cue.scores)


def _evidence(training: TrainingSet, ground: Groundwork, cues: Sequence[FittedCue]) -> Evidence:
    return Evidence(
        ground.detections.label,
        ground.log_odds,
        ground.unit_score,
        tuple(cue.columns for cue in cues),
        tuple(cue.scores for cue in cues),
        len(training.labels),
    )


def _fit_fusion(
    settings: RescoreSettings, training: TrainingSet, ground: Groundwork, *cues: FittedCue, without: int = -1
) -> dict[str, Parameter]:
    if not len(ground.detections):
        return {}
    rows = (ground.outcome != IGNORED) & (ground.fold[ground.detections.image] != without)
    evidence = _evidence(training, ground, cues)[rows]
    return FUSIONS[settings.fusion].fit(evidence, ground.outcome[rows] == CORRECT, training.seed)


def _held_out_parts(
    settings: RescoreSettings, fold: int, training: TrainingSet, ground: Groundwork, *cues: FittedCue
) -> np.ndarray:
    """The parts of one fold's detections, by a fusion fitted on the others."""
    rows = ground.fold[ground.detections.image] == fold
    if not rows.any():
        return np.zeros((0, 1 + len(cues)))
    model = arrays(_fit_fusion(settings, training, ground, *cues, without=fold))
    return FUSIONS[settings.fusion].parts(model, _evidence(training, ground, cues)[rows])


def _gain_alone(
    settings: RescoreSettings,
    rule: EvaluateSettings,
    training: TrainingSet,
    ground: Groundwork,
    cue: FittedCue,
) -> float | None:
    folds = [_held_out_parts(settings, fold, training, ground, cue) for fold in range(FOLDS)]
    return out_of_fold_gain(rule, training, ground, folds)


def _assemble(
    settings: RescoreSettings, rule: EvaluateSettings, labels: tuple[str, ...], training: TrainingSet,
    ground: Groundwork, fusion: dict[str, Parameter], assessment: Assessment, *by_cue: Any,
) -> Fitted:  # fmt: skip
    names = settings.cue_names
    parameters = named("detector", ground.calibration) | named("fusion", fusion) | assessment.parameters
    parameters["heights"] = _usual_heights(rule, training, ground)
    for name, cue in zip(names, by_cue, strict=False):
        parameters |= named(name, cue.parameters)
    report = assessment.report and assessment.report | {
        "cues": dict(zip(names, by_cue[len(names) :], strict=True))
    }
    info = {
        "version": VERSION,
        "settings": settings.model_dump(mode="json") | {"cues": list(names)},
        "labels": list(labels),
        "calibrated": bool(fusion) and settings.fusion == "auto" and bool(ground.complete.all()),
        "report": report,
        "notes": assessment.notes,
        "detector": assessment.detector,
    }
    return Fitted(parameters, info)


def _usual_heights(rule: EvaluateSettings, training: TrainingSet, ground: Groundwork) -> Parameter:
    truth = objects(ground.truth, rule)
    diagonals = np.array([np.hypot(e.scene.width, e.scene.height) for e in training.examples])
    heights = sides(truth.box)[:, 1] / diagonals[truth.image]
    by_label = (heights[truth.label == label] for label in range(len(training.labels)))
    medians = np.array([np.median(own) if len(own) else 0.2 for own in by_label])
    return Parameter(
        ("label",), medians, "the objects' median height, in image diagonals: the priors' scale 1"
    )
