"""CSV, as programs and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import NamedTuple, TextIO

import pandas as pd

from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Annotations, Files, Piece
from ctxdask.formats.compressed import open_text
from ctxdask.formats.export import Export
from ctxdask.formats.table import NUMERIC, Chunk, Columns, read_table
from ctxdask.fs import Location

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SURE_DECIMAL_MARK = re.compile(r"(?<=\b0)[.,]|(?<=\d\d)[.,]|[.,](?!\d{3}\b)")
_CHUNK_CELLS = 800_000
_CHARACTERS_PER_ROW = 40
_MOST_LINES_IN_A_CELL = 10_000


def as_text(cell: str) -> str:
    """The cell behind an apostrophe, if a spreadsheet would run it as a formula. The reader removes that."""
    return "'" + cell if _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell[0] == "'" and _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class Dialect:
    line: int  # the header's
    separator: str
    width: int
    columns: Columns
    decimal: str = "."


def is_csv(files: Files) -> bool:
    """Any one file that no other format claims."""
    return files.paths is None


class _Lines(NamedTuple):
    """Whole rows of a file."""

    dialect: Dialect
    after: int  # lines of the file
    text: str


def read_csv(files: Files) -> Annotations:
    if lines := files.part:
        dialect, text = replace(lines.dialect, line=lines.after), io.StringIO(lines.text)
        return read_table(files.location, dialect.columns, _chunks(files.location, dialect, text))
    dialect = find_dialect(files.location, files.scored)
    with _body(files.location, dialect) as body:
        return read_table(files.location, dialect.columns, _chunks(files.location, dialect, body))


def split_csv(files: Files, rows: int) -> Iterator[Piece]:
    """The text itself, since a compressed file cannot be entered in the middle."""
    dialect = find_dialect(files.location, files.scored)
    with _body(files.location, dialect) as body:
        after, size = dialect.line, rows * _CHARACTERS_PER_ROW
        while (text := body.read(size) + body.readline()) or after == dialect.line:
            # A quoted cell may hold a line break. After a stray quote, the cut is made somewhat later.
            quotes, rest = text.count('"'), [text]
            while quotes % 2 and len(rest) < _MOST_LINES_IN_A_CELL and (line := body.readline()):
                quotes += line.count('"')
                rest.append(line)
            lines = _Lines(dialect, after, "".join(rest))
            count = max(lines.text.count("\n"), 1)
            yield replace(files, part=lines), count
            after += count


@contextmanager
def _body(file: Location, dialect: Dialect) -> Iterator[TextIO]:
    with open_text(file) as lines:
        for _ in range(dialect.line):
            next(lines)
        yield lines


def _chunks(file: Location, dialect: Dialect, lines: TextIO) -> Iterator[Chunk]:
    def where(first: int, row: int) -> str:
        return f"{file}, line {dialect.line + first + row + 1}"

    names = {at: name for name, at in dialect.columns.positions.items()}
    texts = {at: object for at in names if names[at] not in NUMERIC}
    try:
        with pd.read_csv(
            lines, sep=dialect.separator, decimal=dialect.decimal, header=None,
            names=range(dialect.width + 1), dtype=texts,
            keep_default_na=False, na_values=[""], skip_blank_lines=False, skipinitialspace=True,
            low_memory=False, chunksize=_CHUNK_CELLS // (dialect.width + 1),
        ) as frames:  # fmt: skip
            for rows in frames:
                # pandas makes an index of the first cells when the very first row is too long.
                first = rows.index.start if isinstance(rows.index, pd.RangeIndex) else None
                chunk = Chunk(
                    rows.rename(columns=names), partial(where, first or 0), dialect.decimal, unescape
                )
                too_long = rows[dialect.width].notna() | (first is None)
                chunk.refuse(too_long.to_numpy(), "more cells than the header has")
                yield chunk
    except pd.errors.ParserError as error:
        if at := re.search(r"in line (\d+)", str(error)):
            raise InputError(f"{where(0, int(at[1]) - 1)}: more cells than the header has") from None
        raise InputError(f"{file}: {error}") from None


def find_dialect(file: Location, scored: bool) -> Dialect:
    with open_text(file) as text:
        head = text.read(2**16).split("\n")
    headers = (_as_header(line, n, mark, scored) for n, line in enumerate(head[:50], 1) for mark in ",;\t|")
    dialect = min(headers, key=lambda dialect: len(dialect.columns.lacking))
    dialect.columns.require(file, "a CSV header", scored)
    numeric = [at for name, at in dialect.columns.positions.items() if name in NUMERIC]
    rows = islice(csv.reader(head, delimiter=dialect.separator), dialect.line, None)
    cells = " ".join(row[at] for row in rows for at in numeric if at < len(row))
    # 1,234 and 1.234 could each be a thousand. If no other number shows the decimal mark, the separator
    # decides, and a number with the other mark is refused.
    marks = set(_SURE_DECIMAL_MARK.findall(cells))
    comma = "." not in marks and ("," in marks or dialect.separator == ";")
    return replace(dialect, decimal="," if comma else ".")


def _as_header(line: str, number: int, separator: str, scored: bool) -> Dialect:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return Dialect(number, separator, len(cells), Columns.of(cells, scored))


def write_csv(export: Export) -> None:
    with export.open_text() as out:
        for n, frame in enumerate(export.shown()):
            text = {name: frame[name].map(as_text) for name in ("image", "label")}
            header = n == 0 and [as_text(str(name)) for name in frame]
            frame.assign(**text).to_csv(out, index=False, header=header, lineterminator="\n")
