"""PASCAL VOC: XML annotations and the devkit's result files. Pixels count from 1, both ends included."""

import io
import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from urllib.parse import quote, unquote
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import numpy as np
import pandas as pd
from defusedxml import DefusedXmlException, ElementTree

from ctxdask.core.boxes import CORNERS, Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import (
    Annotations,
    Files,
    Piece,
    by_image_files,
    encode,
    in_one_piece,
    number,
    numbers,
    validate_boxes,
    yes_or_no,
)
from ctxdask.formats.box_scale import LARGEST_SHARE
from ctxdask.formats.export import Export, Lines, escaped, rows_of, spaced
from ctxdask.fs import Location

MAX_XML_DEPTH = 32
MAX_XML_ELEMENTS = 300_000
RESULT_FILE = re.compile(r"(?:comp\d+_(?:.*?_)??)?det_[^_]+_(.+)\.txt", re.IGNORECASE)

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_SAVE_AS_UTF_8 = "not UTF-8 text; save it with the encoding UTF-8, and let its first line declare no other"


def from_voc(corners: np.ndarray) -> np.ndarray:
    """Subtract 1 from xmin and ymin. A 0, which many tools write, stays at the edge, as -0.0."""
    near = corners[:, :2]
    return np.hstack([np.where(near == 0, -0.0, (near - 1).round(9)), corners[:, 2:]])


def to_voc(boxes: np.ndarray) -> np.ndarray:
    """The inverse of `from_voc`. The sign of -0.0 recalls a written 0, so -1 has to land just beside it."""
    near = boxes[:, :2]
    written = np.select([(near == 0) & np.signbit(near), near == -1], [0, 1e-9], (near + 1).round(9))
    return np.hstack([written, boxes[:, 2:]])


def is_voc(files: Files) -> bool:
    """Truth is XML. Detections are the devkit's rows of `image score xmin ymin xmax ymax`."""
    if not files.scored:
        return files.end_with(".xml")
    if not files.end_with(".txt"):
        return False
    if any(RESULT_FILE.fullmatch(path.rpartition("/")[2]) for path in files.listing[1]):
        return True
    rows = [line.split() for line in files.head.splitlines()[:20] if not line.startswith("#")]
    try:
        return any(
            max(number(text, "") for text in row[-4:-1]) > LARGEST_SHARE
            for row in rows
            if len(row) == 6 or (len(row) > 6 and not row[0].isdecimal())
        )
    except InputError:
        return False


def read_voc(files: Files) -> Annotations:
    folder, paths = files.listing
    if not files.scored:
        return _read_annotations(folder, paths)
    named = [path for path in paths if RESULT_FILE.fullmatch(path.rpartition("/")[2])]
    return _read_results(folder, named or paths)


def split_voc(files: Files, rows: int) -> Iterator[Piece]:
    return (in_one_piece if files.scored else by_image_files)(files, rows)


def _read_annotations(folder: Location, paths: Sequence[str]) -> Annotations:
    """XML files below a folder. Each file's own name finds its image; `filename` is too often wrong."""
    labels: dict[str, int] = {}
    rows, sizes = array("d"), array("d")
    for image, (size, objects) in enumerate(folder.map(_read_annotation, paths)):
        sizes.extend(size)
        for position, (name, flag, corners) in enumerate(objects, 1):
            rows.extend((*corners, labels.setdefault(name, len(labels)), image, flag, position))
    table = np.array(rows).reshape(-1, 8)
    near = table[:, :2]
    near[(near > 0) & (near < 1)] = 0  # counted from 0, too
    boxes = Boxes.of(from_voc(table[:, :4]), table[:, 4], 0, table[:, 5], table[:, 6])
    notes: list[str] = []
    boxes = validate_boxes(
        boxes, lambda n: f"{folder / paths[boxes.image[n]]}, object {table[n, 7]:.0f}", notes
    )
    images = [path[:-4].rpartition("Annotations/")[2] for path in paths]
    return Annotations(folder, images, list(labels), boxes, notes, np.array(sizes).reshape(-1, 2))


class _BoundedTree(TreeBuilder):
    """Stops at the limits while the file is still being parsed."""

    def __init__(self, file: Location) -> None:
        super().__init__()
        self._file, self._depth, self._elements = file, 0, 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self._depth, self._elements = self._depth + 1, self._elements + 1
        if self._depth > MAX_XML_DEPTH:
            raise InputError(f"{self._file}: nests deeper than the limit of {MAX_XML_DEPTH} levels")
        if self._elements > MAX_XML_ELEMENTS:
            raise InputError(f"{self._file}: is over the limit of {MAX_XML_ELEMENTS:,} XML elements")
        return super().start(tag, {})

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)


def _read_annotation(file: Location) -> tuple[list[float], list[tuple[str, Flag, list[float]]]]:
    data = file.read_bytes()
    try:
        parser = ElementTree.XMLParser(target=_BoundedTree(file))
        root = ElementTree.parse(io.BytesIO(data.lstrip()), parser).getroot()
    except InputError:
        raise
    except DefusedXmlException:
        raise InputError(f"{file}: declares XML entities, of which the limit is 0") from None
    except (ValueError, LookupError):  # it declares an encoding that the parser lacks
        raise InputError(f"{file}: {_SAVE_AS_UTF_8}") from None
    except ParseError as error:
        if "\ufffd" in data.decode(errors="replace"):
            raise InputError(f"{file}: {_SAVE_AS_UTF_8}") from None
        raise InputError(f"{file}: not valid XML: {error}") from None
    assert root is not None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag != "annotation":
        raise InputError(f"{file}: not a VOC annotation: it begins with <{root.tag}>, not <annotation>")
    sides = ((root.findtext(f"size/{side}") or "").strip() or "0" for side in ("width", "height"))
    size = [number(side, f"{file}, size") for side in sides]
    return size, [_read_object(o, f"{file}, object {n}") for n, o in enumerate(root.findall("object"), 1)]


def _read_object(element: Element, where: str) -> tuple[str, Flag, list[float]]:
    name, box = (element.findtext("name") or "").strip(), element.find("bndbox")
    if not name or box is None:
        raise InputError(f"{where}: has no <{'bndbox' if name else 'name'}>")
    difficult = yes_or_no(element.findtext("difficult"), f"{where}, difficult")
    corners = [number(box.findtext(corner), f"{where}, {corner}") for corner in _CORNERS]
    return name, Flag.IGNORED if difficult else Flag.COUNTED, corners


def _read_results(folder: Location, paths: Sequence[str]) -> Annotations:
    """A file per label, comp4_det_test_LABEL.txt or LABEL.txt, of `image score xmin ymin xmax ymax`."""
    images: dict[str, int] = {}
    labels: dict[str, int] = {}
    notes: list[str] = []
    tables = []
    for path in paths:
        file = folder / path
        named = RESULT_FILE.fullmatch(file.name)
        label = unquote(named[1] if named else file.name[:-4])
        if label in labels:
            raise InputError(f"{folder}: several result files are for {label!r}; keep one run's files there")
        tables.append(_read_result_file(file, encode([label], labels)[0], images, notes))
    return Annotations(folder, list(images), list(labels), Boxes.join(tables), notes)


def _read_result_file(file: Location, label: int, images: dict[str, int], notes: list[str]) -> Boxes:
    rows = array("d")
    with file.open_text() as lines:
        for line_number, line in enumerate(lines, 1):
            if not (fields := line.strip().rsplit(None, 5)):
                continue
            if len(fields) < 6:
                raise InputError(f"{file}, line {line_number}: expected `image score xmin ymin xmax ymax`")
            rows.extend((line_number, images.setdefault(fields[0], len(images))))
            rows.extend(numbers(fields[1:], file, line_number))
    table = np.array(rows).reshape(-1, 7)
    boxes = Boxes.of(from_voc(table[:, 3:]), label, table[:, 2], table[:, 1])
    return validate_boxes(boxes, lambda n: f"{file}, line {table[n, 0]:.0f}", notes)


def write_voc(export: Export) -> None:
    """The devkit's result file for each label, or their lines, led by the label if there are several."""
    results = map(_result_lines, export.batches)
    if not export.to:
        export.write_lines(results, lead=len(export.labels) > 1)
        return
    names = {label: f"comp4_det_test_{quote(label, safe=' ')}.txt" for label in export.labels}
    files = ({names[label]: rows for label, rows in batch.items()} for batch in results)
    export.write_folder(chain([{name: [] for name in names.values()}], files))


def _result_lines(frame: pd.DataFrame) -> Lines:
    lines: Lines = {}
    for image, label, score, box in rows_of(frame, to_voc(frame[CORNERS].to_numpy(float))):
        lines.setdefault(label, []).append(f"{escaped(image)} {score!r} {spaced(box)}\n")
    return lines
