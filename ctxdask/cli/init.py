"""Writing a commented job file for a data set's folder."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ctxdask.core.errors import InputError
from ctxdask.formats.images import SUFFIXES
from ctxdask.formats.split import load_split

_DEPTH = 4
_MOST_FILES = 60  # a folder with more holds one file per image, not a data set's few
# Detectors are trained on `train`, so it is the last choice.
_SPLITS = ("val", "test", "", "train")


@dataclass(frozen=True)
class _Set:
    images: Path
    truth: Path
    list: Path | None = None
    detections: Path | None = None
    names: Path | None = None

    def loads(self) -> bool:
        try:
            split = load_split(
                str(self.images),
                truth=[str(self.truth)],
                subset=str(self.list) if self.list else None,
                detections=[str(self.detections)] if self.detections else [],
                names=str(self.names) if self.names else None,
            )
        except InputError:
            return False
        return bool(split.truth) and (self.detections is None or bool(split.detections))


def _split_of(path: Path, root: Path) -> str:
    words = re.findall(r"trainval|train|val|test", path.relative_to(root).as_posix().lower())
    return words[-1].replace("trainval", "train") if words else ""


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    for folder, inner, files in os.walk(root):
        too_deep = len(Path(folder).relative_to(root).parts) >= _DEPTH
        inner[:] = (
            [] if too_deep else sorted(n for n in inner if not n.startswith(".") and not n.endswith(".zarr"))
        )
        yield Path(folder), sorted(name for name in files if not name.startswith("."))


def _find_sets(root: Path) -> dict[str, _Set]:
    """A labelled set for each split, found by trying what the folder holds with the real readers."""
    folders = dict(_walk(root))

    def holding(*suffixes: str) -> list[Path]:
        return [
            f
            for f, names in folders.items()
            if 2 * sum(n.lower().endswith(suffixes) for n in names) > len(names)
        ]

    def files(*suffixes: str) -> list[Path]:
        few = (
            folder / name for folder, names in folders.items() if len(names) <= _MOST_FILES for name in names
        )
        return [path for path in few if path.suffix.lower() in suffixes and path.name != "metrics.json"]

    def is_scored(path: Path) -> bool:
        with path.open(errors="replace") as file:
            return bool(re.search(r"\b(score|conf|confidence)\b", file.read(2048), re.IGNORECASE))

    tables, yamls = files(".csv", ".json"), files(".yaml", ".yml")
    lists = [*sorted(root.glob("**/ImageSets/Main/*.txt")), *files(".txt")]  # not the devkit's Layout lists
    lists = [path for path in lists if re.fullmatch(r"(train|val|valid|test)\d*", path.stem)]
    truths = [*holding(".xml"), *(path for path in tables if not is_scored(path)), *yamls, *holding(".txt")]
    results = [*filter(is_scored, tables), *holding(".txt")]
    sets: dict[str, _Set] = {}
    for split in _SPLITS:

        def fitting(paths: list[Path], split: str = split) -> list[Path]:
            return [p for wanted in dict.fromkeys([split, ""]) for p in paths if _split_of(p, root) == wanted]

        subset = next((path for path in lists if _split_of(path, root) == split), None)
        candidates = (
            _Set(images, truth, subset)
            for images in fitting(holding(*SUFFIXES))
            for truth in fitting(truths)
            if subset or split in (_split_of(images, root), _split_of(truth, root))
        )
        if (split or not sets) and (found := next(filter(_Set.loads, candidates), None)):
            scored = (
                replace(found, detections=path, names=names)
                for path in fitting(results)
                for names in (None, *yamls)
            )
            sets[split] = next(filter(_Set.loads, scored), found)
    return sets


def _written(path: Path, folder: Path) -> str:
    """A TOML string: relative for a path near the job file, so that both can move together."""
    near = path.is_relative_to(folder.parent)
    return json.dumps((Path(os.path.relpath(path, folder)) if near else path).as_posix(), ensure_ascii=False)


def _keys(found: _Set, folder: Path) -> list[str]:
    lines = [f"{key} = {_written(path, folder)}" for key, path in vars(found).items() if path]
    if found.detections is None:
        return [*lines, '# detections = "detections.csv"   # for rescoring: CSV, COCO, YOLO or VOC results']
    return [*lines, '# rename = {motorcycle = "motorbike"}   # where the detector\'s labels differ']


def _lines(sets: dict[str, _Set], target: Path) -> Iterator[str]:
    rescoring = {split: found for split, found in sets.items() if found.detections}
    # With no detector there is nothing to hold out from, so the search learns from `train`.
    first, *others = rescoring or sorted(sets, key=lambda split: split != "train")
    yield f"# Check this job with: ctxdask run {shlex.quote(target.name)} --dry-run"
    yield 'output = "out"\n# labels = ["person"]   # the default is every label\n'
    yield "# The labelled images to learn from."
    if rescoring:
        yield "# Give images that the detector was not trained on: on those, its scores are too good."
    yield from ["[train]", *_keys(sets[first], target.parent), ""]
    if applied := next((split for split in others if split != "train"), None):
        yield "# The images to work on. `truth` turns evaluation on."
        yield from ["[apply]", *_keys(sets[applied], target.parent)]
    else:
        yield "# The images to work on. Without them, the job only fits a model."
        yield '# [apply]\n# images = "more"' + '\n# detections = "more.csv"' * bool(rescoring)
    if first != "train" and "train" in rescoring:
        yield "\n# If the detector never saw the train split, it can be [train], and the split above [apply]:"
        yield from (f"# {line}" for line in _keys(sets["train"], target.parent)[:-1])
    yield "\n[rescore]\n\n# [search]" if rescoring else "\n# [rescore]\n\n[search]"
    yield '# top = 100   # boxes per label\n\n[evaluate]\n# protocol = "coco"   # or "voc07", "voc12", "fppi"'
    yield "# min_height = 40   # smaller truth boxes are ignored, not missed"


def write_job(root: Path, target: Path) -> None:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder.")
    if target.exists():
        raise InputError(f"{target} exists already. Name another file with --to.")
    sets = _find_sets(root.resolve())
    if not sets:
        raise InputError(
            f"Found no images with VOC, COCO, YOLO or CSV labels in {root}. "
            "`ctxdask demo` leaves a job file to start from."
        )
    text = "\n".join([*_lines(sets, target.resolve()), ""])
    with target.open("x", encoding="utf-8") as file:
        file.write(text)
