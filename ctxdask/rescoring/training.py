"""Training a rescoring model, as steps that may run in parallel.

Every cue is cross-fitted: the fusion is trained on columns from cue models that did not see the image. The
fusion is then cross-validated on the same folds, for the report and to select the cues and the labels
that use it. Refinement then starts from its out-of-fold scores.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.context.sampling import sides
from ctxdask.core.fitted import Fitted, Parameter, Step, add_prefix, arrays
from ctxdask.core.scene import TrainingSet
from ctxdask.cues.registry import CUES, cue_type, layers_of
from ctxdask.cues.search import Opinion, SearchCue
from ctxdask.fewshot.network import NETWORK
from ctxdask.fusion.inputs import FusionInput
from ctxdask.fusion.registry import FUSIONS
from ctxdask.metrics.matching import CORRECT, IGNORED, objects
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.cue_selection import select_cues
from ctxdask.rescoring.refinement.training import FittedRefinement, fit_refinement
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.rescoring.training_data import FOLDS, MatchedDetections, match_and_calibrate
from ctxdask.rescoring.validation import CrossValidationResult, cross_validate, out_of_fold_gain

VERSION = 4


class FittedCue(NamedTuple):
    """A cue's model on all the images, and every detection's out-of-fold columns."""

    parameters: dict[str, Parameter]
    columns: np.ndarray
    scores: int
    opinions: Sequence[Opinion] = ()  # the search's, of every image


def training_steps(
    settings: RescoreSettings, eval_settings: EvaluateSettings, labels: Sequence[str],
    projection: Fitted | None = None,
) -> list[Step]:  # fmt: skip
    """The steps that fit a rescoring model. `eval_settings` says which detections are correct.

    With deep features, `projection` is the one that made the stored cells.
    """
    cues = {name: f"cue-{name}" for name in settings.fitted_cues}
    weighed = tuple(cues[name] for name in settings.cue_names)
    inputs = ("matched", "kept", *weighed)
    folds = [Step(f"fold-{n}", partial(_held_out_with_kept, settings, n), inputs) for n in range(FOLDS)]
    subsets = {name: [name] for name in settings.cue_names}
    subsets["boxes"] = [name for name in settings.cue_names if not CUES[name].layers]
    gain = partial(_gain_with, settings, eval_settings)
    gains = [Step(f"gain-{key}", gain, ("matched", *map(cues.__getitem__, s))) for key, s in subsets.items()]
    held_out = ("matched", *(step.key for step in folds))
    refinement = ("matched", "validation", *[cues.get("search", "")] * settings.refines)
    last = ("matched", "kept", "fusion", "validation", "refinement", *cues.values(), *(s.key for s in gains))
    return [
        Step("matched", partial(match_and_calibrate, eval_settings)),
        # The slowest cue is the registry's last, and should start first.
        *(Step(cues[n], partial(_fit_cue, settings, n, projection), ("matched",)) for n in reversed(cues)),
        Step("kept", partial(_kept_cues, settings), ("matched", *weighed)),
        *folds,
        Step("validation", partial(cross_validate, settings, eval_settings), held_out),
        Step("refinement", partial(_fit_refinement, eval_settings), refinement),
        Step("fusion", partial(_fit_with_kept, settings), inputs),
        *gains,
        Step("model", partial(_assemble, settings, eval_settings, tuple(labels)), last),
    ]


def _fit_cue(
    settings: RescoreSettings, name: str, projection: Fitted | None, training: TrainingSet,
    data: MatchedDetections,
) -> FittedCue:  # fmt: skip
    cue = cue_type(name)(settings.cue_options._replace(projection=projection), len(training.labels))
    images, columns, opinions = data.training_images(training), {}, {}
    statistics = cue.study(images, training.seed)
    for fold in np.unique(data.fold) if len(data.detections) else ():
        model = arrays(cue.fit(statistics, data.fold != fold))
        for image in np.flatnonzero(data.fold == fold):
            view = images[image].view.uncached()
            if isinstance(cue, SearchCue):
                opinions[image] = cue.opinion(model, view)
                columns[image] = opinions[image].columns[: len(view.detections)]
            elif len(view.detections):
                columns[image] = cue.columns(model, view).astype(np.float32)
    stacked = np.concatenate([columns[image] for image in sorted(columns)]) if columns else np.zeros((0, 0))
    parameters = cue.fit(statistics, np.ones(len(images), bool))
    return FittedCue(parameters, stacked, cue.scores, [opinions[image] for image in sorted(opinions)])


def _kept_cues(
    settings: RescoreSettings, training: TrainingSet, data: MatchedDetections, *cues: FittedCue
) -> list[int]:
    """Their positions in `settings.cue_names`."""
    fixed = [n for n, name in enumerate(settings.cue_names) if name not in settings.optional_cues]
    if not len(data.detections) or len(fixed) == len(cues):
        return list(range(len(cues)))
    rows = data.outcome != IGNORED
    inputs, image = _fusion_input(training, data, cues)[rows], data.detections.image[rows]
    return select_cues(
        inputs, data.target[rows], data.fold[image], data.units.first[image], fixed, training.seed
    )


def _fit_with_kept(
    settings: RescoreSettings,
    training: TrainingSet,
    data: MatchedDetections,
    kept: list[int],
    *cues: FittedCue,
) -> dict[str, Parameter]:
    return _fit_fusion(settings, training, data, *(cues[n] for n in kept))


def _held_out_with_kept(
    settings: RescoreSettings, fold: int, training: TrainingSet, data: MatchedDetections, kept: list[int],
    *cues: FittedCue,
) -> np.ndarray:  # fmt: skip
    return _held_out_contributions(settings, fold, training, data, *(cues[n] for n in kept))


def _fit_refinement(
    eval_settings: EvaluateSettings, training: TrainingSet, data: MatchedDetections,
    validation: CrossValidationResult, search: FittedCue | None = None,
) -> FittedRefinement | None:  # fmt: skip
    if search is None or not len(data.detections):
        return None
    return fit_refinement(eval_settings, training, data, search.opinions, validation)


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
    target = data.target if settings.fusion == "auto" else data.outcome == CORRECT
    return FUSIONS[settings.fusion].fit(inputs, target[rows], training.seed)


def _held_out_contributions(
    settings: RescoreSettings, fold: int, training: TrainingSet, data: MatchedDetections, *cues: FittedCue
) -> np.ndarray:
    """The contributions for one fold's detections, from a fusion fitted on the other folds."""
    rows = data.fold[data.detections.image] == fold
    if not rows.any():
        return np.zeros((0, 1 + len(cues)))
    model = arrays(_fit_fusion(settings, training, data, *cues, without=fold))
    return FUSIONS[settings.fusion].contributions(model, _fusion_input(training, data, cues)[rows])


def _gain_with(
    settings: RescoreSettings,
    eval_settings: EvaluateSettings,
    training: TrainingSet,
    data: MatchedDetections,
    *cues: FittedCue,
) -> float | None:
    folds = [_held_out_contributions(settings, fold, training, data, *cues) for fold in range(FOLDS)]
    return out_of_fold_gain(eval_settings, training, data, folds)


def _assemble(
    settings: RescoreSettings, eval_settings: EvaluateSettings, labels: tuple[str, ...],
    training: TrainingSet, data: MatchedDetections, kept: list[int], fusion: dict[str, Parameter],
    validation: CrossValidationResult, refinement: FittedRefinement | None, *by_cue: Any,
) -> Fitted:  # fmt: skip
    names, (*gains, from_boxes) = settings.cue_names, by_cue[len(settings.fitted_cues) :]
    parameters = (
        add_prefix("detector", data.calibration) | add_prefix("fusion", fusion) | validation.parameters
    )
    parameters["heights"] = _usual_heights(eval_settings, training, data)
    for name, cue in zip(settings.fitted_cues, by_cue, strict=False):
        parameters |= add_prefix(name, cue.parameters)
    used = [names[n] for n in kept]
    dropped = [name for name in names if name not in used]
    report = validation.report and validation.report | {
        "cues": dict(zip(names, gains, strict=True)), "dropped": dropped, "gain_from_boxes": from_boxes,
    }  # fmt: skip
    if refinement and refinement.report["steps"]["refined"]:
        used.append("search")
    info = {
        "version": VERSION,
        "settings": settings.model_dump(mode="json") | {"cues": list(names)},
        "labels": list(labels),
        "calibrated": bool(fusion) and settings.fusion == "auto" and bool(data.complete.all()),
        "report": report,
        "notes": validation.notes,
        "detector": validation.detector,
        "dropped": dropped,
        "layers": list(layers_of(used)),
    }
    if "search" in settings.fitted_cues:
        info["cue_network"] = NETWORK
    if refinement:
        parameters |= add_prefix("refine", refinement.parameters)
        info["refinement"] = refinement.report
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
