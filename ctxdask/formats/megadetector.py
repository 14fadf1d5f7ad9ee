"""MegaDetector's output: for each file, boxes of x, y, width and height in shares of the image's sides."""

import re

import msgspec
import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.annotations import Annotations, Files, encode, to_corners, validate_boxes
from ctxdask.formats.compact import StringArray
from ctxdask.formats.json_file import Id, box_array, decode_json, id_text, is_json

_KEYS = re.compile(r'"detection_categories"\s*:|"file"\s*:[^{}]*"(detections|failure)"\s*:')


class _Detection(msgspec.Struct, gc=False):
    category: Id
    conf: float
    bbox: tuple[float, float, float, float]


class _Frame(msgspec.Struct, gc=False):
    file: str
    detections: list[_Detection] | None = None
    failure: str | None = None
    width: float | None = None
    height: float | None = None


class _Output(msgspec.Struct):
    images: list[_Frame]
    detection_categories: dict[str, str]


def is_megadetector(files: Files) -> bool:
    return is_json(files) and files.head.startswith("{") and bool(_KEYS.search(files.head))


def read_megadetector(files: Files) -> Annotations:
    """Its detections, under its own categories. A classifier's species are not read."""
    file = files.location
    if not files.scored:
        raise InputError(f"{file}: MegaDetector's output holds detections, not truth")
    output = decode_json(file, _Output, "MegaDetector")
    names = {key: name.strip() for key, name in output.detection_categories.items()}
    # By the format's rules, a category that is not listed is no detection.
    found = [
        [row for row in image.detections or () if id_text(row.category) in names] for image in output.images
    ]
    rows = [row for own in found for row in own]
    labels: dict[str, int] = {}
    boxes = Boxes.of(
        to_corners(box_array([row.bbox for row in rows]), "xywh"),
        encode((names[id_text(row.category)] for row in rows), labels),
        [row.conf for row in rows],
        np.repeat(np.arange(len(found)), [len(own) for own in found]),
    )
    images, notes = StringArray(image.file for image in output.images), []
    if unlisted := sum(len(image.detections or ()) for image in output.images) - len(rows):
        notes.append(
            f"{file}: left out {pluralize(unlisted, 'detection')} of a category that it does not list"
        )
    if failed := [image.file for image in output.images if image.failure]:
        notes.append(
            f"{file}: MegaDetector failed on {pluralize(len(failed), 'image')}: {format_names(failed)}"
        )
    valid = validate_boxes(boxes, lambda n: f"{file}, {images[boxes.image[n]]!r}", notes)
    sizes = np.array([(image.width or 0, image.height or 0) for image in output.images]).reshape(-1, 2)
    return Annotations(file, images, list(labels), valid, notes, sizes, "xywh", names=names)
