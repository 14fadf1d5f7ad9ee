"""What every reader is given and returns, and the checks that all formats share."""

import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.messages import pluralize
from ctxdask.formats.compact import bincount32
from ctxdask.formats.compressed import plain_name, read_head
from ctxdask.fs import Location

if TYPE_CHECKING:
    from ctxdask.formats.registry import Format

MAX_BOXES_PER_IMAGE = 10_000
MAX_COORDINATE = 10**7
TOO_MANY_BOXES = f"is over the limit of {MAX_BOXES_PER_IMAGE:,} boxes for one image; keep the best"

Layout = Literal["corners", "xywh", "cxcywh"]

_ROWS_PER_FILE, _BYTES_PER_ROW = 32, 50  # about what reading one costs
_YES, _NO = ("1", "1.0", "true", "yes", "y"), ("0", "0.0", "false", "no", "n")


@dataclass(frozen=True)
class Files:
    """What a reader is given: one file, or the files of one kind below a folder."""

    location: Location
    scored: bool  # detections are wanted, and not truth
    paths: Sequence[str] | None = None  # below `location`; None if that is a file
    keypoint_values: int = 0  # how many numbers follow the box in a YOLO pose row, if that is known
    names: Mapping[str, str] = field(default_factory=dict)  # of its ids, from a data.yaml
    part: Any = None  # which part of one file to read, as its format's `split` gave it

    @property
    def listing(self) -> tuple[Location, Sequence[str]]:
        """A folder, and the files' paths below it."""
        if self.paths is None:
            return self.location.parent, [self.location.name]
        return self.location, self.paths

    @cached_property
    def sample(self) -> tuple[Location, str]:
        """The first file that is not blank, and its start, from which the format is detected."""
        files = [self.location] if self.paths is None else (self.location / path for path in self.paths)
        heads = ((file, read_head(file)) for file in files)
        return next((pair for pair in heads if pair[1]), (self.location, ""))

    @property
    def head(self) -> str:
        return self.sample[1]

    def end_with(self, *suffixes: str) -> bool:
        """Whether the first file's name ends so, before any suffix of compression."""
        name = self.location.name if self.paths is None else "".join(self.paths[:1])
        return plain_name(name).endswith(suffixes)


@dataclass
class Annotations:
    """The boxes of one file or folder. Their image and label columns index the names as it writes them."""

    location: Location
    images: Sequence[str]
    labels: list[str]
    boxes: Boxes
    notes: list[str] = field(default_factory=list)
    sizes: np.ndarray | None = None  # (images, 2) stated width and height; 0 where none is stated
    layout: Layout = "corners"  # how the file wrote each box
    relative: bool = False  # it wrote shares of the image's sides
    verdicts: bool = False  # its images may hold other objects
    named: bool = True  # False: the labels are ids
    names: dict[str, str] = field(default_factory=dict)  # the label names that came with it, by id
    image_ids: list[Any] = field(default_factory=list)  # COCO's, as written, beside `images`
    label_ids: list[Any] = field(default_factory=list)  # and beside `labels`
    only_ids: list[bool] = field(default_factory=list)  # in COCO results, the images that have no file name
    checked: dict[int, set[int]] = field(default_factory=dict)  # LVIS: the labels that an image is whole for
    keypoint_values: int = 0
    counts: np.ndarray | None = None  # of each label's boxes in the whole source, if this is a part of it
    format: "Format" = field(init=False)  # set by the registry

    def label_counts(self) -> np.ndarray:
        return bincount32(self.boxes.label, len(self.labels)) if self.counts is None else self.counts

    def take(self, images: np.ndarray, rows: np.ndarray) -> "Annotations":
        """The part with these `images`, in rising order, and these `rows`, which must be their boxes."""
        part, kept = copy(self), images.tolist()
        boxes = self.boxes[rows]
        part.boxes = replace(boxes, image=np.searchsorted(images, boxes.image).astype(np.int32))
        by_image: tuple[Any, ...] = self.images, self.image_ids, self.only_ids
        part.images, part.image_ids, part.only_ids = ([each[n] for n in kept if each] for each in by_image)
        part.labels = list(self.labels)
        part.sizes = None if self.sizes is None else self.sizes[images]
        part.checked = {new: self.checked[old] for new, old in enumerate(kept) if old in self.checked}
        return part


Piece = tuple[Files, int]  # some of a source that can be read alone, and about how many rows that holds
Placed = tuple[Annotations, np.ndarray]  # with the position of each of its images in a list of images, or -1


def by_image_files(files: Files, rows: int) -> Iterator[Piece]:
    """Split files that each hold one image."""
    folder, paths = files.listing
    step = max(rows // _ROWS_PER_FILE, 1)
    for start in range(0, max(len(paths), 1), step):
        batch = paths[start : start + step]
        yield replace(files, location=folder, paths=batch), _ROWS_PER_FILE * len(batch)


def in_one_piece(files: Files, rows: int) -> Iterator[Piece]:
    folder, paths = files.listing
    yield files, sum(size for size, _ in folder.map(Location.size_and_stamp, paths)) // _BYTES_PER_ROW


def to_corners(values: np.ndarray, layout: Layout) -> np.ndarray:
    """(n, 4) boxes as x0, y0, x1, y1."""
    if layout == "corners":
        return values
    near = values[:, :2] - values[:, 2:] / 2 if layout == "cxcywh" else values[:, :2]
    return np.hstack([near, near + values[:, 2:]])


def from_corners(box: np.ndarray, layout: Layout) -> np.ndarray:
    """The inverse of `to_corners`."""
    if layout == "corners":
        return box
    first = (box[:, :2] + box[:, 2:]) / 2 if layout == "cxcywh" else box[:, :2]
    return np.hstack([first, box[:, 2:] - box[:, :2]])


def validate_boxes(boxes: Boxes, where: Callable[[int], str], notes: list[str]) -> Boxes:
    """Refuse reversed boxes and non-numbers. Drop empty boxes, which clipping often leaves, with a note."""
    x0, y0, x1, y1 = boxes.box.T
    faults = {
        "the score is missing or not a finite number": ~np.isfinite(boxes.score),
        "a coordinate is missing or not a finite number": ~np.isfinite(boxes.box).all(axis=1),
        f"a coordinate is over the limit of {MAX_COORDINATE:,}": (abs(boxes.box) > MAX_COORDINATE).any(
            axis=1
        ),
        "the box is reversed: its width or height is negative, as when sizes stand in place of corners": (
            x1 < x0
        )
        | (y1 < y0),
    }
    for fault, bad in faults.items():
        if bad.any():
            more = f" (and so for {bad.sum() - 1:,} more)" if bad.sum() > 1 else ""
            raise InputError(f"{where(int(bad.argmax()))}: {fault}{more}")
    empty = (x1 == x0) | (y1 == y0)
    if not empty.any():
        return boxes
    notes.append(
        f"left out {pluralize(empty.sum(), 'empty box', 'es')}, the first at {where(int(empty.argmax()))}"
    )
    return boxes[~empty]


def check_box_count(where: Location, image: np.ndarray, names: Iterable[str]) -> None:
    """Check the limit on one image's boxes. `image` holds each box's position in `names`."""
    counts = bincount32(image, image.max(initial=0) + 1)
    if counts.max() > MAX_BOXES_PER_IMAGE:
        name = next(islice(names, int(counts.argmax()), None))
        raise InputError(f"{where}: {name!r} {TOO_MANY_BOXES}")


def normalize_name(name: str) -> str:
    """One spelling of what looks the same: macOS writes é as two characters, and editors no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def label_key(name: str) -> str:
    """What two spellings of one label share, whatever their letter case or width."""
    return unicodedata.normalize("NFKC", name).casefold()


def number(text: str | None, where: str) -> float:
    """A number written with a decimal point or comma."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        raise InputError(f"{where}: expected a number, found {(text or '')[:40]!r}") from None


def numbers(fields: Sequence[str], file: Location, line: int) -> list[float]:
    """The numbers of one line."""
    try:
        return list(map(float, fields))
    except ValueError:
        return [number(text, f"{file}, line {line}") for text in fields]


def yes_or_no(text: str | None, where: str) -> bool | None:
    """A flag or a verdict; None if blank."""
    word = (text or "").strip().lower()
    if word and word not in _YES + _NO:
        raise InputError(f"{where}: expected yes, no, 1, 0 or a blank, found {word[:40]!r}")
    return word in _YES if word else None


def encode(values: Iterable[Any], codes: dict[Any, int]) -> np.ndarray:
    """Each value's position in `codes`, which grows by the values that it lacks."""
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.int32)
