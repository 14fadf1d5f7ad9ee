"""Telling the formats apart by what a file or folder is."""

from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names
from ctxdask.formats.annotations import Annotations
from ctxdask.formats.box_scale import LARGEST_SHARE
from ctxdask.formats.coco import read_coco
from ctxdask.formats.csv import read_csv
from ctxdask.formats.names import YAML, read_names
from ctxdask.formats.voc import RESULT_FILE, read_annotations, read_results
from ctxdask.formats.yolo import holds_boxes, read_yolo, sibling_folder
from ctxdask.fs import Location


def read_truth(location: str, images: Location | None) -> Annotations:
    """Labelled boxes in any format. `images` picks the split of a YOLO data set."""
    place = Location(location)
    if place.is_folder():
        return _read_truth_folder(place, images)
    if place.name.lower().endswith(".xml"):
        return read_annotations(place.parent, [place.name])
    if place.name.lower().endswith(YAML):
        names = read_names(place)
        if images is None:
            raise InputError(
                f"{place}: gives only label names; give the images' folder, which picks the split"
            )
        source = _read_truth_folder(sibling_folder(images, "images", "labels") or images, images)
        source.names = names
        return source
    return read_coco(place, scored=False) if _is_json(place) else read_csv(place, scored=False)


def read_detections(location: str) -> Annotations:
    """Scored boxes in any format."""
    place = Location(location)
    if place.is_folder():
        return _read_detections_folder(place)
    if _is_json(place):
        return read_coco(place, scored=True)
    if place.name.lower().endswith(".txt") and (RESULT_FILE.fullmatch(place.name) or _has_pixel_rows(place)):
        return read_results(place.parent, [place.name])
    return read_csv(place, scored=True)


def _read_truth_folder(folder: Location, images: Location | None) -> Annotations:
    mirror = images and sibling_folder(images, "images", "labels")
    inner = [folder / "Annotations", folder / "labels"]
    if mirror and f"{mirror.path}/".startswith(folder.path.rstrip("/") + "/"):
        inner.insert(1, mirror)
    for place in (*filter(Location.is_folder, inner), folder):
        paths = sorted(path for path, *_ in place.walk((".xml", ".txt")))
        if annotations := [path for path in paths if path.lower().endswith(".xml")]:
            return read_annotations(place, annotations)
        if labels := list(filter(holds_boxes, paths)):
            return read_yolo(place, labels, scored=False)
    raise InputError(f"{folder}: holds no VOC .xml or YOLO .txt file; for COCO or CSV, give the file itself")


def _read_detections_folder(folder: Location) -> Annotations:
    found = sorted(path for path, *_ in folder.walk((".txt", ".xml", ".json", ".csv")))
    paths = [path for path in found if path.lower().endswith(".txt") and holds_boxes(path)]
    if not paths and (others := list(filter(holds_boxes, found))):
        raise InputError(
            f"{folder}: holds no YOLO or VOC .txt results, but {format_names(others)}; give the file itself"
        )
    results = [path for path in paths if RESULT_FILE.fullmatch(path.rpartition("/")[2])]
    for path in results or paths:
        if (pixels := _has_pixel_rows(folder / path)) is not None:
            if pixels:
                return read_results(folder, results or paths)
            break
    return read_yolo(folder, paths, scored=True)


def _head(file: Location) -> str:
    with file.open_text() as text:
        return text.read(4096).lstrip()


def _is_json(file: Location) -> bool:
    return file.name.lower().endswith(".json") or _head(file).startswith(("{", "["))


def _has_pixel_rows(file: Location) -> bool | None:
    """Whether rows are the devkit's `image score xmin ymin xmax ymax` and not YOLO's; None without rows."""
    rows = [line.split() for line in _head(file).splitlines()[:20] if not line.startswith("#")]
    try:
        values = [float(field.replace(",", ".")) for row in rows if len(row) > 5 for field in row[-4:-1]]
    except ValueError:
        return False
    return max(values, default=0) > LARGEST_SHARE if rows else None
