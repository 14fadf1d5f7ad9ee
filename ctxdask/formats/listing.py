"""Which images a job's `images` stands for, in steps that can run anywhere."""

import re
from collections.abc import Iterator

import numpy as np

from ctxdask.formats.compressed import plain_name
from ctxdask.formats.file_batch import FileBatch, ListingStep
from ctxdask.formats.folder_steps import FolderStep
from ctxdask.formats.image_set import ImageSet, is_real_folder
from ctxdask.formats.images import DECODED_SUFFIXES, ImageList, stem
from ctxdask.formats.manifest_csv import CsvStep
from ctxdask.formats.manifest_parquet import ParquetStep
from ctxdask.formats.shard_steps import PatternStep, ShardStep
from ctxdask.formats.shards import ARCHIVES
from ctxdask.fs import Location

__all__ = ["FileBatch", "ListingStep", "first_step", "image_folder", "image_list", "list_images"]

_CSV = (".csv", ".tsv", ".txt")
_PARQUET = (".parquet", ".pq")


def image_folder(images: str) -> Location:
    """What the images' paths are below. Its URL is `images`, and this function opens that again."""
    # By the text, since opening an archive in a chain reads it.
    link = next((link for link in images.split("::") if "://" in link), images)
    name = re.sub(r"^(https?://[^?]*)\?.*", r"\1", link).partition("://")[2] if "://" in link else link
    is_set = plain_name(name).endswith(_CSV) or name.lower().endswith((*_PARQUET, *ARCHIVES))
    return ImageSet(images) if is_set and not is_real_folder(Location(images)) else Location(images)


def first_step(images: str) -> ListingStep:
    """The step from which all others follow."""
    folder = image_folder(images)
    if not isinstance(folder, ImageSet):
        return FolderStep(folder)
    if plain_name(folder.below).endswith(_CSV):
        return CsvStep(folder)
    if folder.below.lower().endswith(_PARQUET):
        return ParquetStep(folder)
    return PatternStep(folder) if folder.is_pattern else ShardStep(folder, folder.below)


def image_list(batch: FileBatch) -> ImageList:
    """The images of a stamped batch. Files whose names agree up to their image extensions must share one."""
    if len(set(batch.paths)) < len(batch):
        batch = _without_repeats(batch)
    if originals := _converted_originals(batch.paths):
        batch = batch.take(np.delete(np.arange(len(batch)), originals))
    return ImageList.of(batch.paths, batch.sizes, batch.stamps)


def list_images(images: str) -> ImageList:
    """Every image, listed in this process. Hidden files and folders are passed over."""
    folder = image_folder(images)
    return image_list(FileBatch.join(batch.stamped(folder) for batch in _batches(first_step(images))))


def _batches(step: ListingStep) -> Iterator[FileBatch]:
    steps = [step]
    while steps:
        for found in steps.pop().run():
            if isinstance(found, FileBatch):
                yield found
            else:
                steps.append(found)


def _without_repeats(batch: FileBatch) -> FileBatch:
    """Rows of one file may disagree. All their stamps count, so that their order does not matter."""
    rows: dict[str, list[int]] = {}
    for row, path in enumerate(batch.paths):
        rows.setdefault(path, []).append(row)
    sizes = batch.sizes.tolist()
    return FileBatch(
        list(rows),
        np.array([max(sizes[n] for n in own) for own in rows.values()], np.int64),
        [" ".join(sorted({batch.stamps[n] for n in own})) for own in rows.values()],
    )


def _converted_originals(paths: list[str]) -> list[int]:
    """Raw and HEIC files beside a copy that can be decoded, such as a.cr2 beside a.jpg."""
    others = {n: stem(path) for n, path in enumerate(paths) if not path.lower().endswith(DECODED_SUFFIXES)}
    copies = {stem(path) for n, path in enumerate(paths) if n not in others} if others else set()
    return [n for n, name in others.items() if name in copies and name != paths[n]]
