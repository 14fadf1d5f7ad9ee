"""The verdicts CSV. An edit changes the rows that it is about, and leaves every other byte as it was."""

import codecs
import csv
import io
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Files, from_corners, label_key, to_corners
from ctxdask.formats.compressed import plain_name
from ctxdask.formats.csv import Dialect, as_text, find_dialect, read_csv, unescape
from ctxdask.formats.table import Chunk, Columns
from ctxdask.fs import Location
from ctxdask.review.durable import replace_file

if TYPE_CHECKING:
    from ctxdask.review.collection import Collection

MAX_FILE_BYTES = 64 * 2**20
COLUMNS = ["image", "label", *CORNERS, "verdict"]

Box = tuple[float, float, float, float]
Answer = Literal["yes", "no", "skip", ""]
Key = tuple[str, str, Box]

_ANSWERS: tuple[Answer, ...] = ("no", "yes", "skip", "")  # by the reader's codes, of which a blank's is -1


def rounded(box: Sequence[float] | np.ndarray) -> Box:
    """To a tenth of a pixel, which is what tells two rows' boxes apart."""
    x0, y0, x1, y1 = (round(float(value), 1) + 0.0 for value in box)
    return x0, y0, x1, y1


class Verdict(NamedTuple):
    image: str
    label: str
    box: Box
    answer: Answer

    @property
    def key(self) -> Key:
        return self.image, self.label, self.box


class Change(NamedTuple):
    """A row that is added, edited or removed."""

    before: Verdict | None
    after: Verdict | None


@dataclass(eq=False)
class _Row:
    text: str  # as in the file, with its line end
    cells: list[str]


@dataclass
class _Table:
    content: bytes
    dialect: Dialect
    head: str  # up to and including the header
    rows: list[_Row]
    by_key: dict[Key, list[_Row]] = field(default_factory=dict)
    verdicts: dict[Key, Verdict] = field(default_factory=dict)

    @property
    def line_end(self) -> str:
        return self.head[len(self.head.rstrip("\r\n")) :] or "\n"

    def enter(self, row: _Row, verdict: Verdict) -> None:
        if verdict.answer or verdict.key not in self.verdicts:
            self.verdicts[verdict.key] = verdict
        self.by_key.setdefault(verdict.key, []).append(row)


class VerdictFile:
    """Call its methods under a lock. `scratch` is a folder on the file's disk."""

    def __init__(self, path: Path, scratch: Path, collection: "Collection") -> None:
        if plain_name(path.name) != path.name.lower():
            raise InputError(f"{path}: a compressed file cannot be edited; unpack it")
        self.path, self._scratch, self._collection = path, scratch, collection
        self._file = Location(str(path))
        self._table: _Table | None = None

    def read(self) -> dict[Key, Verdict]:
        """The last verdict on each box of the collection, as the file is now. Blank rows are included."""
        return self._current().verdicts

    def write(self, changes: Sequence[Change]) -> None:
        """Return once the changes are on the disk."""
        table, self._table = self._current(), None  # a failed write must not leave its edits in memory
        for change in changes:
            _edit(table, change, self._collection.spelling)
        lines, end = [table.head, *(row.text for row in table.rows if row.text)], table.line_end
        content = "".join(line if line.endswith(("\n", "\r")) else line + end for line in lines).encode()
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{self.path}: is at the limit of {MAX_FILE_BYTES:,} bytes; start another file")
        if self._content() != table.content:
            raise InputError(f"Another program is saving {self.path}. Try again.")
        try:
            if self.path.exists() and not os.access(self.path, os.W_OK):
                raise PermissionError
            replace_file(self.path, content, self._scratch)
        except PermissionError:
            raise InputError(
                f"{self.path} is read-only, or locked by a spreadsheet. Close it there, and try again."
            ) from None
        self._table, table.content = table, content

    def _content(self) -> bytes:
        return self._file.read_bytes(MAX_FILE_BYTES) if self.path.exists() else b""

    def _current(self) -> _Table:
        """Reading never writes, since the file is empty for a moment while an editor saves it."""
        content = self._content()
        if self._table is None or self._table.content != content:
            self._table = self._parse(content)
        return self._table

    def _parse(self, content: bytes) -> _Table:
        if not content.removeprefix(codecs.BOM_UTF8).strip():
            dialect = Dialect(1, ",", len(COLUMNS), Columns.of(COLUMNS, scored=False))
            return _Table(content, dialect, ",".join(COLUMNS) + "\n", [])
        file = self._file
        source = read_csv(Files(file, scored=False))  # what a job would refuse is refused in the same words
        if not source.verdicts:
            raise InputError(
                f"{file} has no `verdict` column. To go on from its boxes, add one with `yes` in each row; "
                "or else name a new file with --verdicts."
            )
        if source.relative:
            raise InputError(f"{file}: its boxes are in shares of the image's sides; verdicts need pixels")
        dialect = find_dialect(file, scored=False)
        lines = io.StringIO(content.decode(), newline="").readlines()
        try:
            rows = list(_rows(lines[dialect.line :], dialect))
        except csv.Error as error:
            raise InputError(f"{file}: {error}") from None
        table = _Table(content, dialect, "".join(lines[: dialect.line]), rows)
        for row, verdict in zip(rows, self._verdicts(rows, dialect), strict=True):
            if verdict:
                table.enter(row, verdict)
        if source.boxes and not table.verdicts:
            raise InputError(
                f"{file}: none of its images, such as {source.images[0]!r}, is in this collection. "
                "Name another file with --verdicts."
            )
        return table

    def _verdicts(self, rows: Sequence[_Row], dialect: Dialect) -> Iterator[Verdict | None]:
        columns = {name: [row.cells[at] for row in rows] for name, at in dialect.columns.positions.items()}
        chunk = Chunk(
            pd.DataFrame(columns, dtype=object), lambda _: str(self.path), dialect.decimal, unescape
        )
        boxes = to_corners(np.column_stack([chunk.numbers(name) for name in CORNERS]), dialect.columns.layout)
        usable = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        spellings: dict[str, int] = {}
        labels: dict[str, int] = {}
        image, label = chunk.codes("image", spellings, usable), chunk.codes("label", labels, usable)
        names = [*self._collection.resolve(list(spellings), self.path), None]
        first = {label_key(spelling): spelling for spelling in reversed(labels)}
        unified = [*(first[label_key(spelling)] for spelling in labels), None]
        for n, (box, answer) in enumerate(
            zip(boxes.tolist(), chunk.answers("verdict").tolist(), strict=True)
        ):
            name, own = names[image[n]], unified[label[n]]
            yield Verdict(name, own, rounded(box), _ANSWERS[answer]) if usable[n] and name and own else None


def _rows(lines: list[str], dialect: Dialect) -> Iterator[_Row]:
    reader, start = csv.reader(lines, delimiter=dialect.separator, skipinitialspace=True), 0
    for cells in reader:
        yield _Row("".join(lines[start : reader.line_num]), cells + [""] * (dialect.width - len(cells)))
        start = reader.line_num


def _edit(table: _Table, change: Change, spell: Callable[[str], str]) -> None:
    before, after = change
    at, subject = table.dialect.columns.positions, before or after
    assert subject
    rows = table.by_key.pop(subject.key, [])
    table.verdicts.pop(subject.key, None)
    if not rows and after:
        rows, before = [_Row("", [""] * table.dialect.width)], None
        rows[0].cells[at["image"]], rows[0].cells[at["label"]] = (
            as_text(spell(after.image)),
            as_text(after.label),
        )
        table.rows += rows
    ours = {at[name] for name in ("image", "label", "verdict", *CORNERS)}
    for row in rows:
        if not after and not any(cell for n, cell in enumerate(row.cells) if n not in ours):
            row.text = ""
            continue
        verdict = after or subject._replace(answer="")  # a row with a person's own cells is never removed
        row.cells[at["verdict"]] = verdict.answer
        if not before or before.box != verdict.box:
            values = from_corners(np.array([verdict.box]), table.dialect.columns.layout)[0]
            for name, value in zip(CORNERS, values.round(2), strict=True):
                row.cells[at[name]] = f"{value:.10g}".replace(".", table.dialect.decimal)
        line = io.StringIO()
        csv.writer(line, delimiter=table.dialect.separator).writerow(row.cells)
        row.text = line.getvalue().removesuffix("\r\n") + table.line_end
        table.verdicts.pop(verdict.key, None)
        table.enter(row, verdict)
