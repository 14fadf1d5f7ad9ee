"""What a review keeps beside its verdicts file: the rounds, the dropped-in crops, and the steps to undo."""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from ctxdask.core.errors import InputError
from ctxdask.review.durable import replace_file
from ctxdask.review.verdicts import Box, Change

Value = TypeVar("Value")


class Find(msgspec.Struct, omit_defaults=True):
    image: str
    box: Box
    mended: list[Box] = []  # each box that it was dragged to


class Round(msgspec.Struct):
    label: str
    finds: list[Find]
    finishing: bool = False  # it searched the accepted images


class Crop(msgspec.Struct, frozen=True):
    label: str
    digest: str  # names its file


class Step(msgspec.Struct, omit_defaults=True):
    """One action on the page."""

    label: str
    description: str
    changes: list[Change] = []
    added: Crop | None = None
    removed: Crop | None = None


class Records(Generic[Value]):
    """A list in a JSON file, which another server may change too. Call its methods under a lock."""

    def __init__(self, path: Path, kind: type[Value]) -> None:
        self._path, self._decoder = path, msgspec.json.Decoder(list[kind])  # type: ignore[valid-type]
        self._content = b"[]"
        self._values: list[Value] = []

    def read(self) -> list[Value]:
        content = self._path.read_bytes() if self._path.exists() else b"[]"
        if content != self._content:
            try:
                self._values, self._content = self._decoder.decode(content), content
            except msgspec.DecodeError:
                raise InputError(f"{self._path} is damaged. Delete it; it holds no verdict.") from None
        return self._values

    def write(self, values: list[Value]) -> None:
        replace_file(self._path, content := msgspec.json.encode(values), self._path.parent)
        self._values, self._content = values, content
