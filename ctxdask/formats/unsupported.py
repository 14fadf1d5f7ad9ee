"""Formats that are known but not read, so that a message can say what to export in their place."""

import re
from typing import NamedTuple

from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Files

_N = r"[-+]?[\d.]+(?:e[-+]?\d+)?"
_TO_CSV = "convert it to CSV of image,label,x0,y0,x1,y1, with a column `score` for detections"
_COCO_KEYS = re.compile(r'"(category_id|file_name|detection_categories)"\s*:')

PER_IMAGE_PIXELS = (
    "holds a text file for each image, with rows of `label score x0 y0 x1 y1` in pixels, which is not read. "
    "Convert it to one CSV of image,label,score,x0,y0,x1,y1"
)


class _Known(NamedTuple):
    name: str
    start: str  # a pattern for the start of a file
    advice: str = _TO_CSV


def _json_with(keys: str) -> str:
    return rf'[\[{{](?s:.*?)"({keys})"\s*:'


_JSON = (  # only where no key of COCO's is in sight
    _Known("LabelMe JSON", _json_with("shapes|imagePath"), "convert it to COCO or VOC, as with labelme2coco"),
    _Known(
        "Label Studio JSON",
        _json_with("rectanglelabels|polygonlabels|from_name|annotation_id|completed_by"),
        "export the project as COCO, YOLO or Pascal VOC XML",
    ),
    _Known("VGG Image Annotator JSON", _json_with("shape_attributes|_via_settings"), "export it as COCO"),
    _Known("Supervisely JSON", _json_with("classTitle"), "export it as COCO or YOLO"),
    _Known("Datumaro JSON", _json_with("label_id|dm_format_version"), "export it as COCO"),
    _Known("BDD100K (Scalabel) JSON", _json_with("box2d"), "convert it to COCO"),
    _Known("Darknet's result JSON", _json_with("relative_coordinates")),
    _Known("SpeciesNet JSON", _json_with("filepath"), "convert it to MegaDetector's format"),
    _Known("GeoJSON", _json_with("geometry")),
    _Known("Create ML JSON", _json_with("coordinates"), "export it as COCO, YOLO or VOC"),
    _Known(
        "Ultralytics' to_json()", _json_with("box"), "use save_txt=True save_conf=True, or save_json=True"
    ),
)
_OTHERS = (
    _Known("JSON Lines", r"\{[^\n]*\}[ \t\r]*\n\s*\{", f"export it as COCO, or {_TO_CSV}"),
    _Known(
        "CVAT XML",
        r"(<\?xml[^>]*>\s*)?<annotations>\s*<(version|meta|image|track)\b",
        "export it as COCO 1.0",
    ),
    _Known(
        "LabelMe XML", r"(<\?xml[^>]*>\s*)?<annotation>(?!(?s:.*)<bndbox)(?s:.*?)<pt>", "export it as COCO"
    ),
    _Known("Label Studio CSV", r'(?s:.*?)""rectanglelabels""', "export the project as COCO or YOLO"),
    _Known(
        "KITTI", rf"[A-Za-z_]\S*( +{_N}){{14,15}}[ \r]*(\n|$)", f"export it as COCO or YOLO, or {_TO_CSV}"
    ),
    _Known("DOTA", rf"imagesource:|({_N} +){{8}}[A-Za-z]\S*( \d)?[ \r]*(\n|$)", "convert it to YOLO OBB"),
    _Known("MOT", rf"\d+, ?-?\d+(, ?{_N}){{7,8}}[ \r]*(\n|$)", f"export it as COCO or YOLO, or {_TO_CSV}"),
    _Known("VisDrone", r"\d+(,-?\d+){7},?[ \r]*(\n|$)", "convert it to YOLO or COCO"),
)
_BY_SUFFIX = {
    (".jsonl", ".ndjson"): _OTHERS[0],
    (".tfrecord", ".record"): _Known("TFRecord", "", "export it as COCO, YOLO or VOC"),
    (".xlsx", ".xls", ".ods"): _Known("a spreadsheet", "", "save it as CSV in UTF-8"),
    (".pkl", ".pickle"): _Known("a pickle", "", "export it as COCO results"),
}


def refuse_known_format(files: Files) -> None:
    """Raise an InputError if the files are in a format that is known but not read."""
    file, head = files.sample
    by_suffix = (known for suffixes, known in _BY_SUFFIX.items() if files.end_with(*suffixes))
    by_start = (k for k in (*_OTHERS, *(() if _COCO_KEYS.search(head) else _JSON)) if re.match(k.start, head))
    if known := next(by_suffix, None) or next(by_start, None):
        raise InputError(f"{file}: this is {known.name}, which is not read; {known.advice}")
