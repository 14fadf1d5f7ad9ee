"""Listing a manifest in CSV, as programs and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, takewhile
from typing import NamedTuple

from ctxdask.core.errors import InputError
from ctxdask.core.messages import redact
from ctxdask.formats.compressed import open_binary, plain_name
from ctxdask.formats.file_batch import FileBatch, ListingStep
from ctxdask.formats.image_set import ImageSet
from ctxdask.formats.images import SUFFIXES
from ctxdask.formats.manifest import Columns, Row, files_of, find_columns, names_a_file, no_path_column
from ctxdask.formats.shards import ARCHIVES

STEP_BYTES = 2**22

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 2**16
_MAX_LINE_CHARACTERS = 2**20
_FILE_THEN_CELL = re.compile(
    rf"(?:{'|'.join(map(re.escape, (*SUFFIXES, *ARCHIVES)))})\"?\s*[{_SEPARATORS}]", re.IGNORECASE
)
_HAS_SEPARATOR = re.compile(f'[{_SEPARATORS}"]')


class _Dialect(NamedTuple):
    header_lines: int
    separator: str  # empty for a single column, whose paths may hold any separator without quotes
    columns: Columns
    width: int = 1


@dataclass(frozen=True)
class CsvStep:
    """Reads a small or compressed file, and cuts a large one into runs of lines."""

    images: ImageSet

    def run(self) -> Iterator[FileBatch | ListingStep]:
        file = self.images.source
        with open_binary(file) as stream:
            head = stream.read(_HEAD_BYTES)
        dialect = _find_dialect(self.images, head)
        can_seek = plain_name(file.name) == file.name.lower() and not file.is_web
        if can_seek and b"\n" in head and (version := file.size_and_stamp())[0] > STEP_BYTES:
            yield from self._parts(dialect, version)
            return
        with open_binary(file) as stream, io.TextIOWrapper(stream, "utf-8-sig", newline="") as text:
            yield from files_of(self.images, _rows(self.images, dialect, text, 0), "line")

    def _parts(self, dialect: _Dialect, version: tuple[int, str]) -> Iterator[ListingStep]:
        start, lines = 0, 0
        with self.images.source.open() as file:
            while part := file.read(STEP_BYTES):
                rest = [file.readline(_MAX_LINE_CHARACTERS)]
                quotes = part.count(b'"') + rest[0].count(b'"')
                # An odd number means that a cell goes on in the next line, or else a stray quote.
                while quotes % 2 and len(rest) < 1000:
                    rest.append(file.readline(_MAX_LINE_CHARACTERS))
                    quotes += rest[-1].count(b'"')
                part += b"".join(rest)
                yield _PartStep(self.images, dialect, version, start, start + len(part), lines)
                start, lines = start + len(part), lines + part.count(b"\n")


@dataclass(frozen=True)
class _PartStep:
    images: ImageSet
    dialect: _Dialect
    version: tuple[int, str]
    start: int
    end: int
    lines_before: int

    def run(self) -> Iterator[FileBatch | ListingStep]:
        file = self.images.source
        with file.open(read_ahead=0) as stream:
            stream.seek(self.start)
            content = stream.read(self.end - self.start)
            if file.size_and_stamp() != self.version:
                raise InputError(f"{file}: changed while it was being read. Run again")
            text = io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", newline="")
            yield from files_of(
                self.images, _rows(self.images, self.dialect, text, self.lines_before), "line"
            )


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _find_dialect(images: ImageSet, head: bytes) -> _Dialect:
    if b"\0" in head:
        raise InputError(f"{images}: not UTF-8 text; save it with the encoding UTF-8")
    lines = enumerate(re.split(r"\r\n?|\n", head.decode("utf-8-sig", "replace")), 1)
    filled = list(islice(((n, line) for n, line in lines if line.strip(f' "{_SEPARATORS}')), 50))
    # The header is above the first line that names a file, perhaps below a title.
    first_row = next((at for at, (_, line) in enumerate(filled) if _holds_a_file(line)), None)
    sample = filled[1 if first_row is None else first_row :][:1]
    for number, line in filled[:first_row][:: 1 if first_row is None else -1]:
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            header = _cells(line, separator)
            if columns := find_columns(header, _cells(sample[0][1], separator) if sample else []):
                return _Dialect(number, separator if len(header) > 1 else "", columns, len(header))
    if sample and _FILE_THEN_CELL.search(sample[0][1].strip().rstrip(_SEPARATORS)):
        line = filled[0][1]
        raise no_path_column(images, _cells(redact(line), max(_SEPARATORS, key=line.count)))
    # Above the first file, only a line without a folder or an extension is a heading.
    headings = takewhile(lambda each: not re.search(r"[/\\]|\.\w+\W*$", each[1]), filled[: first_row or 0])
    return _Dialect(max((number for number, _ in headings), default=0), "", Columns(0))


def _holds_a_file(line: str) -> bool:
    return names_a_file(line.strip(' "')) or bool(_FILE_THEN_CELL.search(line))


def _rows(images: ImageSet, dialect: _Dialect, text: io.TextIOWrapper, lines_before: int) -> Iterator[Row]:
    def refuse(number: int, fault: object) -> InputError:
        return InputError(f"{images}, line {number}: {fault}")

    skipped = 0 if lines_before else dialect.header_lines
    lines: Iterable[str] = islice(iter(partial(text.readline, _MAX_LINE_CHARACTERS), ""), skipped, None)
    before = lines_before + skipped
    if not dialect.separator:
        for number, line in enumerate(lines, before + 1):
            if _HAS_SEPARATOR.search(line):
                line = line.strip().strip(_SEPARATORS)
                if len(line) > 1 and line[0] == line[-1] == '"' and '"' not in line[1:-1].replace('""', ""):
                    line = line[1:-1].replace('""', '"')
                elif _FILE_THEN_CELL.search(line):
                    raise refuse(number, "more than one cell; a header must name the column `path` or `url`")
            yield number, line, "", ""
        return
    (path, size, stamp), width = dialect.columns, dialect.width
    reader = csv.reader(lines, delimiter=dialect.separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise refuse(before + reader.line_num, "more cells than the header has")
                cells += [""] * (width - len(cells))
            yield (
                before + reader.line_num,
                cells[path],
                "" if size is None else cells[size],
                "" if stamp is None else cells[stamp],
            )
    except csv.Error as error:
        raise refuse(before + reader.line_num, f"{error}; is a quote left open?") from None
