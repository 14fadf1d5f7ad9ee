"""Fitted models in a store: numeric arrays and JSON, never pickles."""

from collections.abc import Mapping
from typing import Any

from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.store.group import BlockManifest, Group
from ctxdask.store.schema import Variable


def write_model(group: Group, key: str, fitted: Fitted, about: Mapping[str, Any]) -> BlockManifest:
    """Store a model with `about`: what a job needs to know in order to apply it."""
    columns = [
        (
            Variable(name, tuple(parameter.dims), parameter.values.dtype.name, parameter.meaning),
            parameter.values,
        )
        for name, parameter in fitted.parameters.items()
    ]
    return group.write(None, key, columns, {**about, "info": fitted.info})


def read_model(group: Group, manifest: BlockManifest) -> Fitted:
    parameters = {
        name: Parameter(manifest.variable(name).dims, values, manifest.variable(name).meaning)
        for name, values in group.read(manifest=manifest).items()
    }
    return Fitted(parameters, manifest.notes["info"])
