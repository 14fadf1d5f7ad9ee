"""Data sets for training, laid out as COCO, YOLO and VOC tools expect them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
import yaml

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.formats.annotations import from_corners, label_key
from ctxdask.formats.export import escaped
from ctxdask.formats.images import stem

_UNSAFE = re.compile(r'[\x00-\x1f\\:*?"<>|\ud800-\udfff]|^[\s.]|\s$')
# Text files that tools do not take for an image's labels, and Windows' devices.
_RESERVED = re.compile(r"classes|readme(\..*)?|con|prn|aux|nul|com\d|lpt\d")
_LONGEST_STEM = 200  # bytes


class Sample(NamedTuple):
    """One image of a data set."""

    stem: str
    suffix: str
    size: tuple[int, int]  # width and height
    boxes: Boxes  # inside the image
    part: str  # "train" or "val"; "" without a split

    @property
    def file_name(self) -> str:
        return self.stem + self.suffix


Labels = Mapping[str, int]  # in the order of the boxes' label numbers, each with its COCO id
TextFiles = Iterator[tuple[Path, str]]  # below the data set's folder


class DataSetFormat(NamedTuple):
    image_folder: Callable[[str], Path]  # of a part
    annotations: Callable[[Sequence[Sample], Labels], TextFiles]
    has_flags: bool = True


def flat_stems(paths: Sequence[str]) -> list[str]:
    """Distinct file names without folders or suffixes, since many loaders look in one folder only."""
    stems, taken = [""] * len(paths), set()
    wanted = [_safe_stem(path) for path in paths]
    # A name that needs no change goes first, so that it is never displaced.
    for n in sorted(range(len(paths)), key=lambda n: wanted[n] != stem(paths[n])):
        name, copy = wanted[n], 1
        while label_key(name) in taken:
            copy += 1
            name = f"{wanted[n]}-{copy}"
        taken.add(label_key(name))
        stems[n] = name
    return stems


def _safe_stem(path: str) -> str:
    name = _UNSAFE.sub("_", stem(path).replace("/", "__"))
    name = name.encode()[-_LONGEST_STEM:].decode(errors="ignore")
    if stem(name) != name:  # a.jpg.png, whose label file would seem to be a.jpg's
        name = "_".join(name.rsplit(".", 1))
    return f"_{name}" if _RESERVED.fullmatch(name.lower()) else name


def _parts(samples: Sequence[Sample]) -> list[str]:
    return sorted({sample.part for sample in samples})


def _coco(samples: Sequence[Sample], labels: Labels) -> TextFiles:
    ids, count = list(labels.values()), 0
    for part in _parts(samples):
        images: list[dict[str, Any]] = []
        annotations: list[dict[str, Any]] = []
        for number, sample in enumerate(samples, 1):
            if sample.part != part:
                continue
            (width, height), boxes = sample.size, sample.boxes
            images.append({"id": number, "file_name": sample.file_name, "width": width, "height": height})
            sized = from_corners(boxes.box, "xywh").round(4).tolist()
            for box, label, flag in zip(sized, boxes.label.tolist(), boxes.flag.tolist(), strict=True):
                count += 1
                annotations.append(
                    {"id": count, "image_id": number, "category_id": ids[label], "bbox": box}
                    | {"area": round(box[2] * box[3], 4), "iscrowd": int(flag == Flag.CROWD)}
                    | ({"ignore": 1} if flag == Flag.IGNORED else {})
                )
        categories = [{"id": number, "name": name, "supercategory": ""} for name, number in labels.items()]
        content = {"info": {}, "licenses": [], "categories": categories, "images": images}
        yield Path(part, "annotations.json"), json.dumps(content | {"annotations": annotations}) + "\n"


def _yolo(samples: Sequence[Sample], labels: Labels) -> TextFiles:
    # Without `path`, Ultralytics starts at this file's folder. It needs `val` even where there is no split.
    folders = {part: f"images/{part}" if samples[0].part else "images" for part in ("train", "val")}
    content = {**folders, "nc": len(labels), "names": dict(enumerate(labels))}
    yield Path("data.yaml"), yaml.safe_dump(content, allow_unicode=True, sort_keys=False)
    for sample in samples:
        shares = from_corners(sample.boxes.box / np.tile(sample.size, 2), "cxcywh")
        rows = zip(sample.boxes.label.tolist(), shares.tolist(), strict=True)
        lines = (f"{label} {' '.join(f'{value:.8f}' for value in box)}\n" for label, box in rows)
        yield Path("labels", sample.part, f"{sample.stem}.txt"), "".join(lines)


def _element(parent: Element, tag: str, **children: object) -> Element:
    element = SubElement(parent, tag)
    for name, value in children.items():
        SubElement(element, name).text = escaped(str(value))
    return element


def _voc(samples: Sequence[Sample], labels: Labels) -> TextFiles:
    names = list(labels)
    for sample in samples:
        root, boxes = Element("annotation"), sample.boxes
        SubElement(root, "folder").text = "JPEGImages"
        SubElement(root, "filename").text = sample.file_name
        _element(root, "size", width=sample.size[0], height=sample.size[1], depth=3)
        # Whole pixels, counted from 1: most loaders take no others.
        near = np.minimum(np.rint(boxes.box[:, :2]) + 1, sample.size)
        corners = np.hstack([near, np.maximum(np.rint(boxes.box[:, 2:]), near)]).astype(int).tolist()
        for (x0, y0, x1, y1), label, flag in zip(corners, boxes.label, boxes.flag, strict=True):
            difficult = int(flag != Flag.COUNTED)
            entry = _element(
                root, "object", name=names[label], pose="Unspecified", truncated=0, difficult=difficult
            )
            _element(entry, "bndbox", xmin=x0, ymin=y0, xmax=x1, ymax=y1)
        indent(root)
        yield Path("Annotations", f"{sample.stem}.xml"), tostring(root, "unicode") + "\n"
    lists = {part: [s for s in samples if s.part == part] for part in _parts(samples) if part}
    for name, listed in (lists | {"trainval": list(samples)}).items():
        yield Path("ImageSets", "Main", f"{name}.txt"), "".join(f"{sample.stem}\n" for sample in listed)


DATA_SET_FORMATS = {
    "coco": DataSetFormat(lambda part: Path(part, "images"), _coco),
    "yolo": DataSetFormat(lambda part: Path("images", part), _yolo, has_flags=False),
    "voc": DataSetFormat(lambda part: Path("JPEGImages"), _voc),
}
