"""A model's arrays are named `section_array`, where a section is a cue, the detector or the fusion."""

from collections.abc import Mapping

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter


def arrays(parameters: Mapping[str, Parameter]) -> dict[str, np.ndarray]:
    """The values alone."""
    return {name: parameter.values for name, parameter in parameters.items()}


def named(section: str, parameters: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """Prefix the names, and every dimension but `label`."""
    return {
        f"{section}_{name}": Parameter(
            tuple(d if d == "label" else f"{section}_{d}" for d in dims), values, text
        )
        for name, (dims, values, text) in parameters.items()
    }


def section_of(fitted: Fitted, section: str) -> dict[str, np.ndarray]:
    """One section's arrays, under the names that it gave them."""
    prefix = f"{section}_"
    return {name.removeprefix(prefix): fitted[name] for name in fitted.parameters if name.startswith(prefix)}
