"""What the writers share: ranked boxes as a stream of frames, and where they go."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO
from urllib.parse import quote

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.fs import Location

SIZE = ["image_width", "image_height"]

_COLUMNS = ["image", "label", "score", *CORNERS]
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")

Lines = dict[str, list[str]]  # by the label or image whose file they belong in


@dataclass(frozen=True)
class Export:
    """What a writer is given."""

    batches: Iterable[pd.DataFrame]  # image, label, score, corners, any others, SIZE, and perhaps image_path
    labels: Sequence[str]
    source_ids: Mapping[str, Any]  # as in `Split`
    out: TextIO
    to: Location | None  # a file or folder to write, in place of `out`
    notes: list[str] = field(default_factory=list)  # for the user

    def frames(self) -> Iterator[pd.DataFrame]:
        """The batches without negative zeros; one at least, for the header."""
        frames = iter(self.batches)
        kinds = dict.fromkeys(_COLUMNS[2:], float) | {"image": str, "label": str}
        for frame in chain([next(frames, pd.DataFrame(columns=_COLUMNS).astype(kinds))], frames):
            yield frame.assign(**{name: frame[name] + 0.0 for name in CORNERS})

    def shown(self) -> Iterator[pd.DataFrame]:
        """The frames without the columns that only writers need."""
        return (frame.drop(columns=[*SIZE, "image_path"], errors="ignore") for frame in self.frames())

    def label_ids(self, kind: str, first: int) -> dict[str, Any]:
        """The source's ids, and the next free numbers for the labels that it lacks."""
        ids = self.source_ids.get(kind, {})
        start = max((int(value) + 1 for value in ids.values() if str(value).isdecimal()), default=first)
        new = [label for label in self.labels if label not in ids]
        return {**ids, **{label: n for n, label in enumerate(new, start)}}

    @contextmanager
    def new_file(self) -> Iterator[Path]:
        """A local path to write, which becomes the file `to` once it is whole."""
        assert self.to is not None
        if self.to.is_file() or self.to.is_folder():
            raise InputError(f"{self.to}: exists already; export to a new file")
        with TemporaryDirectory() as scratch:
            yield Path(scratch, "export")
            _put(Path(scratch, "export"), self.to)

    @contextmanager
    def open_text(self) -> Iterator[TextIO]:
        """The file `to`, or else `out`."""
        if not self.to:
            yield self.out
            return
        with self.new_file() as path, path.open("w", encoding="utf-8", newline="") as file:
            yield file

    def write_lines(self, batches: Iterable[Lines], lead: bool) -> None:
        """Print a folder's lines, with `lead` each behind what its file's name would have said."""
        for batch in batches:
            for key, lines in batch.items():
                self.out.writelines(f"{escaped(key)} {line}" if lead else line for line in lines)

    def write_folder(self, batches: Iterable[Lines]) -> None:
        """Gather the files on the local disk, since object stores cannot append, and then copy them."""
        assert self.to is not None
        if self.to.is_file() or (self.to.is_folder() and self.to.fs.ls(self.to.path)):
            raise InputError(f"{self.to}: already holds files; export to a new or empty folder")
        with TemporaryDirectory() as scratch:
            for batch in batches:
                for name, lines in batch.items():
                    path = Path(scratch, name)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("a", encoding="utf-8", newline="") as file:
                        file.writelines(lines)
            for path in filter(Path.is_file, Path(scratch).rglob("*")):
                _put(path, self.to / path.relative_to(scratch).as_posix())


def _put(path: Path, target: Location) -> None:
    if target.is_local:
        target.fs.makedirs(target.parent.path, exist_ok=True)
    target.fs.put_file(str(path), target.path)


def escaped(text: str) -> str:
    """`text` with percent escapes for control characters."""
    return _CONTROL.sub(lambda match: quote(match[0]), text)


def rows_of(frame: pd.DataFrame, numbers: np.ndarray) -> Iterator[tuple[str, str, float, list[float]]]:
    """Each row's image, label and score, with its row of `numbers`."""
    return zip(*(frame[name].tolist() for name in _COLUMNS[:3]), numbers.tolist(), strict=True)  # type: ignore


def spaced(values: list[float]) -> str:
    return " ".join(f"{value:.13g}" for value in values)


def write_table(export: Export) -> None:
    """Aligned text."""
    with export.open_text() as out:
        _write_table(export.shown(), out)


def _write_table(frames: Iterable[pd.DataFrame], out: TextIO) -> None:
    widths: list[int] = []
    for frame in frames:
        numeric = [frame[name].dtype.kind == "f" for name in frame]
        columns = [
            [
                format(v, ".1f" if name in CORNERS else ".4f") if is_number else escaped(str(v))
                for v in frame[name]
            ]
            for name, is_number in zip(frame, numeric, strict=True)
        ]
        if not widths:  # the first batch sets the layout
            columns = [[escaped(str(name)), *cells] for name, cells in zip(frame, columns, strict=True)]
            widths = [max(map(len, cells)) for cells in columns]
        layout = "  ".join(
            f"{{:{'>' if right else '<'}{n}}}" for right, n in zip(numeric, widths, strict=True)
        )
        out.writelines(layout.format(*row).rstrip() + "\n" for row in zip(*columns, strict=True))
