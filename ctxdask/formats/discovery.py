"""Finding the labelled splits, and their detections, in a data set's folder."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Files
from ctxdask.formats.compressed import read_head
from ctxdask.formats.images import SUFFIXES, stem
from ctxdask.formats.names import YAML
from ctxdask.formats.registry import WHOLE_FILE_SUFFIXES, read_sources
from ctxdask.formats.split import Split, load_split
from ctxdask.formats.unsupported import refuse_known_format
from ctxdask.formats.yolo import label_files, sibling_folder
from ctxdask.fs import Location

_DEPTH = 8
_SAMPLED_FILES = 30  # of one kind in one folder
_SPLIT = re.compile(r"(?<![a-z])(?:(train)(?:val|ing)?|(val)(?:id|idation)?|(test)(?:ing)?)(?![a-z])")
_LIST = re.compile(r"(autosplit_)?(train|trainval|val|valid|validation|test)\d*\.txt", re.IGNORECASE)
_SCORE = re.compile(r"\b(score|conf|confidence)\b", re.IGNORECASE)
_BOX_KEYS = re.compile(
    r'"(images|annotations|categories|bbox)"|^PAR1|x_?min|x[01]\b|\bleft\b|bbox|\bcx\b|x_?center', re.I
)
_ROW = re.compile(r"\S+( +[-+.\de]+){4}")
_RESULTS_FOLDER = re.compile(r"(?<![a-z])(runs|preds?|predict(ions)?|detections|results)(?![a-z])")


@dataclass(frozen=True)
class FoundSplit:
    """The keys of a job's [train] or [apply]."""

    name: str  # train, val, test or empty
    images: Path
    truth: Path | None = None
    list: Path | None = None
    detections: Path | None = None
    names: Path | None = None

    def load(self) -> Split:
        return load_split(
            str(self.images),
            truth=[str(self.truth)] if self.truth else [],
            subset=str(self.list) if self.list else None,
            detections=[str(self.detections)] if self.detections else [],
            names=str(self.names) if self.names else None,
        )


@dataclass
class _Contents:
    """What a folder holds, by the files' names and first bytes."""

    root: Path
    images: dict[Path, set[str]] = field(default_factory=dict)  # each folder's file stems, in lower case
    truths: list[Path] = field(default_factory=list)
    results: list[Path] = field(default_factory=list)
    lists: list[Path] = field(default_factory=list)
    yamls: list[Path] = field(default_factory=list)

    def split_of(self, path: Path) -> str:
        words = _SPLIT.findall(path.relative_to(self.root).as_posix().lower())
        return "".join(words[-1]) if words else ""

    def scan(self) -> None:
        xml_folders: list[Path] = []
        yolo_folders: list[Path] = []
        for folder, names in _walk(self.root):
            if stems := {stem(name).lower() for name in names if name.lower().endswith(SUFFIXES)}:
                self.images[folder] = stems
            if any(re.search(r"<annotation[ >/]", _head(file)) for file in _some(folder, names, ".xml")):
                xml_folders.append(folder)
            if self._scan_text_files(folder, [name for name in names if name.lower().endswith(".txt")]):
                yolo_folders.append(folder)
            self.yamls += [file for file in _some(folder, names, *YAML) if "names" in _head(file)]
            for file in _some(folder, names, ".xml", *WHOLE_FILE_SUFFIXES):
                if file.name != "metrics.json" and _is_file_of_boxes(file):
                    head = _head(file)[:4096]
                    scored = _SCORE.search(head) and "IsGroupOf" not in head  # Open Images' truth
                    (self.results if scored else self.truths).append(file)
        self.truths = [*self._merged(xml_folders), *self.truths, *self._merged(yolo_folders)]

    def _scan_text_files(self, folder: Path, names: Sequence[str]) -> bool:
        """Note a folder's lists and predictions. Return whether it holds labels."""
        labels = label_files(Location(str(folder)), names)
        if folder.name not in ("Layout", "Segmentation", "Action"):  # the VOC devkit's other tasks
            lists = (folder / name for name in set(names) - set(labels) if _LIST.fullmatch(name))
            self.lists += sorted(file for file in lists if file.stat().st_size)
        heads = (_head(folder / name) for name in labels if (folder / name).stat().st_size)
        if not (head := next(filter(_ROW.match, islice(heads, _SAMPLED_FILES)), None)):
            return False
        row, below = head.partition("\n")[0].split(), folder.relative_to(self.root).as_posix().lower()
        if (len(row) == 6 and "." in row[-1]) or _RESULTS_FOLDER.search(below):
            self.results.append(folder)
            return False
        return True

    def _merged(self, folders: Sequence[Path]) -> Iterator[Path]:
        """One split's label folders, as of several cameras, as the folder above, if that holds no others."""
        for split in dict.fromkeys(map(self.split_of, folders)):
            own = [folder for folder in folders if self.split_of(folder) == split]
            above = _common(own)
            alone = self.split_of(above) == split and sum(f.is_relative_to(above) for f in folders) == len(
                own
            )
            yield from [above] if alone else own

    def images_of(self, truth: Path) -> Path:
        """The smallest folder that holds the images that the truth names."""
        if truth.is_dir() and (sibling := sibling_folder(Location(str(truth)), "labels", "images")):
            return Path(sibling.path)
        spellings = (name for source in read_sources(str(truth), False, None) for name in source.images)
        wanted = Counter(stem(re.split(r"[/\\=]", name)[-1]).lower() for name in spellings)
        held = {folder: stems & wanted.keys() for folder, stems in self.images.items()}
        folders = [folder for folder in held if held[folder]] or list(held)
        folders = [f for f in folders if self.split_of(f) == self.split_of(truth)] or folders
        found = sum(wanted[name] for name in set().union(*(held[folder] for folder in folders)))
        whole = [folder for folder in folders if found and len(held[folder]) == found]

        def nearness(folder: Path) -> tuple[int, bool]:
            return len(_common([folder, truth]).parts), "image" in str(folder.relative_to(self.root)).lower()

        return max(whole, key=nearness) if whole else _common(folders)

    def candidates(self, truth: Path) -> list[FoundSplit]:
        images = self.images_of(truth)
        if (name := self.split_of(truth) or self.split_of(images)) or not self.lists:
            return [FoundSplit(name, images, truth)]
        # The last of each split stays: the nearest, and train before trainval.
        lists = sorted(self.lists, key=lambda file: (len(_common([file, truth]).parts), -len(file.name)))
        by_split = {self.split_of(file): file for file in lists}
        return [FoundSplit(split, images, truth, file) for split, file in by_split.items()]


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    for folder, inner, files in os.walk(root, followlinks=True):
        stop = len(Path(folder).relative_to(root).parts) >= _DEPTH or "pyvenv.cfg" in files
        inner[:] = (
            [] if stop else sorted(n for n in inner if n[0] != "." and not n.endswith((".zarr", "MACOSX")))
        )
        yield Path(folder), sorted(name for name in files if name[0] != "." and Path(folder, name).is_file())


def _some(folder: Path, names: Sequence[str], *suffixes: str) -> list[Path]:
    return [folder / name for name in [n for n in names if n.lower().endswith(suffixes)][:_SAMPLED_FILES]]


def _head(file: Path) -> str:
    try:
        return read_head(Location(str(file)))
    except InputError:
        return ""


def _is_file_of_boxes(file: Path) -> bool:
    try:
        refuse_known_format(Files(Location(str(file)), scored=False))
    except InputError:
        return True  # the message will name its format
    return file.suffix.lower() != ".xml" and bool(_BOX_KEYS.search(_head(file)))


def _common(paths: Iterable[Path]) -> Path:
    return Path(os.path.commonpath(list(paths)))


def find_splits(root: Path) -> tuple[list[FoundSplit], list[str]]:
    """Each split, checked by the real readers, and their errors on the files that were not used.

    A split of which no truth can be read is an error.
    """
    contents = _Contents(root)
    contents.scan()
    if not contents.images:
        raise InputError(f"Found no images in {root}.")
    best: dict[tuple[str, Path, Path | None], tuple[int, FoundSplit]] = {}
    errors: list[tuple[str, InputError]] = []
    for truth in contents.truths:
        name = contents.split_of(truth)
        try:
            for found in contents.candidates(truth):
                name, key = found.name, (found.name, found.images, found.list)
                if (boxes := len(found.load().truth or ())) > best.get(key, (0,))[0]:
                    best[key] = boxes, found
        except InputError as error:
            errors.append((name, error))
    splits = [found for _, found in best.values()]
    for name, cause in errors:
        if not any(found.name == name or not name for found in splits):
            raise cause
    if not splits:
        raise InputError(
            f"Found no VOC, COCO, YOLO or CSV labels for the images in {root}. "
            "`ctxdask demo` leaves a job file to start from."
        )
    splits += _unlabelled(contents, splits)
    unused: dict[Path, InputError] = {}
    splits = [_with_detections(found, contents, unused) for found in splits]
    problems = [error for file, error in unused.items() if all(file != found.detections for found in splits)]
    return splits, list(dict.fromkeys(map(str, [*(error for _, error in errors), *problems])))


def _unlabelled(contents: _Contents, labelled: Sequence[FoundSplit]) -> Iterator[FoundSplit]:
    for name in ("train", "val", "test"):
        folders = [
            folder
            for folder in contents.images
            if contents.split_of(folder) == name and "runs" not in folder.relative_to(contents.root).parts
        ]
        if folders and all(found.name != name for found in labelled):
            yield FoundSplit(name, _common(folders))


def _with_detections(found: FoundSplit, contents: _Contents, errors: dict[Path, InputError]) -> FoundSplit:
    for split in dict.fromkeys([found.name, "", *(["val"] if not found.name else [])]):
        for file in (file for file in contents.results if contents.split_of(file) == split):
            for names in (None, *contents.yamls):
                try:
                    if (scored := replace(found, detections=file, names=names)).load().detections:
                        return scored
                except InputError as error:
                    errors[file] = error
    return found
