"""Training a search model, as steps that may run in parallel."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter, Step
from ctxdask.core.messages import format_names
from ctxdask.core.scene import TrainingSet
from ctxdask.localize.scorers import fit, kernel_svm, network
from ctxdask.localize.scorers.blending import blend_with_sources, source_weights
from ctxdask.localize.scorers.cell_classifiers import fit_classifiers
from ctxdask.localize.scoring import LabelFit, TrainingConfig
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.settings import EvaluateSettings

VERSION = 6


def training_steps(
    settings: SearchSettings, eval_settings: EvaluateSettings, labels: Sequence[str]
) -> list[Step]:
    """The training steps. The last one returns the model that `ExactSearcher` takes."""
    assert not settings.is_few_shot, "ctxdask.fewshot trains the deep search"
    config = TrainingConfig(settings, eval_settings, tuple(labels))
    keys = tuple(f"label-{label}" for label in range(len(labels)))
    if settings.negatives == "random":
        steps = [Step(key, partial(kernel_svm.train_label, config, label)) for label, key in enumerate(keys)]
    else:
        steps = _network_steps(config, keys)
    return [*steps, Step("model", partial(_assemble, config), keys)]


def _network_steps(config: TrainingConfig, keys: tuple[str, ...]) -> list[Step]:
    subjects = {"any": None} | {str(label): label for label in range(len(keys))}
    steps = [
        Step(f"classifiers-{name}", partial(fit_classifiers, config, label))
        for name, label in subjects.items()
    ]
    classifiers = tuple(step.key for step in steps)
    steps.append(Step("sources", source_weights, classifiers))
    classifiers = tuple(f"blended-{name}" for name in subjects)
    steps += [
        Step(
            f"blended-{name}", partial(blend_with_sources, config, label), (f"classifiers-{name}", "sources")
        )
        for name, label in subjects.items()
    ]
    shared = tuple(f"shared-{index}" for index in range(len(config.thetas)))
    for key, theta in zip(shared, config.thetas, strict=True):
        steps.append(Step(key, partial(fit.train_shared, config, theta), classifiers))
    for label, key in enumerate(keys):
        dependencies = (classifiers[0], classifiers[label + 1], *shared)
        steps.append(Step(key, partial(fit.train_label, config, label), dependencies))
    return steps


def _assemble(config: TrainingConfig, training: TrainingSet, *models: LabelFit | None) -> Fitted:
    trained = {label: model for label, model in enumerate(models) if model is not None}
    kept = list(trained.values())
    notes = []
    if untrained := [name for label, name in enumerate(config.labels) if label not in trained]:
        notes.append(
            f"The search has too few boxes to learn {format_names(untrained, 10)} from, and finds none."
        )
    parameters = {}
    if kept:
        stacked = {name: np.stack([model.arrays[name] for model in kept]) for name in kept[0].arrays}
        if config.settings.negatives == "random":
            parameters = kernel_svm.parameters(config, training, stacked)
        else:
            parameters = network.parameters(stacked)
        thetas = np.array([model.theta for model in kept])
        parameters["theta"] = Parameter(("trained_label",), thetas, "The ring's reach, as a share of a side")
    if kept and kept[0].calibration is not None:
        lines = np.array([model.calibration for model in kept])
        parameters["calibration"] = Parameter(("trained_label", "line"), lines, "Slope, intercept, ceiling")
    info = {
        "version": VERSION,
        **config.settings.model_dump(include={"features", "words", "negatives"}),
        "trained": list(trained),
        "calibrated": False,
        "report": {config.labels[label]: {"theta": m.theta, **m.report} for label, m in trained.items()},
        "notes": notes,
    }
    return Fitted(parameters, info)
