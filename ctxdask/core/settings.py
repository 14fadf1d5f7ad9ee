"""The base of every section of a job file."""

from collections.abc import Mapping
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from ctxdask.core.errors import InputError
from ctxdask.core.messages import did_you_mean

Section = TypeVar("Section", bound="Settings")


class Settings(BaseModel):
    """Frozen, checked keys. A field's docstring is its entry in the job file's reference."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _check_keys_and_apply_preset(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        for key in given:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {did_you_mean(str(key), cls.model_fields)}")
        return {**cls.presets.get(str(given.get("preset")), {}), **given}


def validated(section: type[Section], keys: Mapping[str, Any], source: str) -> Section:
    """Validate `keys`. Raises InputError with one message about the first bad key."""
    try:
        return section.model_validate(keys)
    except ValidationError as error:
        problems = [(_dotted(keys, problem), problem) for problem in error.errors()]
        where, first = problems[0]
        # A key of several types has one problem for each.
        reasons = dict.fromkeys(p["msg"].removeprefix("Value error, ") for w, p in problems if w == where)
        given = "" if first["type"] in ("missing", "value_error") else f", not {first['input']!r:.80}"
        raise InputError(f"{source}: {where + ': ' if where else ''}{' or '.join(reasons)}{given}") from None


def _dotted(keys: Any, problem: Mapping[str, Any]) -> str:
    """The problem's key, without the type names that pydantic adds to it."""
    names = []
    for name in problem["loc"]:
        if not isinstance(keys, Mapping) or (name not in keys and problem["type"] != "missing"):
            break
        names.append(str(name))
        keys = keys.get(name)
    return ".".join(names)
