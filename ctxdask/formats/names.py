"""Files of label names, for formats that hold only ids."""

import math
import re
from collections.abc import Mapping
from typing import Any

import yaml

from ctxdask.core.errors import InputError
from ctxdask.formats.coco import read_categories
from ctxdask.formats.compressed import read_head
from ctxdask.fs import Location

YAML = (".yaml", ".yml")
CLASSES_FILE = "classes.txt"

_NAME_FILES = (
    "data.yaml", "data.yml", "dataset.yaml", "config.yaml", CLASSES_FILE, "obj.names", "_darknet.labels",
)  # fmt: skip


def read_names(names: str | Location | Mapping[Any, str]) -> dict[str, str]:
    """Names by id, from a table, a YOLO data.yaml, a COCO file's categories, or one name a line from 0."""
    if isinstance(names, Mapping):
        return {str(key): name for key, name in names.items()}
    file = names if isinstance(names, Location) else Location(names)
    if file.name.lower().endswith(".json"):
        return read_categories(file)
    if file.name.lower().endswith(YAML):
        return _read_yaml(file)
    if not (lines := file.read_text().strip().splitlines()):
        raise InputError(f"{file}: holds no label name")
    return {str(position): line.strip() for position, line in enumerate(lines) if line.strip()}


def _load_yaml(file: Location) -> dict[str, Any]:
    try:
        document = yaml.load(file.read_text(2**20), yaml.BaseLoader)  # all text, so `no` and `007` are names
    except yaml.YAMLError as error:
        raise InputError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise InputError(f"{file}: nests deeper than the limit of the YAML parser") from None
    return document if isinstance(document, dict) else {}


def _read_yaml(file: Location) -> dict[str, str]:
    names = _load_yaml(file).get("names")
    if isinstance(names, list):
        names = {str(position): name for position, name in enumerate(names)}
    if not isinstance(names, dict) or not all(k.isdecimal() and isinstance(v, str) for k, v in names.items()):
        raise InputError(f"{file}: expected `names`, as a list or a map of id to name")
    return {str(int(key)): name.strip() for key, name in names.items() if name.strip()}


def keypoint_values(file: Location) -> int:
    """How many numbers follow the box in a pose row, by a data.yaml's `kpt_shape`; 0 without one."""
    shape = _load_yaml(file).get("kpt_shape") if file.name.lower().endswith(YAML) else None
    if not shape:
        return 0
    if not isinstance(shape, list) or not all(isinstance(n, str) and n.isdecimal() for n in shape):
        raise InputError(f"{file}: expected `kpt_shape` as two numbers, such as [17, 3]")
    return math.prod(map(int, shape))


def _file_near(labels: Location) -> Location | None:
    """The nearest file of names to a YOLO label folder, up to two folders above."""
    folders = labels, labels.parent, labels.parent.parent
    for file in filter(Location.is_file, (folder / name for folder in folders for name in _NAME_FILES)):
        # A YAML file without names is another program's.
        if not file.name.endswith(YAML) or re.search(r"""\bnames['"]?\s*:""", read_head(file)):
            return file
    return None


def names_near(labels: Location) -> dict[str, str]:
    """The names in the data.yaml or classes.txt of a YOLO label folder."""
    return read_names(file) if (file := _file_near(labels)) else {}


def keypoint_values_near(labels: Location) -> int:
    return keypoint_values(file) if (file := _file_near(labels)) else 0
