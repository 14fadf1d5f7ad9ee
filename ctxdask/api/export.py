"""Merging truth and verdicts into a data set for training a detector."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import ctxdask
from ctxdask.core.boxes import Boxes, Flag, boxes_of_image
from ctxdask.core.errors import ImageError, InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.core.paths import PathLike, locate
from ctxdask.core.random import hash_order
from ctxdask.core.storage_errors import is_file_fault
from ctxdask.fewshot.model import PER_IMAGE
from ctxdask.formats.datasets import DATA_SET_FORMATS, Labels, Sample, flat_stems
from ctxdask.formats.image_lookup import ImageLookup
from ctxdask.formats.image_set import read_images
from ctxdask.formats.images import decode_image, image_size, portable_image, stem
from ctxdask.formats.listing import image_folder
from ctxdask.formats.split import Split, load_split
from ctxdask.fs import Location

if TYPE_CHECKING:
    from ctxdask.api.index import Index

# A find that scores this is more often an object than not, by `benchmarks/review.py likely`.
LIKELY_SCORE = 0.2


class Exported(NamedTuple):
    images: Counter[str]  # by part
    boxes: Counter[str]  # by label
    notes: list[str]


class _Copy(NamedTuple):
    suffix: str
    size: tuple[int, int]
    converted: bool
    signature: np.ndarray | None


def export_data_set(
    truth: Sequence[PathLike], images: PathLike, format: str, to: PathLike, *, split: float | None = None,
    link: bool = False, index: PathLike | None = None,
) -> Exported:  # fmt: skip
    """Write the images that the truth covers, with one box for each object. `split` is `val`'s share."""
    folder, target, layout = image_folder(locate(images)), Location(locate(to)), DATA_SET_FORMATS[format]
    _check_arguments(folder, target, split, link)
    paths, opened = [locate(path) for path in truth], ctxdask.open_index(index) if index else None
    data = load_split(folder.url, truth=paths, objects_only=True)
    notes = list(data.notes)
    boxes, chosen = _objects(data, layout.has_flags, notes)
    indexed = _names_in(opened, data, chosen) if opened else {}
    labels = _label_ids(data, boxes)
    numbers = {label: n for n, label in enumerate(labels)}
    boxes = replace(boxes, label=np.array([numbers.get(label, -1) for label in data.labels])[boxes.label])
    stems = dict(zip(chosen, flat_stems([data.images.paths[n] for n in chosen]), strict=True))
    if renamed := [name for n, name in stems.items() if name != stem(data.images.paths[n])]:
        notes.append(f"renamed {pluralize(len(renamed), 'image')} for one folder: {format_names(renamed, 3)}")
    with _new_folder(target) as root:
        pool, signatures = root.with_name("images"), bool(split) and len(indexed) < len(chosen)
        copies = _copy_images(data, stems, pool, link, signatures, notes)
        samples = [
            Sample(stems[n], copy.suffix, copy.size, _clipped(boxes, n, copy.size), "")
            for n, copy in copies.items()
        ]
        if split and opened and not signatures:
            samples = _divided(samples, opened.duplicate_groups([indexed[n] for n in copies]), split, notes)
        elif split:
            samples = _divided(samples, _groups(list(copies.values())), split, notes)
        for sample in samples:
            (root / layout.image_folder(sample.part)).mkdir(parents=True, exist_ok=True)
            (pool / sample.file_name).rename(root / layout.image_folder(sample.part) / sample.file_name)
        for path, text in layout.annotations(samples, labels):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text, encoding="utf-8", newline="")
        partial = [n for n in copies if data.partial[n]]
        if opened and (names := [indexed[n] for n in partial if n in indexed]):
            notes.append(_unjudged_note(opened, names, paths))
        elif partial:
            notes.append(
                f"{pluralize(len(partial), 'image')} known only from verdicts may hold objects that have no "
                "box; --index counts the likely ones"
            )
    if f"{target.url}/".startswith(f"{folder.url}/"):
        notes.append(f"{target} lies in the image folder; move it out before indexing that folder again")
    counts = np.bincount(np.concatenate([sample.boxes.label for sample in samples]), minlength=len(labels))
    by_label = Counter(dict(zip(labels, counts.tolist(), strict=True)))
    return Exported(Counter(sample.part for sample in samples), +by_label, notes)


def _check_arguments(folder: Location, target: Location, split: float | None, link: bool) -> None:
    if split is not None and not 0 < split < 1:
        raise InputError(f"--split is the share for validation, between 0 and 1, as in 0.2; not {split:g}.")
    if link and not (folder.is_local and target.is_local):
        raise InputError("--link needs both the images and the data set on a disk. Leave it out to copy.")
    if target.is_file() or (target.is_folder() and target.fs.ls(target.path)):
        raise InputError(f"{target}: already holds files; export to a new or empty folder")


@contextmanager
def _new_folder(target: Location) -> Iterator[Path]:
    """A local folder to fill. Nothing appears at `target` until all of it is written."""
    local = Path(target.path).resolve() if target.is_local else None
    scratch = local and (local if local.exists() else local.parent)
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".ctxdask-export-", dir=scratch) as temporary:
        (root := Path(temporary, "data")).mkdir()
        yield root
        if not local:
            for path in filter(Path.is_file, root.rglob("*")):
                target.create(path.relative_to(root).as_posix(), path.read_bytes())
        elif scratch != local:
            root.rename(local)
        else:
            for path in list(root.iterdir()):
                path.rename(local / path.name)


def _objects(data: Split, has_flags: bool, notes: list[str]) -> tuple[Boxes, list[int]]:
    """The boxes to write, and the positions of the images."""
    boxes = data.truth or Boxes.of()
    if not has_flags and (flagged := np.count_nonzero(boxes.flag != Flag.COUNTED)):
        notes.append(f"left out {pluralize(flagged, 'difficult or crowd box', 'es')}, which YOLO cannot mark")
        boxes = boxes[boxes.flag == Flag.COUNTED]
    if not boxes:
        raise InputError("The truth holds no object to export. Of the verdicts, only `yes` is one.")
    # A rejected find says nothing of the rest of its image, which must not be taught as background.
    unknown = data.partial & (np.bincount(boxes.image, minlength=len(data.images)) == 0)
    if unknown.any():
        notes.append(f"left out {pluralize(unknown.sum(), 'image')} with no verdict of yes")
    if data.checked:
        notes.append(f"{pluralize(len(data.checked), 'LVIS image')} may lack boxes of unchecked labels")
    return boxes, np.flatnonzero(data.covered & ~unknown).tolist()


def _label_ids(data: Split, boxes: Boxes) -> Labels:
    """The truth's own classes keep their order, and COCO's their ids. New labels follow them."""
    own = {name: n + 1 for name, n in data.source_ids["classes"].items()} or data.source_ids["categories"]
    ids = {name: int(n) for name, n in own.items() if str(n).isdecimal()}
    if data.source_ids["classes"]:  # one that no box has still holds its place
        ids |= {str(n - 1): n for n in set(range(1, max(ids.values()))) - set(ids.values())}
    new = [label for n in np.unique(boxes.label) if (label := data.labels[n]) not in ids]
    ids |= {label: n for n, label in enumerate(new, max(ids.values(), default=0) + 1)}
    return dict(sorted(ids.items(), key=lambda pair: pair[1]))


def _copy_images(
    data: Split, stems: dict[int, str], pool: Path, link: bool, signatures: bool, notes: list[str]
) -> dict[int, _Copy]:
    folder, failed = image_folder(str(data.folder)), {}

    def copy(position: int) -> _Copy | None:
        path, stamp = data.images.paths[position], data.images.stamps[position]
        (original,) = read_images(folder, [path], [stamp])
        try:
            if isinstance(original, OSError):
                if is_file_fault(original):
                    raise ImageError(str(original))
                raise original
            # A reduced decoding finds a truncated file too, and is enough for a large one's signature.
            size = image_size(original)
            rgb = decode_image(original, 8 if not signatures or min(size) >= 640 else 1)
            content, suffix = portable_image(original)
        except ImageError as error:
            failed[position] = error
            return None
        file = pool / (stems[position] + suffix)
        if link and content is original and (source := folder / path).is_local and source.is_file():
            _link(file, Path(source.path).resolve())
        else:
            file.write_bytes(content)
        return _Copy(suffix, size, not content.startswith(original), _signature(rgb) if signatures else None)

    pool.mkdir()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8) if folder.is_local else 16) as threads:
        copies = {n: result for n, result in zip(stems, threads.map(copy, stems), strict=True) if result}
    if failed:
        causes = "; ".join(f"{data.images.names[n]}: {failed[n]}" for n in sorted(failed)[:3])
        if not copies:
            raise InputError(f"No image can be read. {causes}")
        notes.append(f"left out {pluralize(len(failed), 'image')} that cannot be read, such as {causes}")
    if converted := sum(result.converted for result in copies.values()):
        notes.append(f"saved {pluralize(converted, 'image')} anew, upright and as 8-bit JPEG or PNG")
    return copies


def _link(file: Path, original: Path) -> None:
    """A hard link where the disk allows one, since supervision refuses a symbolic one in a COCO data set."""
    try:
        file.hardlink_to(original)
    except OSError:
        file.symlink_to(original)


def _signature(rgb: np.ndarray) -> np.ndarray:
    from ctxdask.maps.duplicates import image_signature  # numba is slow to import

    return image_signature(rgb)


def _groups(copies: Sequence[_Copy]) -> np.ndarray:
    from ctxdask.maps.duplicates import duplicate_groups

    return duplicate_groups(np.array([copy.signature for copy in copies]))


def _clipped(boxes: Boxes, image: int, size: tuple[int, int]) -> Boxes:
    own = boxes_of_image(boxes, image)
    return replace(own, box=own.box.clip(0, np.tile(size, 2)) + 0.0)


def _divided(samples: list[Sample], groups: np.ndarray, share: float, notes: list[str]) -> list[Sample]:
    """Move each group to `val`, in a seeded order, if it fits there and `train` loses no label."""
    members: dict[int, list[int]] = {}
    for position, group in enumerate(groups.tolist()):
        members.setdefault(group, []).append(position)
    if len(members) == 1:
        raise InputError("The images are all near-duplicates, so none can be held out. Leave --split out.")
    units = list(members.values())
    units = [units[n] for n in hash_order((samples[unit[0]].stem for unit in units), 0, "split")]
    labels = [{label for n in unit for label in samples[n].boxes.label.tolist()} for unit in units]
    in_train = Counter(label for own in labels for label in own)
    wanted, held = share * len(samples), set[int]()
    for unit, own in zip(units, labels, strict=True):
        fits = len(held) + len(unit) / 2 <= wanted and len(held) + len(unit) < len(samples)
        if fits and all(in_train[label] > 1 for label in own):
            held.update(unit)
            in_train.subtract(own)
    held = held or set(min(units, key=lambda unit: len(unit)))
    if abs(len(held) - wanted) > max(1, wanted / 4):
        notes.append(
            f"`val` has {len(held) / len(samples):.0%} of the images, as near-duplicates stay together"
        )
    return [sample._replace(part="val" if n in held else "train") for n, sample in enumerate(samples)]


def _names_in(index: "Index", data: Split, chosen: Sequence[int]) -> dict[int, str]:
    """The index's name for each chosen image that it has. It may be of a folder above or below."""
    lookup, folder = ImageLookup(index.listing), image_folder(str(data.folder))
    places = {n: lookup.find((folder / data.images.paths[n]).path) for n in chosen}
    same = {
        n: index.listing.names[at]
        for n, at in places.items()
        if at >= 0 and index.listing.sizes[at] == data.images.sizes[n]
    }
    if not (names := {n: name for n, name in same.items() if name in index}):
        raise InputError(f"--index is of {index.folder}, and has none of the images to export.")
    return names


def _unjudged_note(index: "Index", images: list[str], truth: list[str]) -> str:
    """A detector learns an object without a box as background."""
    known = f"{pluralize(len(images), 'image')} known only from verdicts"
    finds = index.find(index.read_examples(truth), top=PER_IMAGE * len(images), only=images).table
    if (likely := finds[finds["score"] >= LIKELY_SCORE]).empty:
        return f"0 likely objects still unjudged, in the {known}"
    counts = ", ".join(f"{label} {n:,}" for label, n in likely["label"].value_counts().items())
    return (
        f"{pluralize(len(likely), 'likely object')} still unjudged ({counts}), in "
        f"{likely['image'].nunique():,} of the {known}. A detector would learn them as background: judge "
        'them with "Finish accepted images" in `ctxdask review`, and export again'
    )
