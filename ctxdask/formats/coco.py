"""COCO JSON: a data set, also as LVIS, CVAT and COCO Camera Traps extend it, or a list of results."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from ctxdask.core.boxes import CORNERS, Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.annotations import Annotations, Files, encode, from_corners, to_corners, validate_boxes
from ctxdask.formats.export import Export, rows_of
from ctxdask.formats.json_file import Id, box_array, decode_json, id_text
from ctxdask.fs import Location

_EMPTY = ("empty", "blank", "background", "none", "false trigger", "misfire")  # categories of no object


class _Entry(msgspec.Struct, gc=False):
    id: Id


class _Image(_Entry):
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    corrupt: bool | None = None  # Camera Traps
    neg_category_ids: list[Id] | None = None  # LVIS
    not_exhaustive_category_ids: list[Id] | None = None

    @property
    def name(self) -> str:
        return self.file_name or (self.coco_url or "").rpartition("/")[2] or id_text(self.id)


class _Category(_Entry):
    name: Id
    supercategory: Any = None


class _ScoredAnnotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float] | None = None
    score: float = np.nan
    poly: tuple[float, ...] | None = None  # Ultralytics' oriented boxes
    file_name: str | None = None  # Ultralytics', and ours where the source had no ids
    category_name: str | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    score: float = np.nan
    iscrowd: bool | float | None = None
    ignore: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # parsed only where there is no box
    attributes: Any = None


class _DataSet(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def read_coco(files: Files) -> Annotations:
    """Truth, or detections: a list of results, or a data set whose annotations have scores."""
    content = decode_json(files.location, _DataSet | list[_ScoredAnnotation], "COCO")
    if not isinstance(content, list):
        return _read_data_set(files.location, content, files.scored)
    if not files.scored:
        raise InputError(
            f"{files.location}: a list of COCO results, not truth, which has `images` and `categories`"
        )
    return _read_results(files.location, content)


def read_categories(file: Location) -> dict[str, str]:
    """A data set's label names by id."""
    content = decode_json(file, _DataSet | list[_ScoredAnnotation], "COCO")
    if isinstance(content, list):
        raise InputError(f"{file}: has no `categories` to take names from")
    return _class_names(content)


def _class_names(content: _DataSet) -> dict[str, str]:
    """Roboflow's category 0 is the data set's own name, under which all the others stand."""
    names = {id_text(category.id): id_text(category.name) for category in content.categories}
    parents = {str(category.supercategory) for category in content.categories if id_text(category.id) != "0"}
    if parents == {names.get("0")} and not any(
        id_text(row.category_id) == "0" for row in content.annotations
    ):
        del names["0"]
    return names


def _distinct(ids: Sequence[Any]) -> tuple[np.ndarray, list[Any]]:
    codes: dict[Any, int] = {}
    return encode(ids, codes), list(codes)


def _bounds(points: Sequence[float]) -> tuple[float, float, float, float]:
    """A polygon's bounding box as x, y, width and height; NaN without one."""
    if len(points) < 6:
        return (np.nan,) * 4
    x, y = min(points[::2]), min(points[1::2])
    return x, y, max(points[::2]) - x, max(points[1::2]) - y


def _read_results(file: Location, rows: Sequence[_ScoredAnnotation]) -> Annotations:
    # Ultralytics gives 007.jpg and 7.png the same id, so a file's name goes first.
    image = _distinct([(row.file_name,) if row.file_name else row.image_id for row in rows])[0]
    label, label_ids = _distinct([row.category_id for row in rows])
    of_image, of_label = ([rows[n] for n in np.unique(c, return_index=True)[1]] for c in (image, label))
    box = to_corners(box_array([row.bbox or _bounds(row.poly or ()) for row in rows]), "xywh")
    notes: list[str] = []
    boxes = validate_boxes(
        Boxes.of(box, label, [row.score for row in rows], image),
        lambda n: f"{file}, result {n + 1} (image_id {rows[n].image_id!r})",
        notes,
    )
    return Annotations(
        file,
        [row.file_name or id_text(row.image_id) for row in of_image],
        list(map(id_text, label_ids)),
        boxes,
        notes,
        layout="xywh",
        named=False,
        names={id_text(row.category_id): row.category_name for row in of_label if row.category_name},
        image_ids=[row.image_id for row in of_image],
        label_ids=label_ids,
        only_ids=[not row.file_name for row in of_image],
    )


def _read_data_set(file: Location, content: _DataSet, scored: bool) -> Annotations:
    def where(n: int) -> str:
        return f"{file}, annotation {n + 1} (image_id {content.annotations[n].image_id!r})"

    for n, row in enumerate(content.annotations):
        row.bbox = row.bbox or _polygon_box(row)
        if row.bbox and len(row.bbox) != 4:
            raise InputError(
                f"{where(n)}: `bbox` must be x, y, width and height, not {len(row.bbox)} numbers"
            )
    notes: list[str] = []
    unusable = _images_without_full_boxes(file, content, notes)
    images = [image for image in content.images if id_text(image.id) not in unusable]
    kept = [n for n, row in enumerate(content.annotations) if row.bbox]
    kept = [n for n in kept if id_text(content.annotations[n].image_id) not in unusable] if unusable else kept
    rows = [content.annotations[n] for n in kept]
    flags = [Flag.CROWD if row.iscrowd else Flag.IGNORED if row.ignore else Flag.COUNTED for row in rows]
    boxes = Boxes.of(
        _upright(box_array([row.bbox or () for row in rows]), rows),
        _positions(file, [row.category_id for row in rows], content.categories, "categories"),
        [row.score for row in rows] if scored else 0,
        _positions(file, [row.image_id for row in rows], images, "images"),
        0 if scored else flags,
    )
    return Annotations(
        file,
        [image.name for image in images],
        [id_text(category.name) for category in content.categories],
        validate_boxes(boxes, lambda n: where(kept[n]), notes),
        notes,
        np.array([(image.width or 0, image.height or 0) for image in images]).reshape(-1, 2),
        "xywh",
        names=_class_names(content),
        image_ids=[image.id for image in images],
        label_ids=[category.id for category in content.categories],
        checked=_checked_labels(images, content.categories, boxes),
    )


def _polygon_box(row: _Annotation) -> tuple[float, ...] | None:
    try:
        polygons = msgspec.json.decode(row.segmentation, type=list[list[float]] | None)
    except msgspec.ValidationError:  # a mask in run lengths
        return None
    points = [value for polygon in polygons or () for value in polygon]
    return _bounds(points) if points else None


def _images_without_full_boxes(file: Location, content: _DataSet, notes: list[str]) -> set[str]:
    """The ids of images that are corrupt, or hold an object with no box: they are not known to be empty."""
    names = {id_text(category.id): id_text(category.name).lower() for category in content.categories}
    boxless = {
        (id_text(row.image_id), id_text(row.category_id)) for row in content.annotations if not row.bbox
    }
    empty = {pair for pair in boxless if names.get(pair[1], "empty" if pair[1] == "0" else "") in _EMPTY}
    if empty:
        notes.append(f"{file}: annotations without a `bbox` mark {pluralize(len(empty), 'image')} as empty")
    if boxless := boxless - empty:
        boxless -= {
            (id_text(row.image_id), id_text(row.category_id)) for row in content.annotations if row.bbox
        }
    unusable = {image for image, _ in boxless} | {
        id_text(image.id) for image in content.images if image.corrupt
    }
    if left_out := [image.name for image in content.images if unusable and id_text(image.id) in unusable]:
        if len(left_out) == len(content.images):
            raise InputError(
                f"{file}: its annotations have no `bbox`, and labels of whole images do not serve"
            )
        notes.append(
            f"{file}: left out {pluralize(len(left_out), 'image')} marked corrupt, or with an object that "
            f"has no `bbox`: {format_names(left_out)}"
        )
    return unusable


def _upright(values: np.ndarray, rows: Sequence[_Annotation]) -> np.ndarray:
    """Corners. CVAT writes a rotated box as it was before it turned about its centre, in degrees."""
    box = to_corners(values, "xywh")
    for n, row in enumerate(rows):
        degrees = isinstance(row.attributes, dict) and row.attributes.get("rotation")
        if isinstance(degrees, int | float) and degrees and min(values[n, 2:]) > 0:
            cos, sin = abs(np.cos(np.radians(degrees))), abs(np.sin(np.radians(degrees)))
            half = np.array([[cos, sin], [sin, cos]]) @ values[n, 2:] / 2
            centre = (box[n, :2] + box[n, 2:]) / 2
            box[n] = np.round([*(centre - half), *(centre + half)], 6)
    return box


def _positions(file: Location, ids: Sequence[Id], listed: Sequence[_Entry], noun: str) -> np.ndarray:
    """Where each id stands in one of the data set's lists."""
    positions: dict[str, int] = {}
    for position, entry in enumerate(listed):
        if positions.setdefault(id_text(entry.id), position) != position:
            raise InputError(f"{file}: two of its `{noun}` have the id {entry.id!r}")
    codes, used = _distinct(ids)
    if lacking := [value for value in used if id_text(value) not in positions]:
        raise InputError(f"{file}: an annotation has the id {lacking[0]!r}, which `{noun}` lacks")
    return np.array([positions[id_text(value)] for value in used], np.int32)[codes]


def _checked_labels(
    images: Sequence[_Image], categories: Sequence[_Category], boxes: Boxes
) -> dict[int, set[int]]:
    """LVIS looked for a label only where it has a box or is listed as absent, and sometimes not for all."""
    positions = {id_text(category.id): n for n, category in enumerate(categories)}

    def labels(ids: list[Id] | None) -> set[int]:
        return {positions[key] for key in map(id_text, ids or ()) if key in positions}

    checked = {n: labels(i.neg_category_ids) for n, i in enumerate(images) if i.neg_category_ids is not None}
    for image, label in zip(boxes.image.tolist(), boxes.label.tolist(), strict=True) if checked else ():
        checked.get(image, set()).add(label)
    return {n: own - labels(images[n].not_exhaustive_category_ids) for n, own in checked.items()}


def write_coco(export: Export) -> None:
    """Results. Where the source had no id, an image's is its name, as in Ultralytics, and names are added."""
    image_ids, categories = export.source_ids.get("images", {}), export.label_ids("categories", first=1)
    name_categories = len(categories) > len(export.source_ids.get("categories", {}))
    owners = {value: name for name, value in image_ids.items()}
    separator = "\n"
    with export.open_text() as out:
        out.write("[")
        for frame in export.frames():
            bbox = from_corners(frame[CORNERS].to_numpy(float), "xywh").round(9) + 0.0
            paths = frame.get("image_path", frame["image"]).tolist()
            for (image, label, score, sides), path in zip(rows_of(frame, bbox), paths, strict=True):
                result = {
                    "image_id": image_ids.get(image),
                    "category_id": categories[label],
                    "bbox": sides,
                    "score": score,
                }
                if image not in image_ids:
                    free = image.isdecimal() and owners.setdefault(int(image), image) == image
                    result |= {"image_id": int(image) if free else image, "file_name": path}
                if name_categories:
                    result["category_name"] = label
                out.write(separator + json.dumps(result, allow_nan=False))
                separator = ",\n"
        out.write("\n]\n")
