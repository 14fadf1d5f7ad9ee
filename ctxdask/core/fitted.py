"""A fitted model as named arrays and JSON, and training as a graph of steps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.scene import TrainingSet


class Parameter(NamedTuple):
    """One numeric array of a model. Within a model, dimensions of one name have one size."""

    dims: tuple[str, ...]
    values: np.ndarray
    meaning: str


@dataclass(frozen=True)
class Fitted:
    """Everything that training learned, in the form that the model store keeps."""

    parameters: Mapping[str, Parameter]
    info: Mapping[str, Any] = field(default_factory=dict)  # strict JSON: no NaN or infinity

    def __getitem__(self, name: str) -> np.ndarray:
        return self.parameters[name].values


@dataclass(frozen=True)
class Step:
    """One task of training: ``run(training_set, *results of dependencies)``."""

    key: str
    run: Callable[..., Any]
    dependencies: tuple[str, ...] = ()


def run_steps(steps: Sequence[Step], training: TrainingSet) -> Fitted:
    """Run the steps in this process, in order. The last one returns the model."""
    results: dict[str, Any] = {}
    for step in steps:
        results[step.key] = step.run(training, *(results[key] for key in step.dependencies))
    return results[steps[-1].key]


def arrays(parameters: Mapping[str, Parameter]) -> dict[str, np.ndarray]:
    """The parameters' values, by name."""
    return {name: parameter.values for name, parameter in parameters.items()}


def add_prefix(group: str, parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Prefix the parameters' names, and every dimension but `label`, so that several submodels fit in one
    model.
    """
    return {
        f"{group}_{name}": Parameter(tuple(d if d == "label" else f"{group}_{d}" for d in dims), values, text)
        for name, (dims, values, text) in parameters.items()
    }


def strip_prefix(fitted: Fitted, group: str) -> dict[str, np.ndarray]:
    """The arrays that `add_prefix` put in `group`, under their own names."""
    prefix = f"{group}_"
    return {name.removeprefix(prefix): fitted[name] for name in fitted.parameters if name.startswith(prefix)}
