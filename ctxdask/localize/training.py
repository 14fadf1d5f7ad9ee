"""Training a search model, as steps that may run in parallel."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter, Step
from ctxdask.core.scene import TrainingSet
from ctxdask.localize import paper
from ctxdask.localize.scoring import LabelModel, Plan
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.settings import EvaluateSettings

VERSION = 1


def training_steps(settings: SearchSettings, rule: EvaluateSettings, labels: Sequence[str]) -> list[Step]:
    """Steps whose last returns the model that `Searcher` takes."""
    plan = Plan(settings, rule, tuple(labels))
    steps = [Step(f"label-{label}", partial(paper.train_label, plan, label)) for label in range(len(labels))]
    return [*steps, Step("model", partial(_assemble, plan), tuple(step.key for step in steps))]


def _assemble(plan: Plan, training: TrainingSet, *models: LabelModel | None) -> Fitted:
    trained = {label: model for label, model in enumerate(models) if model is not None}
    kept = list(trained.values())
    notes = [
        f"The search has no boxes, or no background, to learn {name!r} from, and finds none."
        for label, name in enumerate(plan.labels)
        if label not in trained
    ]
    parameters = {}
    if kept:
        stacked = {name: np.stack([model.arrays[name] for model in kept]) for name in kept[0].arrays}
        parameters = paper.parameters(plan, training, stacked)
        thetas = np.array([model.theta for model in kept])
        parameters["theta"] = Parameter(
            ("trained_label",), thetas, "The ring's reach, as a share of the side"
        )
    info = {
        **plan.settings.model_dump(include={"features", "words", "negatives"}),
        "trained": list(trained),
        "calibrated": False,
        "report": {plan.labels[label]: {"theta": m.theta, **m.report} for label, m in trained.items()},
        "notes": notes,
    }
    return Fitted(parameters, info)
