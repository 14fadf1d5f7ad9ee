"""What every reader returns, and the checks that all formats share."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.messages import pluralize
from ctxdask.formats.compact import bincount32
from ctxdask.fs import Location

MAX_BOXES_PER_IMAGE = 10_000
MAX_COORDINATE = 10**7
TOO_MANY_BOXES = f"is over the limit of {MAX_BOXES_PER_IMAGE:,} boxes for one image; keep the best"

_YES, _NO = ("1", "1.0", "true", "yes", "y"), ("0", "0.0", "false", "no", "n")


@dataclass
class Annotations:
    """One file or folder of boxes, whose image and label columns index its own spellings."""

    place: Location
    format: str  # voc, coco, yolo or csv. YOLO boxes are shares of the image's sides
    images: Sequence[str]
    labels: list[str]
    boxes: Boxes
    notes: list[str] = field(default_factory=list)
    sizes: np.ndarray | None = None  # (images, 2) stated width and height; 0 where none is stated
    verdicts: bool = False  # its images may hold other objects
    named: bool = True  # False: the labels are ids
    names: dict[str, str] = field(default_factory=dict)  # the label names that came with it, by id
    image_ids: list[Any] = field(default_factory=list)  # COCO's, as written, beside `images`
    label_ids: list[Any] = field(default_factory=list)  # and beside `labels`
    only_ids: list[bool] = field(default_factory=list)  # in COCO results, the images that have no file name


def validate_boxes(boxes: Boxes, where: Callable[[int], str], notes: list[str]) -> Boxes:
    """Refuse reversed boxes and non-numbers. Drop empty boxes, which clipping often leaves, with a note."""
    x0, y0, x1, y1 = boxes.box.T
    faults = {
        "the score is missing or not a finite number": ~np.isfinite(boxes.score),
        "a coordinate is missing or not a finite number": ~np.isfinite(boxes.box).all(axis=1),
        f"a coordinate is over the limit of {MAX_COORDINATE:,}": (abs(boxes.box) > MAX_COORDINATE).any(
            axis=1
        ),
        "the box is reversed: its width or height is negative": (x1 < x0) | (y1 < y0),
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
