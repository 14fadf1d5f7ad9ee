"""COCO JSON: a data set with images, annotations and categories, or a list of results."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Annotations, encode, validate_boxes
from ctxdask.fs import MAX_WHOLE_FILE_BYTES, Location

Id = int | float | str


class _Entry(msgspec.Struct, gc=False):
    id: Id


class _Image(_Entry):
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _Category(_Entry):
    name: Id


class _Box(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    score: float = np.nan
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    file_name: str | None = None  # Ultralytics' results, and ours where the source had no ids
    category_name: str | None = None


class _DataSet(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Box] = []


def read_coco(file: Location, *, scored: bool) -> Annotations:
    """Truth, or with `scored` detections: a list of results, or a data set whose annotations have scores."""
    content = _decode(file)
    if isinstance(content, list) and not scored:
        raise InputError(f"{file}: a list of COCO results, not truth, which has `images` and `categories`")
    rows = content if isinstance(content, list) else content.annotations
    kind = "result" if isinstance(content, list) else "annotation"
    image, image_ids = _distinct([row.image_id for row in rows])
    label, label_ids = _distinct([row.category_id for row in rows])
    box = np.fromiter(chain.from_iterable([row.bbox for row in rows]), float, 4 * len(rows)).reshape(-1, 4)
    box[:, 2:] += box[:, :2]
    if scored:
        boxes = Boxes.of(box, label, [row.score for row in rows], image)
    else:
        flags = [Flag.CROWD if row.iscrowd else Flag.IGNORED if row.ignore else Flag.COUNTED for row in rows]
        boxes = Boxes.of(box, label, 0, image, flags)
    source = Annotations(file, "coco", [], [], boxes, image_ids=image_ids, label_ids=label_ids)
    if isinstance(content, list):
        _name_results(source, rows)
    else:
        _name_data_set(source, content)
    source.boxes = validate_boxes(
        boxes, lambda n: f"{file}, {kind} {n + 1} (image_id {rows[n].image_id!r})", source.notes
    )
    return source


def read_categories(file: Location) -> dict[str, str]:
    """A data set's label names by id."""
    content = _decode(file)
    if isinstance(content, list):
        raise InputError(f"{file}: has no `categories` to take names from")
    return {id_text(category.id): id_text(category.name) for category in content.categories}


def id_text(value: Id) -> str:
    """One spelling for 5, 5.0 and "5"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _decode(file: Location) -> Any:
    text = file.read_text(MAX_WHOLE_FILE_BYTES)
    try:
        return msgspec.json.decode(text, type=_DataSet | list[_Box], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: not COCO JSON: {error}") from None
    except msgspec.DecodeError as error:
        if not (at := re.search(r"byte (\d+)", str(error))):
            raise InputError(f"{file}: {error}; the JSON is incomplete") from None
        data, offset = text.encode(), int(at[1])
        line, near = data.count(b"\n", 0, offset) + 1, data[offset : offset + 20].decode(errors="ignore")
        raise InputError(f"{file}, line {line}: {error}, at {near!r}") from None
    except RecursionError:
        raise InputError(f"{file}: nests deeper than the limit of the JSON parser") from None


def _distinct(ids: Sequence[Id]) -> tuple[np.ndarray, list[Id]]:
    codes: dict[Id, int] = {}
    return encode(ids, codes), list(codes)


def _name_results(source: Annotations, rows: Sequence[_Box]) -> None:
    of_image = [rows[n] for n in np.unique(source.boxes.image, return_index=True)[1]]
    of_label = [rows[n] for n in np.unique(source.boxes.label, return_index=True)[1]]
    source.images = [row.file_name or id_text(row.image_id) for row in of_image]
    source.only_ids = [not row.file_name for row in of_image]
    source.labels = [id_text(row.category_id) for row in of_label]
    source.names = {id_text(row.category_id): row.category_name for row in of_label if row.category_name}
    source.named = False


def _name_data_set(source: Annotations, content: _DataSet) -> None:
    """Renumber the boxes by the data set's own lists, which also hold the images without a box."""
    for column, used, listed, noun in (
        (source.boxes.image, source.image_ids, content.images, "images"),
        (source.boxes.label, source.label_ids, content.categories, "categories"),
    ):
        positions: dict[str, int] = {}
        for position, entry in enumerate(listed):
            if positions.setdefault(id_text(entry.id), position) != position:
                raise InputError(f"{source.place}: two of its `{noun}` have the id {entry.id!r}")
        if lacking := [value for value in used if id_text(value) not in positions]:
            raise InputError(f"{source.place}: an annotation has the id {lacking[0]!r}, which `{noun}` lacks")
        column[:] = np.array([positions[id_text(value)] for value in used], np.int32)[column]
        used[:] = [entry.id for entry in listed]
    source.images = [
        i.file_name or (i.coco_url or "").rpartition("/")[2] or id_text(i.id) for i in content.images
    ]
    source.sizes = np.array([(image.width or 0, image.height or 0) for image in content.images]).reshape(
        -1, 2
    )
    source.labels = [id_text(category.name) for category in content.categories]
    source.names = dict(zip(map(id_text, source.label_ids), source.labels, strict=True))
