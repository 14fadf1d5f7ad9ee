"""Writing a commented job file for a data set's folder."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from ctxdask.core.errors import InputError
from ctxdask.formats.discovery import FoundSplit, find_splits

# Detectors are trained on `train`, so it is the last choice for rescoring.
_ORDER = ("val", "test", "", "train")


def _written(path: Path, folder: Path) -> str:
    """A TOML string: relative for a path near the job file, so that both can move together."""
    near = path.is_relative_to(folder.parent)
    return json.dumps((Path(os.path.relpath(path, folder)) if near else path).as_posix(), ensure_ascii=False)


def _keys(found: FoundSplit, folder: Path) -> list[str]:
    return [
        f"{key} = {_written(path, folder)}" for key, path in vars(found).items() if isinstance(path, Path)
    ]


def _section(title: str, found: FoundSplit, folder: Path) -> list[str]:
    hint = '# detections = "detections.csv"   # for rescoring: CSV, COCO, YOLO, VOC or MegaDetector results'
    if found.detections:
        hint = '# rename = {motorcycle = "motorbike"}   # where the detector\'s labels differ'
    return [title, *_keys(found, folder), hint]


def _lines(splits: list[FoundSplit], target: Path) -> Iterator[str]:
    splits = sorted(splits, key=lambda found: (not found.truth, _ORDER.index(found.name)))
    rescoring = any(found.truth and found.detections for found in splits)
    usable = [found for found in splits if found.detections or not rescoring]
    # With no detector there is nothing to hold out from, so the search learns from `train`.
    first = min(usable, key=lambda found: (not found.truth, not rescoring and found.name != "train"))
    applied = next((found for found in usable if found is not first and found.name != "train"), None)
    yield f"# Check this job with: ctxdask run {shlex.quote(target.name)} --dry-run"
    yield 'output = "out"\n# labels = ["person"]   # the default is every label\n'
    yield "# The labelled images to learn from."
    if rescoring:
        yield "# Give images that the detector was not trained on: on those, its scores are too good."
    yield from [*_section("[train]", first, target.parent), ""]
    if applied:
        yield "# The images to work on. `truth` turns evaluation on."
        yield from _section("[apply]", applied, target.parent)
    else:
        yield "# The images to work on. Without them, the job only fits a model."
        yield '# [apply]\n# images = "more"' + '\n# detections = "more.csv"' * rescoring
    for found in (found for found in splits if found is not first and found is not applied):
        use = "[train], if the detector never saw it" if rescoring and found.name == "train" else "[apply]"
        yield f"\n# Another split{f', {found.name},' if found.name else ''} can be {use}:"
        yield from (f"# {line}" for line in _keys(found, target.parent))
    yield "\n[rescore]\n\n# [search]" if rescoring else "\n# [rescore]\n\n[search]"
    yield '# top = 100   # boxes per label\n\n[evaluate]\n# protocol = "coco"   # or "voc07", "voc12", "fppi"'
    yield "# min_height = 40   # smaller truth boxes are ignored, not missed"


def write_job(root: Path, target: Path) -> list[str]:
    """Write the job file, and return notes on the files that it could not use."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    if target.exists():
        raise InputError(f"{target} exists already. Name another file with --to.")
    splits, errors = find_splits(root.resolve())
    text = "\n".join([*_lines(splits, target.resolve()), ""])
    with target.open("x", encoding="utf-8") as file:
        file.write(text)
    return [f"not used: {error}" for error in errors[:10]]
