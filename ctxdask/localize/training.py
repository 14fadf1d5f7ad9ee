"""Training a search model, as steps that may run in parallel."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter, Step
from ctxdask.core.messages import format_names
from ctxdask.core.scene import TrainingSet
from ctxdask.localize import network_model, paper, structured
from ctxdask.localize.evidence import fit_evidence, with_rivals
from ctxdask.localize.mixing import gather_donors, mix
from ctxdask.localize.scoring import LabelModel, Plan
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.settings import EvaluateSettings

VERSION = 5


def training_steps(settings: SearchSettings, rule: EvaluateSettings, labels: Sequence[str]) -> list[Step]:
    """Steps whose last returns the model that `Searcher` takes."""
    plan = Plan(settings, rule, tuple(labels))
    keys = tuple(f"label-{label}" for label in range(len(labels)))
    if settings.negatives == "random":
        steps = [Step(key, partial(paper.train_label, plan, label)) for label, key in enumerate(keys)]
    else:
        steps = _network_steps(plan, keys)
    return [*steps, Step("model", partial(_assemble, plan), keys)]


def _network_steps(plan: Plan, keys: tuple[str, ...]) -> list[Step]:
    subjects = {"any": None} | {str(label): label for label in range(len(keys))}
    steps = [Step(f"evidence-{name}", partial(fit_evidence, plan, label)) for name, label in subjects.items()]
    evidence = tuple(step.key for step in steps)
    if plan.settings.features == "sift":
        steps.append(Step("donors", gather_donors, evidence))
        evidence = tuple(f"mixed-{name}" for name in subjects)
        steps += [
            Step(f"mixed-{name}", partial(mix, plan, label), (f"evidence-{name}", "donors"))
            for name, label in subjects.items()
        ]
    else:
        steps.append(Step("rivals", with_rivals, evidence))
        evidence = ("rivals", *evidence[1:])
    shared = tuple(f"shared-{index}" for index in range(len(plan.thetas)))
    for key, theta in zip(shared, plan.thetas, strict=True):
        steps.append(Step(key, partial(structured.train_shared, plan, theta), evidence))
    for label, key in enumerate(keys):
        needs = (evidence[0], evidence[label + 1], *shared)
        steps.append(Step(key, partial(structured.train_label, plan, label), needs))
    return steps


def _assemble(plan: Plan, training: TrainingSet, *models: LabelModel | None) -> Fitted:
    trained = {label: model for label, model in enumerate(models) if model is not None}
    kept = list(trained.values())
    notes = []
    if untrained := [name for label, name in enumerate(plan.labels) if label not in trained]:
        notes.append(
            f"The search has too few boxes to learn {format_names(untrained, 10)} from, and finds none."
        )
    parameters = {}
    if kept:
        stacked = {name: np.stack([model.arrays[name] for model in kept]) for name in kept[0].arrays}
        if plan.settings.negatives == "random":
            parameters = paper.parameters(plan, training, stacked)
        else:
            parameters = network_model.parameters(stacked)
        thetas = np.array([model.theta for model in kept])
        parameters["theta"] = Parameter(("trained_label",), thetas, "The ring's reach, as a share of a side")
    if kept and kept[0].calibration is not None:
        lines = np.array([model.calibration for model in kept])
        parameters["calibration"] = Parameter(("trained_label", "line"), lines, "Slope, intercept, ceiling")
    info = {
        "version": VERSION,
        **plan.settings.model_dump(include={"features", "words", "negatives"}),
        "trained": list(trained),
        "calibrated": False,
        "report": {plan.labels[label]: {"theta": m.theta, **m.report} for label, m in trained.items()},
        "notes": notes,
    }
    return Fitted(parameters, info)
