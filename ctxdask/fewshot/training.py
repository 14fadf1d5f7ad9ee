"""Training the deep search, as steps that may run in parallel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ctxdask.core.boxes import Flag, areas
from ctxdask.core.fitted import Fitted, Step
from ctxdask.core.messages import format_names
from ctxdask.core.scene import Example, TrainingSet
from ctxdask.fewshot.background import Background, fit_background
from ctxdask.fewshot.crops import adapt_crop
from ctxdask.fewshot.label import LabelLearner, Labelled, Learned, Options, describe_examples
from ctxdask.fewshot.network import NETWORK, unprojection
from ctxdask.fewshot.parameters import to_parameters
from ctxdask.fewshot.score import CUES
from ctxdask.fewshot.weighting import calibration_error

if TYPE_CHECKING:
    from ctxdask.localize.settings import SearchSettings
    from ctxdask.metrics.settings import EvaluateSettings

VERSION = 1
MAX_CALIBRATION_ERROR = 0.05
Clean = Callable[[TrainingSet, Background], list[Example]]


def training_steps(
    settings: "SearchSettings | None", rule: "EvaluateSettings | None", labels: Sequence[str],
    projection: Fitted, background: Fitted | None = None,
) -> list[Step]:  # fmt: skip
    """Steps whose last returns the model that `Searcher` takes. None stands for the default settings.

    `projection` made the stored cells. `background` is the collection's `fit_background`; without it, one is
    fitted on the training set's unlabelled scenes, or else on its examples.
    """
    thetas = tuple(sorted(np.atleast_1d(settings.theta if settings else (0.2, 0.5)).tolist(), reverse=True))
    options = Options(settings.weights if settings else "learned", thetas, rule.iou if rule else 0.5)
    min_height = rule.min_height if rule else 0
    clean = partial(_cleaned, min_height, np.linalg.norm(unprojection(projection), axis=1) + 1e-6)
    keys = tuple(f"label-{label}" for label in range(len(labels)))
    return [
        Step("background", partial(_background, projection, background)),
        Step("boxes", partial(_describe, clean), ("background",)),
        *(
            Step(key, partial(_learn, options, clean, n), ("background", "boxes"))
            for n, key in enumerate(keys)
        ),
        Step("model", partial(_assemble, tuple(labels)), ("background", *keys)),
    ]


def _background(projection: Fitted, given: Fitted | None, training: TrainingSet) -> Background:
    scenes = training.unlabelled or [example.scene for example in training.examples]
    return Background(given or fit_background(projection, scenes))


def _cleaned(
    min_height: float, scales: np.ndarray, training: TrainingSet, background: Background
) -> list[Example]:
    """The examples, with boxes cut to their images and in one order. Those too low are ignored."""
    examples = []
    for example in training.examples:
        truth, scene = example.truth, example.scene
        if len(truth):
            low = (truth.box[:, 3] - truth.box[:, 1] < min_height - 1e-9) & (truth.flag == Flag.COUNTED)
            box = np.clip(truth.box, 0, (scene.width, scene.height) * 2)
            truth = replace(truth, box=box, flag=np.where(low, Flag.IGNORED, truth.flag).astype(np.uint8))
            order = np.lexsort((truth.flag, truth.label, *box.T))
            truth = truth[order[areas(box[order]) > 0]]
        examples.append(adapt_crop(replace(example, truth=truth), background, scales))
    return examples


def _describe(clean: Clean, training: TrainingSet, background: Background) -> Labelled | None:
    examples = clean(training, background)
    return describe_examples(examples, training.seed, background) if examples else None


def _learn(
    options: Options, clean: Clean, label: int, training: TrainingSet, background: Background,
    labelled: Labelled | None,
) -> Learned | None:  # fmt: skip
    if labelled is None:
        return None
    return LabelLearner(clean(training, background), labelled, label, background, options).learn()


def _assemble(
    labels: tuple[str, ...], training: TrainingSet, background: Background, *results: Learned | None
) -> Fitted:
    trained = {label: result for label, result in enumerate(results) if result is not None}
    outcomes = [result.outcomes for result in trained.values() if result.outcomes is not None]
    error = calibration_error(outcomes) if outcomes and len(outcomes) == len(trained) else None
    calibrated = error is not None and error <= MAX_CALIBRATION_ERROR
    notes = []
    if untrained := [name for label, name in enumerate(labels) if label not in trained]:
        notes.append(f"The search has no box to learn {format_names(untrained)} from, and finds none.")
    if trained and not calibrated:
        cause = (
            "Too few images are completely labelled"
            if error is None
            else f"Its calibration error may be {error:.2f}"
        )
        notes.append(f"{cause}, so the search's scores rank boxes but are not probabilities.")
    lines = [each.line for each in outcomes] if calibrated else None
    parameters = {name: background.fitted.parameters[name] for name in Background.KEPT}
    parameters |= to_parameters([result.model for result in trained.values()], lines)
    report = {
        labels[label]: {
            "theta": float(model.theta),
            "weights": shares,
            "cues": dict(zip(CUES, model.weights.tolist(), strict=True)),
        }
        for label, (model, shares, _) in trained.items()
    }
    info = {
        "features": "dinov2", "box_network": NETWORK, "labels": len(labels), "trained": list(trained),
        "calibrated": calibrated, "calibration_error": error, "report": report, "notes": notes,
    }  # fmt: skip
    return Fitted(parameters, info)
