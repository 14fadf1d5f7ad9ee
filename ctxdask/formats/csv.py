"""CSV: one box a row, under a header that names the columns."""

import csv
import re
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS, Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Annotations, check_box_count, encode, validate_boxes, yes_or_no
from ctxdask.formats.compact import StringArray, join_stream
from ctxdask.fs import Location

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_SURE_DECIMAL_MARK = re.compile(r"(?<=\b0)[.,]|(?<=\d\d)[.,]|[.,](?!\d{3}\b)")
_CHUNK_CELLS = 800_000
_SPELLINGS = {  # in lower case, without spaces or underscores; the first that is present wins
    "image": ("image", "filename", "file", "imagename", "imagepath", "path", "imageid"),
    "label": ("label", "classname", "labelname", "name", "class", "category"),
    "score": ("score", "confidence", "conf"),
    "difficult": ("difficult",),
    "ignore": ("ignore",),
    "iscrowd": ("iscrowd",),
    "verdict": ("verdict",),
}
_CORNER_SPELLINGS = (
    CORNERS,
    ("xmin", "ymin", "xmax", "ymax"),
    ("x1", "y1", "x2", "y2"),
    ("left", "top", "right", "bottom"),
)
_FLAGS = {"difficult": Flag.IGNORED, "ignore": Flag.IGNORED, "iscrowd": Flag.CROWD}


def as_text(cell: str) -> str:
    """The cell behind an apostrophe, if a spreadsheet would run it as a formula. The reader removes that."""
    return "'" + cell if _FORMULA.match(cell) else cell


@dataclass(frozen=True)
class _Layout:
    line: int  # the header's
    separator: str
    width: int
    columns: dict[str, int]
    decimal: str = "."


def read_csv(file: Location, *, scored: bool) -> Annotations:
    """Truth, or with `scored` detections. A row with only an image declares that it holds no object."""
    layout = _find_layout(file, scored)
    images: dict[str, int] = {}
    labels: dict[str, int] = {}
    notes: list[str] = []
    text = {at: object for name, at in layout.columns.items() if name not in (*CORNERS, "score")}
    with file.open_text() as lines:
        for _ in range(layout.line):
            next(lines)
        try:
            with pd.read_csv(
                lines, sep=layout.separator, decimal=layout.decimal, header=None,
                names=range(layout.width + 1), dtype=text, keep_default_na=False, na_values=[""],
                skip_blank_lines=False, skipinitialspace=True, low_memory=False,
                chunksize=_CHUNK_CELLS // (layout.width + 1),
            ) as chunks:  # fmt: skip
                boxes = join_stream(
                    _Chunk(file, layout, rows).boxes(images, labels, notes) for rows in chunks
                )
        except pd.errors.ParserError as error:
            at = re.search(r"in line (\d+)", str(error))
            where = f"{file}, line {int(at[1]) + layout.line}" if at else file
            raise InputError(f"{where}: {'more cells than the header has' if at else error}") from None
    return Annotations(
        file, "csv", StringArray(images), list(labels), boxes, notes, verdicts="verdict" in layout.columns
    )


def _find_layout(file: Location, scored: bool) -> _Layout:
    with file.open_text() as text:
        head = text.read(2**16).split("\n")
    wanted = ["image", "label", *["score"] * scored, *CORNERS]
    layouts = (_as_header(line, n, mark) for n, line in enumerate(head[:50], 1) for mark in ",;\t|")
    layout = max(layouts, key=lambda layout: sum(name in layout.columns for name in wanted))
    if lacking := [name for name in wanted if name not in layout.columns]:
        raise InputError(
            f"{file}: expected a CSV header with {','.join(wanted)}; it lacks {','.join(lacking)}"
        )
    columns = {
        name: at for name, at in layout.columns.items() if (name in wanted if scored else name != "score")
    }
    numeric = [at for name, at in columns.items() if name in (*CORNERS, "score")]
    rows = islice(csv.reader(head, delimiter=layout.separator), layout.line, None)
    cells = " ".join(row[at] for row in rows for at in numeric if at < len(row))
    # 1,234 and 1.234 could each be a thousand. If no other number shows the decimal mark, the separator
    # decides, and a number with the other mark is refused.
    marks = set(_SURE_DECIMAL_MARK.findall(cells))
    comma = "." not in marks and ("," in marks or layout.separator == ";")
    return replace(layout, columns=columns, decimal="," if comma else ".")


def _as_header(line: str, number: int, separator: str) -> _Layout:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    columns = {name: cells.index(s) for name, known in _SPELLINGS.items() for s in known[::-1] if s in cells}
    corners = max(_CORNER_SPELLINGS, key=lambda names: sum(name in cells for name in names))
    columns |= {name: cells.index(s) for name, s in zip(CORNERS, corners, strict=True) if s in cells}
    return _Layout(number, separator, len(cells), columns)


@dataclass(frozen=True)
class _Chunk:
    file: Location
    layout: _Layout
    rows: pd.DataFrame

    def boxes(self, images: dict[str, int], labels: dict[str, int], notes: list[str]) -> Boxes:
        # pandas makes an index of the first cells when the very first row is too long.
        too_long = self.rows[self.layout.width].notna() | (not isinstance(self.rows.index, pd.RangeIndex))
        self.refuse(too_long.to_numpy(), "more cells than the header has")
        box = np.column_stack([self.numbers(corner) for corner in CORNERS])
        score = self.numbers("score") if "score" in self.layout.columns else 0
        flag = np.zeros(len(box), np.uint8)
        for name, value in _FLAGS.items():
            if name in self.layout.columns:
                flag[self.answers(name) == 1] = value
        used = np.ones(len(box), bool)
        if "verdict" in self.layout.columns:
            verdict = self.answers("verdict")
            flag[verdict == 0] = Flag.REJECTED
            used = verdict >= 0
        image, label = self.codes("image", images, used), self.codes("label", labels, used)
        used &= ~(np.isnan(box).all(axis=1) & (np.isnan(score) | ("score" not in self.layout.columns)))
        self.refuse(used & (image < 0), "the image is blank")
        self.refuse(used & (label < 0), "the label is blank")
        kept = np.flatnonzero(used)
        check_box_count(self.file, image[kept], images)  # now, and not after millions of rows more
        return validate_boxes(
            Boxes.of(box, label, score, image, flag)[kept], lambda n: self.where(kept[n]), notes
        )

    def where(self, row: int) -> str:
        first = self.rows.index.start if isinstance(self.rows.index, pd.RangeIndex) else 0
        return f"{self.file}, line {self.layout.line + first + row + 1}"

    def refuse(self, bad: np.ndarray, fault: str) -> None:
        if bad.any():
            raise InputError(f"{self.where(int(bad.argmax()))}: {fault}")

    def numbers(self, name: str) -> np.ndarray:
        column = self.rows[self.layout.columns[name]]
        if column.dtype.kind in "fiu":
            return column.to_numpy(float)
        text = column.fillna("").astype(str).str.strip().str.replace("\N{MINUS SIGN}", "-")
        plain = text.str.removesuffix("%")
        if self.layout.decimal == ",":  # a point may then be a mark of thousands, so it is refused
            plain = plain.str.translate(str.maketrans(",.", ".,"))
        values = pd.to_numeric(plain, errors="coerce").to_numpy(float)
        if (bad := np.isnan(values) & (text != "").to_numpy()).any():
            expected = f"a number such as 1234{self.layout.decimal}5"
            self.refuse(bad, f"expected {name} as {expected}, found {text.iloc[bad.argmax()][:40]!r}")
        return np.where(text.str.endswith("%"), values / 100, values)

    def codes(self, name: str, codes: dict[str, int], used: np.ndarray) -> np.ndarray:
        """Each used row's position in `codes`; -1 for a blank."""
        local, distinct = pd.factorize(self.rows[self.layout.columns[name]].to_numpy())
        cells = [cell.strip() for cell in distinct.tolist()]
        present = [code for code in pd.unique(local[used]).tolist() if code >= 0 and cells[code]]
        texts = (cells[code] for code in present)
        table = np.full(len(cells) + 1, -1, np.int32)
        table[present] = encode((t[1:] if t[0] == "'" and _FORMULA.match(t) else t for t in texts), codes)
        return table[local]

    def answers(self, name: str) -> np.ndarray:
        """1 for yes, 0 for no and -1 for a blank."""
        words: dict[str, int] = {}
        codes = self.codes(name, words, np.ones(len(self.rows), bool))
        said = [yes_or_no(w, f"{self.where(int(np.argmax(codes == n)))}, {name}") for w, n in words.items()]
        return np.array([*said, -1], np.int8)[codes]
