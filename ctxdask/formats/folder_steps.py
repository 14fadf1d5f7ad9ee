"""Listing a folder in steps, of which each does a bounded amount of work and hands on the rest."""

import os
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from ctxdask.formats.file_batch import BATCH_FILES, FileBatch, ListingStep, in_batches
from ctxdask.formats.images import SUFFIXES
from ctxdask.fs import Location

STEP_ENTRIES = 2**16  # a step that has seen so many starts no other folder
STEP_FOLDERS = 2**12
FAN_OUT = 32


@dataclass(frozen=True)
class FolderStep:
    """The first step of any folder."""

    folder: Location

    def run(self) -> Iterator[FileBatch | ListingStep]:
        if self.folder.is_local:
            self.folder.require_folder()
            yield from DiskStep.of(self.folder, [""]).run()
        else:
            yield from in_batches(self.folder.walk(SUFFIXES))


@dataclass(frozen=True)
class DiskStep:
    """Some folders on a disk, breadth first. No file is asked for its size or stamp."""

    folder: Location
    packed: bytes  # their paths, compressed, since there may be one for each image

    @classmethod
    def of(cls, folder: Location, below: Iterable[str]) -> Self:
        return cls(folder, zlib.compress(os.fsencode("\0".join(below)), 1))

    def run(self) -> Iterator[FileBatch | ListingStep]:
        waiting = deque(os.fsdecode(zlib.decompress(self.packed)).split("\0"))
        paths: list[str] = []
        seen = 0
        while waiting and seen < STEP_ENTRIES:
            for path in self.folder.scan(waiting.popleft(), SUFFIXES):
                seen += 1
                (waiting if path[-1] == "/" else paths).append(path)
                if len(paths) == BATCH_FILES:
                    yield _unstamped(paths)
                    paths = []
                elif len(waiting) == 2 * STEP_FOLDERS:
                    yield self.of(self.folder, [waiting.pop() for _ in range(STEP_FOLDERS)])
        if paths:
            yield _unstamped(paths)
        left = list(waiting)
        yield from (self.of(self.folder, left[n::FAN_OUT]) for n in range(min(FAN_OUT, len(left))))


def _unstamped(paths: list[str]) -> FileBatch:
    return FileBatch(paths, np.zeros(len(paths), np.int64), [""] * len(paths))
