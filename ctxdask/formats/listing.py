"""Which images a job's `images` stands for, in steps that can run anywhere."""

from collections.abc import Iterator

import numpy as np

from ctxdask.formats.file_batch import FileBatch, ListingStep
from ctxdask.formats.folder_steps import FolderStep
from ctxdask.formats.images import DECODED_SUFFIXES, ImageList, stem
from ctxdask.fs import Location

__all__ = ["FileBatch", "ListingStep", "first_step", "image_folder", "image_list", "list_images"]


def image_folder(images: str) -> Location:
    """What the images' paths are below."""
    return Location(images)


def first_step(images: str) -> ListingStep:
    """The step from which all others follow. It reads nothing until it is run."""
    return FolderStep(Location(images))


def image_list(batch: FileBatch) -> ImageList:
    """The images of a stamped batch. Files whose names agree up to their image extensions must share one."""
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


def _converted_originals(paths: list[str]) -> list[int]:
    """Raw and HEIC files beside a copy that can be decoded, such as a.cr2 beside a.jpg."""
    others = {n: stem(path) for n, path in enumerate(paths) if not path.lower().endswith(DECODED_SUFFIXES)}
    copies = {stem(path) for n, path in enumerate(paths) if n not in others} if others else set()
    return [n for n, name in others.items() if name in copies]
