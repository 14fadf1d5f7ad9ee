"""Parsing a user's JSON file into typed records."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Files
from ctxdask.formats.compressed import read_whole_text
from ctxdask.fs import Location

Id = int | float | str


def is_json(files: Files) -> bool:
    return files.paths is None and (files.end_with(".json") or files.head.startswith(("{", "[")))


def id_text(value: Id) -> str:
    """One spelling for 5, 5.0 and "5"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def box_array(boxes: Sequence[Sequence[float]]) -> np.ndarray:
    """(n, 4), faster than `np.array`."""
    return np.fromiter(chain.from_iterable(boxes), float, 4 * len(boxes)).reshape(-1, 4)


def decode_json(file: Location, schema: Any, format_name: str) -> Any:
    """The file's content as `schema`, or an error that says where it differs."""
    text = read_whole_text(file)
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: not {format_name} JSON: {error}") from None
    except msgspec.DecodeError as error:
        if not (at := re.search(r"byte (\d+)", str(error))):
            raise InputError(f"{file}: {error}; the JSON is incomplete") from None
        data, offset = text.encode(), int(at[1])
        line, near = data.count(b"\n", 0, offset) + 1, data[offset : offset + 20].decode(errors="ignore")
        raise InputError(f"{file}, line {line}: {error}, at {near!r}") from None
    except RecursionError:
        raise InputError(f"{file}: nests deeper than the limit of the JSON parser") from None
