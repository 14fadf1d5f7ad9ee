"""Every format, declared once, and reading and writing by way of them."""

import glob
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, TextIO

import numpy as np
import pandas as pd

from ctxdask.core.errors import InputError
from ctxdask.formats import coco, csv, megadetector, parquet, voc, yolo
from ctxdask.formats.annotations import Annotations, Files, Piece, encode, in_one_piece
from ctxdask.formats.compact import StringArray, join_stream
from ctxdask.formats.compressed import CODECS
from ctxdask.formats.export import Export, write_table
from ctxdask.formats.json_file import is_json
from ctxdask.formats.names import YAML, keypoint_values, read_names
from ctxdask.formats.unsupported import refuse_known_format
from ctxdask.fs import Location


@dataclass(frozen=True)
class Format:
    """A way to write boxes in files."""

    name: str
    detect: Callable[[Files], bool]
    read: Callable[[Files], Annotations]
    write: Callable[[Export], None] | None = None
    suffixes: tuple[str, ...] = ()  # of its files that each hold many images, in a folder of such files
    relative: bool = False  # its boxes are always shares of the image's sides
    label_ids: str | None = None  # the key in `Split.source_ids` of its labels' ids, if it has any
    covers_folder: bool = False  # an image without a file holds no object, and class ids count from 0
    split: Callable[[Files, int], Iterator[Piece]] = in_one_piece  # into pieces of about so many rows


FORMATS = (  # the first that detects a file reads it
    Format(
        "parquet", parquet.is_parquet, parquet.read_parquet, parquet.write_parquet, (".parquet",),
        split=parquet.split_parquet,
    ),
    Format("megadetector", megadetector.is_megadetector, megadetector.read_megadetector, relative=True),
    Format("coco", is_json, coco.read_coco, coco.write_coco, (".json",), label_ids="categories"),
    Format("voc", voc.is_voc, voc.read_voc, voc.write_voc, split=voc.split_voc),
    Format(
        "yolo", yolo.is_yolo, yolo.read_yolo, yolo.write_yolo, relative=True, label_ids="classes",
        covers_folder=True, split=yolo.split_yolo,
    ),
    Format("csv", csv.is_csv, csv.read_csv, csv.write_csv, (".csv", ".tsv"), split=csv.split_csv),
)  # fmt: skip
WRITERS = {"table": write_table} | {format.name: format.write for format in FORMATS if format.write}
WHOLE_FILE_SUFFIXES = tuple(
    suffix + codec
    for suffix in (*(suffix for format in FORMATS for suffix in format.suffixes), ".jsonl")
    for codec in ("", *CODECS)
)


def write_boxes(
    format: str, batches: Iterable[pd.DataFrame], out: TextIO, *, to: str | None = None,
    source_ids: Mapping[str, Any] | None = None, labels: Sequence[str],
) -> list[str]:  # fmt: skip
    """Write frames like `Export`'s to the file or folder `to`, or else to `out`. Return notes."""
    if format not in WRITERS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(WRITERS)}")
    export = Export(batches, labels, source_ids or {}, out, Location(to) if to else None)
    WRITERS[format](export)
    return export.notes


def read_sources(path: str, scored: bool, images: Location | None, keypoints: int = 0) -> list[Annotations]:
    """Labelled or `scored` boxes from a file, a folder or a glob."""
    parts = [read_files(files, format_of(files)) for files in find_files(path, scored, images, keypoints)]
    return [
        concatenated([parts[n] for n in rows], Location(path)) if len(rows) > 1 else parts[rows[0]]
        for rows in same_source(parts, range(len(parts)))
    ]


def find_files(path: str, scored: bool, images: Location | None, keypoints: int) -> list[Files]:
    """What a path stands for, by what one reader takes. `images` picks the split of a YOLO data set."""
    location = Location(path)
    if scored or not location.name.lower().endswith(YAML):
        return _find(Files(location, scored, keypoint_values=keypoints), images)
    names = read_names(location)
    if images is None:
        raise InputError(
            f"{location}: gives only label names; give the images' folder, which picks the split"
        )
    folder = yolo.sibling_folder(images, "images", "labels") or images
    return _find(Files(folder, False, keypoint_values=keypoint_values(location), names=names), images)


def _find(given: Files, images: Location | None) -> list[Files]:
    location = given.location
    if location.is_folder():
        listings = (_listing(folder) for folder in _label_folders(given, images))
    elif glob.has_magic(location.path) and not location.is_file():
        listings = (_matches(each) for each in [location])
    else:
        return [given]
    for folder, paths in listings:
        if groups := _grouped(replace(given, location=folder), paths):
            return groups
    if given.scored:  # a detector that found nothing writes no file
        return [replace(given, paths=[])]
    raise InputError(f"{location}: holds no VOC, YOLO, COCO, CSV or Parquet file")


def format_of(files: Files) -> Format:
    refuse_known_format(files)
    return next(format for format in FORMATS if format.detect(files))


def read_files(files: Files, format: Format) -> Annotations:
    source = format.read(files)
    source.format, source.relative = format, source.relative or format.relative
    if files.names and not source.named:
        source.names = dict(files.names)
    return source


def _label_folders(given: Files, images: Location | None) -> Iterator[Location]:
    """Where a data set's folder may keep the labels of `images`, best first."""
    root = given.location
    if not given.scored:
        own = [images and yolo.sibling_folder(images, "images", "labels"), images]
        inside = [f for f in own if f and f"{f.path}/".startswith(root.path.rstrip("/") + "/")]
        yield from filter(Location.is_folder, [root / "Annotations", *inside, root / "labels"])
    yield root


def _listing(folder: Location) -> tuple[Location, list[str]]:
    return folder, sorted(file.path for file in folder.walk((".xml", ".txt", *WHOLE_FILE_SUFFIXES)))


def _matches(pattern: Location) -> tuple[Location, list[str]]:
    found = pattern.fs.glob(pattern.path, detail=True)
    files = (path for path, details in found.items() if details["type"] != "directory")
    paths = sorted(path for path in files if not posixpath.basename(path).startswith("."))
    if not paths:
        raise InputError(f"{pattern}: no file matches")
    root = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    return pattern.at(root), [path.removeprefix(root).lstrip("/") for path in paths]


def _grouped(folder: Files, paths: Sequence[str]) -> list[Files]:
    """The files of one image or label each, together; failing those, each file that holds many images."""

    def ending(*suffixes: str) -> list[str]:
        return [path for path in paths if path.lower().endswith(suffixes)]

    xml, text = ending(".xml"), yolo.label_files(folder.location, ending(".txt"))
    whole = [path for path in paths if not path.lower().endswith((".xml", ".txt"))]
    if own := text if folder.scored else (xml or text):
        return [replace(folder, paths=own)]
    if xml and not whole:
        raise InputError(f"{folder.location}: its XML files are truth; detections need scores")
    return [replace(folder, location=folder.location / path) for path in whole]


def same_source(parts: Sequence[Annotations], files: Sequence[int]) -> list[list[int]]:
    """Which parts are one source: those of the same `files`, and neighbouring tables of one kind.

    A folder may hold thousands of tables.
    """

    def kind(number: int) -> Any:
        part = parts[number]
        plain = part.named and not part.image_ids and not part.format.label_ids
        return (part.format, part.layout, part.relative, part.verdicts) if plain else files[number]

    return [list(group) for _, group in groupby(range(len(parts)), kind)]


def concatenated(parts: list[Annotations], location: Location) -> Annotations:
    """The parts of one source, in the memory of the first."""
    images: dict[str, int] = {}
    labels: dict[str, int] = {}
    rows = [encode(part.images, images) for part in parts]
    sizes = np.zeros((len(images), 2), np.float32)
    for part, own in zip(parts, rows, strict=True):
        part.boxes.image[:] = own[part.boxes.image]
        part.boxes.label[:] = encode(part.labels, labels)[part.boxes.label]
        if part.sizes is not None:
            sizes[own] = part.sizes
    joined = parts[0]
    joined.notes = [note for part in parts for note in part.notes]
    joined.boxes = join_stream(vars(part).pop("boxes") for part in parts)  # each is freed once it is copied
    joined.location, joined.images, joined.labels = location, StringArray(images), list(labels)
    joined.sizes = sizes if sizes.any() else None
    return joined
