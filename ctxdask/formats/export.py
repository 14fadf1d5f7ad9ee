"""Writing ranked boxes, as a stream, in the formats that other tools read."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO
from urllib.parse import quote

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.csv import as_text
from ctxdask.formats.voc import to_voc
from ctxdask.formats.yolo import CLASSES_FILE, holds_boxes
from ctxdask.fs import Location

FORMATS = ("table", "csv", "coco", "voc", "yolo")

_COLUMNS = ["image", "label", "score", *CORNERS]
_SIZE = ["image_width", "image_height"]
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_UNSAFE_IN_FILE_NAME = re.compile(r'^\.|[\x00-\x1f\\/:*?"<>|]')

Lines = dict[str, list[str]]  # by the label or image whose file they belong in


def write_boxes(
    format: str, batches: Iterable[pd.DataFrame], out: TextIO, *, folder: str | None = None,
    source_ids: Mapping[str, Any] | None = None, labels: Sequence[str],
) -> list[str]:  # fmt: skip
    """Write frames of image, label, score, x0, y0, x1, y1, further columns, image_width and image_height.

    `voc` and `yolo` are files in `folder`, which must be new or empty. Without one they are lines, each led
    by what its file would have said: the image for `yolo`, and for `voc` the label, if there are several.
    Returns notes for the user.
    """
    ids = source_ids or {}
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if folder and format not in ("voc", "yolo"):
        raise InputError(f"{format} goes to standard output; only voc and yolo are written to a folder")
    if format == "table":
        _write_table(_shown(batches), out)
    elif format == "csv":
        for n, frame in enumerate(_shown(batches)):
            text = {name: frame[name].map(as_text) for name in ("image", "label")}
            frame.assign(**text).to_csv(
                out,
                index=False,
                header=n == 0 and [as_text(str(name)) for name in frame],
                lineterminator="\n",
            )
    elif format == "coco":
        _write_coco(batches, out, ids, labels)
    elif format == "voc":
        results = map(_voc_lines, batches)
        if folder:
            names = {label: f"comp4_det_test_{quote(label, safe=' ')}.txt" for label in labels}
            files = ({names[label]: rows for label, rows in batch.items()} for batch in results)
            _write_files(chain([{name: [] for name in names.values()}], files), folder)
        else:
            _write_lines(results, out, lead=len(labels) > 1)
    else:
        classes = _with_new_ids(ids.get("classes", {}), labels, first=0)
        unsized: Counter[str] = Counter()
        predictions = (_yolo_lines(frame, classes, unsized) for frame in batches)
        if folder:
            by_id = {n: _printable(label) for label, n in classes.items()}
            listing = {CLASSES_FILE: [f"{by_id.get(n, n)}\n" for n in range(max(by_id, default=-1) + 1)]}
            files = ({_yolo_file(image): rows for image, rows in batch.items()} for batch in predictions)
            _write_files(chain([listing], files), folder)
        else:
            _write_lines(predictions, out, lead=True)
        if unsized:
            return [
                f"left out {pluralize(unsized.total(), 'box', 'es')} on "
                f"{pluralize(len(unsized), 'image')} whose "
                f"size, which YOLO needs, could not be read: {format_names(list(unsized))}"
            ]
    return []


def _shown(batches: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The frames without sizes or negative zeros; one at least, for the header."""
    frames = iter(batches)
    for frame in chain([next(frames, pd.DataFrame(columns=_COLUMNS))], frames):
        corners = {name: frame[name] + 0.0 for name in CORNERS}
        yield frame.drop(columns=_SIZE, errors="ignore").assign(**corners)


def _printable(text: str) -> str:
    return _CONTROL.sub(lambda match: quote(match[0]), text)


def _write_table(frames: Iterable[pd.DataFrame], out: TextIO) -> None:
    widths: list[int] = []
    for frame in frames:
        numeric = [frame[name].dtype.kind == "f" for name in frame]
        columns = [
            [
                format(v, ".1f" if name in CORNERS else ".4f") if is_number else _printable(str(v))
                for v in frame[name]
            ]
            for name, is_number in zip(frame, numeric, strict=True)
        ]
        if not widths:  # the first batch sets the layout
            columns = [[_printable(str(name)), *cells] for name, cells in zip(frame, columns, strict=True)]
            widths = [max(map(len, cells)) for cells in columns]
        layout = "  ".join(
            f"{{:{'>' if right else '<'}{n}}}" for right, n in zip(numeric, widths, strict=True)
        )
        out.writelines(layout.format(*row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _with_new_ids(ids: Mapping[str, Any], labels: Sequence[str], first: int) -> dict[str, Any]:
    """The source's ids, and the next free numbers for the labels that it lacks."""
    start = max((int(value) + 1 for value in ids.values() if str(value).isdecimal()), default=first)
    new = [label for label in labels if label not in ids]
    return {**ids, **{label: n for n, label in enumerate(new, start)}}


def _write_coco(
    batches: Iterable[pd.DataFrame], out: TextIO, ids: Mapping[str, Any], labels: Sequence[str]
) -> None:
    """Where the source had no id, an image's is its name, as Ultralytics has it, and names are added."""
    image_ids, own_categories = ids.get("images", {}), ids.get("categories", {})
    categories = _with_new_ids(own_categories, labels, first=1)
    owners = {value: name for name, value in image_ids.items()}
    separator = "\n"
    out.write("[")
    for frame in batches:
        box = frame[CORNERS].to_numpy(float)
        bbox = np.hstack([box[:, :2], box[:, 2:] - box[:, :2]]).round(9) + 0.0
        for image, label, score, sides in _rows(frame, bbox):
            result = {
                "image_id": image_ids.get(image),
                "category_id": categories[label],
                "bbox": sides,
                "score": score,
            }
            if image not in image_ids:
                free = image.isdecimal() and owners.setdefault(int(image), image) == image
                result |= {"image_id": int(image) if free else image, "file_name": image}
            if any(name not in own_categories for name in labels):
                result["category_name"] = label
            out.write(separator + json.dumps(result, allow_nan=False))
            separator = ",\n"
    out.write("\n]\n")


def _rows(frame: pd.DataFrame, numbers: np.ndarray) -> Iterator[tuple[str, str, float, list[float]]]:
    return zip(*(frame[name].tolist() for name in _COLUMNS[:3]), numbers.tolist(), strict=True)  # type: ignore


def _voc_lines(frame: pd.DataFrame) -> Lines:
    lines: Lines = {}
    for image, label, score, box in _rows(frame, to_voc(frame[CORNERS].to_numpy(float))):
        lines.setdefault(label, []).append(f"{_printable(image)} {score!r} {_spaced(box)}\n")
    return lines


def _yolo_lines(frame: pd.DataFrame, classes: Mapping[str, int], unsized: Counter[str]) -> Lines:
    sizes = frame[_SIZE].to_numpy(float)
    known = (sizes > 0).all(axis=1)
    unsized.update(frame["image"][~known])
    frame, sizes = frame[known], sizes[known]
    box = frame[CORNERS].to_numpy(float) / np.tile(sizes, 2)
    shares = np.hstack([(box[:, :2] + box[:, 2:]) / 2, box[:, 2:] - box[:, :2]])
    lines: Lines = {}
    for image, label, score, values in _rows(frame, shares):
        lines.setdefault(image, []).append(f"{classes[label]} {_spaced(values)} {score!r}\n")
    return lines


def _spaced(values: list[float]) -> str:
    return " ".join(f"{value:.13g}" for value in values)


def _yolo_file(image: str) -> str:
    """The image's own name, with percent escapes for whatever could leave the folder or be passed over."""
    parts = [
        _UNSAFE_IN_FILE_NAME.sub(lambda m: f"%{ord(m[0]):02X}", part) for part in image.split("/") if part
    ]
    if not holds_boxes(parts[-1] + ".txt"):
        parts[-1] = f"%{ord(parts[-1][0]):02X}{parts[-1][1:]}"
    return "/".join(parts) + ".txt"


def _write_lines(batches: Iterable[Lines], out: TextIO, lead: bool) -> None:
    for batch in batches:
        for key, lines in batch.items():
            out.writelines(f"{_printable(key)} {line}" if lead else line for line in lines)


def _write_files(batches: Iterable[Lines], folder: str) -> None:
    """Gather the files on the local disk, since object stores cannot append, and then put them in place."""
    target = Location(folder)
    if target.is_file() or (target.is_folder() and target.fs.ls(target.path)):
        raise InputError(f"{target}: already holds files; export to a new or empty folder")
    with TemporaryDirectory() as scratch:
        for batch in batches:
            for name, lines in batch.items():
                path = Path(scratch, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("a", encoding="utf-8", newline="") as file:
                    file.writelines(lines)
        for path in filter(Path.is_file, Path(scratch).rglob("*")):
            place = target / path.relative_to(scratch).as_posix()
            if target.is_local:
                target.fs.makedirs(place.parent.path, exist_ok=True)
            target.fs.put_file(str(path), place.path)
