"""YOLO: one text file per image, of `class cx cy width height [score]` in shares of the image's sides."""

from array import array
from collections.abc import Sequence

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import (
    MAX_BOXES_PER_IMAGE,
    TOO_MANY_BOXES,
    Annotations,
    numbers,
    validate_boxes,
)
from ctxdask.formats.box_scale import LARGEST_SHARE
from ctxdask.formats.names import read_names
from ctxdask.fs import Location

CLASSES_FILE = "classes.txt"


def holds_boxes(path: str) -> bool:
    """False for the other text files that tools leave among label files."""
    name = path.rpartition("/")[2].lower()
    return name != CLASSES_FILE and not name.startswith("readme.")


def sibling_folder(place: Location, part: str, other: str) -> Location | None:
    """Ultralytics' layout: the folder whose path has `other` in place of the last `part`, if it exists."""
    above, found, below = f"/{place.path}/".rpartition(f"/{part}/")
    folder = place.at(f"{above}/{other}/{below}"[1:].rstrip("/"))
    return folder if found and folder.is_folder() else None


def read_yolo(folder: Location, paths: Sequence[str], *, scored: bool) -> Annotations:
    """Labels, or with `scored` predictions. A polygon gives its bounding box."""
    rows = array("d")
    for image, text in enumerate(folder.map(Location.read_text, paths)):
        file, limit = folder / paths[image], len(rows) + 8 * MAX_BOXES_PER_IMAGE
        for line_number, line in enumerate(text.splitlines(), 1):
            if (fields := line.split()) and not fields[0].startswith("#"):
                values = numbers(fields, file, line_number)
                if fault := _fault(values, scored):
                    raise InputError(f"{file}, line {line_number}: {fault}")
                if len(rows) == limit:
                    raise InputError(f"{file}: {TOO_MANY_BOXES}")
                score = values.pop() if scored else 0
                rows.extend((*_corners(values[1:]), values[0], score, image, line_number))
    table = np.frombuffer(rows).reshape(-1, 8)
    ids, label = np.unique(table[:, 4], return_inverse=True)
    boxes = Boxes.of(table[:, :4], label, table[:, 5], table[:, 6])
    source = Annotations(
        folder, "yolo", [path[:-4] for path in paths], [f"{i:.0f}" for i in ids], boxes, named=False
    )
    source.boxes = validate_boxes(
        boxes, lambda n: f"{folder / paths[boxes.image[n]]}, line {table[n, 7]:.0f}", source.notes
    )
    if source.labels and (folder / CLASSES_FILE).is_file():
        source.names = read_names(folder / CLASSES_FILE)
    return source


def _fault(values: list[float], scored: bool) -> str | None:
    coordinates = values[1 : len(values) - scored]
    if scored and len(values) == 5:
        return "has no score; Ultralytics writes it with save_conf=True"
    if len(coordinates) < 4 or len(coordinates) % 2:
        return (
            f"expected `class cx cy width height{' score' * scored}` or a polygon, found {len(values)} values"
        )
    if not values[0].is_integer() or values[0] < 0:
        return f"the class, {values[0]:g}, is not a whole number from 0"
    if not all(abs(value) <= LARGEST_SHARE for value in coordinates):
        return f"expected shares of the image's sides, from 0 to 1, found {coordinates[:8]}"
    return None


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
