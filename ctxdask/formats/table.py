"""What CSV and Parquet share: one box a row, in columns that are known by their names."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS, Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import (
    Annotations,
    Layout,
    check_box_count,
    encode,
    from_corners,
    to_corners,
    validate_boxes,
    yes_or_no,
)
from ctxdask.formats.box_scale import are_shares
from ctxdask.formats.compact import StringArray, join_stream
from ctxdask.fs import Location

NUMERIC = (*CORNERS, "score", "width", "height")

_SPELLINGS = {  # in lower case, without spaces or underscores; the first that is present wins
    "image": ("image", "filename", "file", "imagename", "imagepath", "path", "imageid"),
    "label": ("label", "classname", "labelname", "name", "class", "category", "classid", "categoryid"),
    "score": ("score", "confidence", "conf"),
    "width": ("imagewidth", "imgwidth", "width"),
    "height": ("imageheight", "imgheight", "height"),
    "difficult": ("difficult",),
    "ignore": ("ignore",),
    "iscrowd": ("iscrowd", "isgroupof"),
    "verdict": ("verdict",),
}
# A bare x and y are not here: tools mean the corner and the centre by them.
_BOX_SPELLINGS: tuple[tuple[Sequence[str], Layout], ...] = (
    (CORNERS, "corners"),
    (("xmin", "ymin", "xmax", "ymax"), "corners"),
    (("x1", "y1", "x2", "y2"), "corners"),
    (("left", "top", "right", "bottom"), "corners"),
    (("left", "top", "width", "height"), "xywh"),
    (("xmin", "ymin", "width", "height"), "xywh"),
    (("bboxx", "bboxy", "bboxwidth", "bboxheight"), "xywh"),
    (("xcenter", "ycenter", "width", "height"), "cxcywh"),
    (("cx", "cy", "width", "height"), "cxcywh"),
    (("cx", "cy", "w", "h"), "cxcywh"),
)
_FLAGS = {"difficult": Flag.IGNORED, "ignore": Flag.IGNORED, "iscrowd": Flag.CROWD}
_SKIP = 2  # a verdict, beside 0 for no and 1 for yes


@dataclass(frozen=True)
class Columns:
    """Where each known column stands. x0, y0, x1 and y1 are the box's four numbers, in any layout."""

    positions: Mapping[str, int]
    layout: Layout
    lacking: Sequence[str]

    @classmethod
    def of(cls, header: Iterable[str], scored: bool) -> "Columns":
        cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
        spellings, layout = max(_BOX_SPELLINGS, key=lambda known: sum(name in cells for name in known[0]))
        found = {name: cells.index(s) for name, s in zip(CORNERS, spellings, strict=True) if s in cells}
        for name, known in _SPELLINGS.items():
            present = [s for s in known if s in cells and s not in spellings]
            if present and name not in (("verdict", *_FLAGS) if scored else ("score",)):
                found[name] = cells.index(present[0])
        return cls(found, layout, [name for name in _required(scored) if name not in found])

    def require(self, file: Location, what: str, scored: bool) -> None:
        if self.lacking:
            raise InputError(
                f"{file}: expected {what} with {','.join(_required(scored))}; it lacks "
                f"{','.join(self.lacking)}"
            )


def _required(scored: bool) -> list[str]:
    return ["image", "label", *["score"] * scored, *CORNERS]


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table, with the columns under their known names."""

    rows: pd.DataFrame
    where: Callable[[int], str]  # names a row in a message
    decimal: str = "."
    unescape: Callable[[str], str] = field(default=str)

    def refuse(self, bad: np.ndarray, fault: str) -> None:
        if bad.any():
            raise InputError(f"{self.where(int(bad.argmax()))}: {fault}")

    def numbers(self, name: str) -> np.ndarray:
        column = self.rows[name]
        if column.dtype.kind in "fiu":
            return column.to_numpy(float)
        text = column.fillna("").astype(str).str.strip().str.replace("\N{MINUS SIGN}", "-")
        plain = text.str.removesuffix("%")
        if self.decimal == ",":  # a point may then be a mark of thousands, so it is refused
            plain = plain.str.translate(str.maketrans(",.", ".,"))
        values = pd.to_numeric(plain, errors="coerce").to_numpy(float)
        if (bad := np.isnan(values) & (text != "").to_numpy()).any():
            expected = f"a number such as 1234{self.decimal}5"
            self.refuse(bad, f"expected {name} as {expected}, found {text.iloc[bad.argmax()][:40]!r}")
        return np.where(text.str.endswith("%"), values / 100, values)

    def codes(self, name: str, codes: dict[str, int], used: np.ndarray) -> np.ndarray:
        """Each used row's position in `codes`; -1 for a blank."""
        local, distinct = pd.factorize(self.rows[name])
        cells = [cell.strip() for cell in distinct.tolist()]
        present = [code for code in pd.unique(local[used]).tolist() if code >= 0 and cells[code]]
        table = np.full(len(cells) + 1, -1, np.int32)
        table[present] = encode((self.unescape(cells[code]) for code in present), codes)
        return table[local]

    def answers(self, name: str) -> np.ndarray:
        """1 for yes, 0 for no and -1 for a blank, or for Open Images' -1, which is unknown."""
        words: dict[str, int] = {}
        codes = self.codes(name, words, np.ones(len(self.rows), bool))
        special = {"skip": _SKIP} if name == "verdict" else {"-1": -1}
        said = [
            special.get(word.lower()) or yes_or_no(word, f"{self.where(int(np.argmax(codes == n)))}, {name}")
            for word, n in words.items()
        ]
        return np.array([*said, -1], np.int8)[codes]


def read_table(file: Location, columns: Columns, chunks: Iterable[Chunk]) -> Annotations:
    """A row with only an image declares that it holds no object."""
    reader = _Reader(file, columns.layout)
    boxes = join_stream(map(reader.boxes, chunks))
    sizes = np.zeros((len(reader.images), 2), np.float32) if reader.sizes else None
    for images, stated in reader.sizes:
        sizes[images] = stated  # type: ignore[index]
    return Annotations(
        file,
        StringArray(reader.images),
        list(reader.labels),
        boxes,
        reader.notes,
        sizes,
        columns.layout,
        relative=are_shares(boxes.box),
        verdicts="verdict" in columns.positions,
    )


@dataclass
class _Reader:
    file: Location
    layout: Layout
    images: dict[str, int] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    sizes: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)  # some images, and theirs

    def boxes(self, chunk: Chunk) -> Boxes:
        box = to_corners(np.column_stack([chunk.numbers(corner) for corner in CORNERS]), self.layout)
        score = chunk.numbers("score") if "score" in chunk.rows else 0
        flag = np.zeros(len(box), np.uint8)
        for name, value in _FLAGS.items():
            if name in chunk.rows:
                flag[chunk.answers(name) == 1] = value
        used = np.ones(len(box), bool)
        if "verdict" in chunk.rows:
            verdict = chunk.answers("verdict")
            flag[verdict == 0], flag[verdict == _SKIP] = Flag.REJECTED, Flag.IGNORED
            used = verdict >= 0
        image, label = chunk.codes("image", self.images, used), chunk.codes("label", self.labels, used)
        used &= ~(np.isnan(box).all(axis=1) & (np.isnan(score) | ("score" not in chunk.rows)))
        chunk.refuse(used & (image < 0), "the image is blank")
        chunk.refuse(used & (label < 0), "the label is blank")
        kept = np.flatnonzero(used)
        check_box_count(self.file, image[kept], self.images)  # now, and not after millions of rows more
        boxes = Boxes.of(box, label, score, image, flag)[kept]
        if "width" in chunk.rows and "height" in chunk.rows and len(kept):
            self._keep_sizes(np.column_stack([chunk.numbers("width"), chunk.numbers("height")])[kept], boxes)
        return validate_boxes(boxes, lambda n: chunk.where(kept[n]), self.notes)

    def _keep_sizes(self, sizes: np.ndarray, boxes: Boxes) -> None:
        """`width` and `height` are the image's in TensorFlow's tables, and the box's in some others."""
        of_the_box = (abs(from_corners(boxes.box, "xywh")[:, 2:] - sizes) <= 1.5).all(axis=1)
        if of_the_box.mean() < 0.5:
            images, first = np.unique(boxes.image, return_index=True)
            self.sizes.append((images, np.nan_to_num(sizes[first])))
