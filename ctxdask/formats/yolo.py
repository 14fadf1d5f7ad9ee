"""YOLO: a text file per image, whose rows are a class and a box in shares of the image's sides.

Ultralytics writes `cx cy width height` or a polygon, then any keypoints, then the score, then a track's id.
"""

import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS, Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.annotations import (
    MAX_BOXES_PER_IMAGE,
    TOO_MANY_BOXES,
    Annotations,
    Files,
    Piece,
    by_image_files,
    from_corners,
    numbers,
    validate_boxes,
)
from ctxdask.formats.box_scale import LARGEST_SHARE
from ctxdask.formats.compressed import read_head
from ctxdask.formats.export import SIZE, Export, Lines, escaped, rows_of, spaced
from ctxdask.formats.names import CLASSES_FILE, keypoint_values_near, read_names
from ctxdask.fs import Location

_NO_SCORE = "has no score; Ultralytics writes it with save_conf=True"
_NOT_LABELS = re.compile(r"(classes|readme\..*|readme)\.txt", re.IGNORECASE)
_PERHAPS_NOT_LABELS = re.compile(
    r"((train|val|valid|validation|test|trainval|default)(20\d\d)?|\w*(labels|names|classes)|licen[cs]e|notes)\.txt",
    re.IGNORECASE,
)
_ROW_OF_NUMBERS = re.compile(r"([ \t,]+[-+.\de]+){4}")
_UNSAFE_IN_FILE_NAME = re.compile(r'^\.|[\x00-\x1f\\/:*?"<>|]')
_SAMPLED_ROWS = 300


def is_yolo(files: Files) -> bool:
    return files.paths is not None and (files.end_with(".txt") or not files.paths)


def label_files(folder: Location, paths: Sequence[str]) -> list[str]:
    """The text files less the lists of images and of names, and the notes, that tools leave among them."""

    def holds_boxes(path: str) -> bool:
        name = path.rpartition("/")[2]
        if not _PERHAPS_NOT_LABELS.fullmatch(name) or _NOT_LABELS.fullmatch(name):
            return not _NOT_LABELS.fullmatch(name)
        return bool(_ROW_OF_NUMBERS.search(read_head(folder / path)[:1000]))

    return list(filter(holds_boxes, paths))


def sibling_folder(folder: Location, part: str, other: str) -> Location | None:
    """Ultralytics' layout: the folder whose path has `other` in place of the last `part`, if it exists."""
    above, found, below = f"/{folder.path}/".rpartition(f"/{part}/")
    sibling = folder.at(f"{above}/{other}/{below}"[1:].rstrip("/"))
    return sibling if found and sibling.is_folder() else None


def read_yolo(files: Files) -> Annotations:
    """Labels or predictions. A polygon gives its bounding box, and keypoints are dropped."""
    folder, paths = files.listing
    keypoints = _keypoint_values(files)
    rows, repeats, tracked = array("d"), 0, False
    for image, text in enumerate(folder.map(Location.read_text, paths)):
        file = folder / paths[image]
        seen = set()
        for position, (line, values) in enumerate(_rows(file, text)):
            if position == MAX_BOXES_PER_IMAGE:
                raise InputError(f"{file}: {TOO_MANY_BOXES}")
            shape, tail = _shape_and_tail(values[1:], files.scored, keypoints)
            if fault := _fault(values, shape, tail, files.scored):
                raise InputError(f"{file}, line {line}: {fault}")
            if files.scored and tuple(values) in seen:  # Ultralytics appends to an earlier run's file
                repeats += 1
                continue
            seen.add(tuple(values))
            tracked |= len(tail) == 2
            rows.extend((*_corners(shape), values[0], tail[0] if files.scored else 0, image, line))
    table = np.frombuffer(rows).reshape(-1, 8)
    ids, label = np.unique(table[:, 4], return_inverse=True)
    boxes = Boxes.of(table[:, :4], label, table[:, 5], table[:, 6])

    def where(n: int) -> str:
        return f"{folder / paths[boxes.image[n]]}, line {table[n, 7]:.0f}"

    if files.scored and not tracked and _are_track_ids(boxes):
        raise InputError(f"{where(0)}: ends in a track's id and {_NO_SCORE}")
    notes = [f"{folder}: left out {pluralize(repeats, 'repeated prediction')}"] * bool(repeats)
    return Annotations(
        folder,
        [path[:-4] for path in paths],
        [f"{i:.0f}" for i in ids],
        validate_boxes(boxes, where, notes),
        notes,
        layout="cxcywh",
        named=False,
        names=read_names(folder / CLASSES_FILE) if len(ids) and (folder / CLASSES_FILE).is_file() else {},
        keypoint_values=keypoints,
    )


def split_yolo(files: Files, rows: int) -> Iterator[Piece]:
    return by_image_files(replace(files, keypoint_values=_keypoint_values(files)), rows)


def _rows(file: Location, text: str) -> Iterator[tuple[int, list[float]]]:
    for line_number, line in enumerate(text.splitlines(), 1):
        if (fields := line.split()) and not fields[0].startswith("#"):
            yield line_number, numbers(fields, file, line_number)


def _shape_and_tail(values: list[float], scored: bool, keypoints: int) -> tuple[list[float], list[float]]:
    """The box or polygon, and the score and track id that follow."""
    if keypoints and 0 <= len(values) - 4 - keypoints <= 1 + scored:
        return values[:4], values[4 + keypoints :]
    ends_in_id = len(values) > 4 and values[-1].is_integer() and values[-1] >= scored
    if not scored:
        return (values[:4], values[4:]) if len(values) == 5 and ends_in_id else (values, [])  # CVAT's tracks
    length = 1 if len(values) % 2 else 2 * ends_in_id
    return values[: len(values) - length], values[len(values) - length :]


def _fault(values: list[float], shape: list[float], tail: list[float], scored: bool) -> str | None:
    if len(shape) < 4 or len(shape) % 2:
        return (
            f"expected `class cx cy width height{' score' * scored}` or a polygon, found {len(values)} values"
        )
    if scored and not tail:
        return _NO_SCORE
    if not values[0].is_integer() or values[0] < 0:
        return f"the class, {values[0]:g}, is not a whole number from 0"
    if not all(abs(value) <= LARGEST_SHARE for value in shape):
        return f"expected shares of the image's sides, from 0 to 1, found {shape[:8]}"
    return None


def _corners(values: list[float]) -> tuple[float, float, float, float]:
    if len(values) > 4:
        return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    x, y, width, height = values
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _are_track_ids(boxes: Boxes) -> bool:
    """Whole numbers that no image repeats, and that start too low or run too high for percentages."""
    score = boxes.score
    if (
        not len(score)
        or not np.isfinite(score).all()
        or (score % 1).any()
        or not 1 <= score.min() < score.max()
    ):
        return False
    if len(np.unique(np.column_stack([boxes.image, score]), axis=0)) < len(score):
        return False
    persist = len(score) >= 5 * len(np.unique(score)) and np.bincount(boxes.image).max() > 1
    return bool(score.min() < 5 or score.max() > 100 or persist)


def _keypoint_values(files: Files) -> int:
    """How many numbers follow a pose row's box: by `kpt_shape`, or else by what the rows look like."""
    folder, paths = files.listing
    if (
        files.keypoint_values
        or max(map(len, map(str.split, files.head.splitlines())), default=0) < 7 + files.scored
    ):
        return files.keypoint_values
    if known := keypoint_values_near(folder):
        return known
    parsed = (row for path in paths for _, row in _rows(folder / path, (folder / path).read_text()))
    rows = [row[1:] for row in islice(parsed, _SAMPLED_ROWS)]
    length = min(map(len, rows), default=0)
    if length < 6 or max(map(len, rows)) > length + files.scored:  # only some rows may be tracked
        return 0
    table = np.array([row[:length] for row in rows])
    tails = (2, 1, 0) if files.scored and not (table[:, -1] % 1).any() else (1, 0) if files.scored else (0,)
    fitting = (
        length - 4 - tail
        for tail in tails
        for dimensions in (3, 2)
        if _are_poses(table[:, :4], table[:, 4 : length - tail], dimensions)
    )
    return next(fitting, 0)


def _are_poses(box: np.ndarray, rest: np.ndarray, dimensions: int) -> bool:
    """Keypoints lie in their box. A polygon's points may seem to, so it takes what no polygon has."""
    if not rest.size or rest.shape[1] % dimensions:
        return False
    if rest.shape[1] == 4 and np.allclose(box[:, :2] + rest[:, :2], box[:, 2:] + rest[:, 2:], atol=0.01):
        return False  # the corners of oriented boxes
    points = rest.reshape(len(rest), -1, dimensions)
    unseen: np.ndarray = np.asarray((points[..., :2] <= 0).all(axis=2))
    if dimensions == 3:
        if np.isin(points[..., 2], (0, 1, 2)).all():  # a label's visibility
            return True
        unseen |= points[..., 2] < 0.5
    offsets = np.where(unseen[..., None], 0, points[..., :2] - box[:, None, :2])
    inside = (abs(offsets) <= 0.6 * box[:, None, 2:]).all(axis=(1, 2))
    # A polygon's first point is never in its middle, and its second is no farther off than all the others.
    low, high = offsets.min(axis=1), offsets.max(axis=1)
    centred = inside & (abs(low + high) < 0.3 * (high - low)).all(axis=1)
    stray = inside & (abs(box[:, 2:] - box[:, :2]) > box[:, 2:] / 2).any(axis=1) & ~unseen.all(axis=1)
    enough = centred.any() or stray.sum() > 1 or points.shape[1] >= 5
    return bool(inside.mean() >= 0.8 and (centred | stray).mean() >= 0.2 and enough)


def write_yolo(export: Export) -> None:
    """A file for each image and classes.txt, or those files' lines, led by the image."""
    classes = export.label_ids("classes", first=0)
    unsized: Counter[str] = Counter()
    predictions = (_prediction_lines(frame, classes, unsized) for frame in export.batches)
    if export.to:
        by_id = {n: escaped(label) for label, n in classes.items()}
        listing = {CLASSES_FILE: [f"{by_id.get(n, n)}\n" for n in range(max(by_id, default=-1) + 1)]}
        files = ({_file_name(image): rows for image, rows in batch.items()} for batch in predictions)
        export.write_folder(chain([listing], files))
    else:
        export.write_lines(predictions, lead=True)
    if unsized:
        export.notes.append(
            f"left out {pluralize(unsized.total(), 'box', 'es')} on {pluralize(len(unsized), 'image')} whose "
            f"size, which YOLO needs, could not be read: {format_names(list(unsized))}"
        )


def _prediction_lines(frame: pd.DataFrame, classes: Mapping[str, int], unsized: Counter[str]) -> Lines:
    sizes = frame[SIZE].to_numpy(float)
    known = sizes.min(axis=1) > 0
    unsized.update(frame["image"][~known])
    shares = from_corners(frame[CORNERS].to_numpy(float)[known] / np.tile(sizes[known], 2), "cxcywh")
    lines: Lines = {}
    for image, label, score, values in rows_of(frame[known], shares):
        lines.setdefault(image, []).append(f"{classes[label]} {spaced(values)} {score!r}\n")
    return lines


def _file_name(image: str) -> str:
    """The image's own name, with percent escapes for whatever could leave the folder or be passed over."""
    parts = [
        _UNSAFE_IN_FILE_NAME.sub(lambda m: f"%{ord(m[0]):02X}", part) for part in image.split("/") if part
    ]
    if _NOT_LABELS.fullmatch(parts[-1] + ".txt"):
        parts[-1] = f"%{ord(parts[-1][0]):02X}{parts[-1][1:]}"
    return "/".join(parts) + ".txt"
