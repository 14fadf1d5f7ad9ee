"""Fitted models in a store: numeric arrays and JSON, never pickles."""

from collections.abc import Mapping
from typing import Any

from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.store.arrays import Variable
from ctxdask.store.group import Group, Mark


def write_model(group: Group, key: str, fitted: Fitted, about: Mapping[str, Any]) -> Mark:
    """Store a model with `about`: what a job needs to know in order to apply it."""
    columns = [
        (
            Variable(name, tuple(parameter.dims), parameter.values.dtype.name, parameter.meaning),
            parameter.values,
        )
        for name, parameter in fitted.parameters.items()
    ]
    return group.write(None, key, columns, {**about, "info": fitted.info})


def read_model(group: Group, mark: Mark) -> Fitted:
    parameters = {
        name: Parameter(mark.variable(name).dims, values, mark.variable(name).meaning)
        for name, values in group.read(mark=mark).items()
    }
    return Fitted(parameters, mark.notes["info"])
