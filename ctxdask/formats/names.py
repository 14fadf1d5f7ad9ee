"""Label names for files that hold only ids."""

from collections.abc import Mapping
from typing import Any

import yaml

from ctxdask.core.errors import InputError
from ctxdask.formats.coco import read_categories
from ctxdask.fs import Location

YAML = (".yaml", ".yml")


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


def _read_yaml(file: Location) -> dict[str, str]:
    try:
        document = yaml.load(file.read_text(2**20), yaml.BaseLoader)  # all text, so `no` and `007` are names
    except yaml.YAMLError as error:
        raise InputError(f"{file}: not valid YAML: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise InputError(f"{file}: nests deeper than the limit of the YAML parser") from None
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, list):
        names = {str(position): name for position, name in enumerate(names)}
    if not isinstance(names, dict) or not all(k.isdecimal() and isinstance(v, str) for k, v in names.items()):
        raise InputError(f"{file}: expected `names`, as a list or a map of id to name")
    return {str(int(key)): name.strip() for key, name in names.items() if name.strip()}


def names_near(labels: Location) -> dict[str, str]:
    """The names in the data.yaml or classes.txt nearest to a YOLO label folder, up to two folders above."""
    for folder in (labels, labels.parent, labels.parent.parent):
        for name in ("data.yaml", "data.yml", "dataset.yaml", "config.yaml", "classes.txt", "obj.names"):
            try:
                if (folder / name).is_file():
                    return read_names(folder / name)
            except InputError:  # another program's file
                continue
    return {}
