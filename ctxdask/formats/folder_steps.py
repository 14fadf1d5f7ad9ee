"""Listing a folder in steps, of which each does a bounded amount of work and hands on the rest."""

import os
import re
import sys
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Self

import numpy as np

from ctxdask.formats.file_batch import BATCH_FILES, FileBatch, ListingStep, in_batches
from ctxdask.formats.images import SUFFIXES
from ctxdask.fs import Listed, Location, is_wanted

STEP_ENTRIES = 2**16  # a step that has seen so many starts no other folder
STEP_FOLDERS = 2**12
FAN_OUT = 32
STEP_PAGES = 32
PAGE_KEYS = 1000

_ORDERED_S3 = re.compile(r"s3a?://(?![^/]*--x-s3(/|$))")  # a directory bucket lists its keys in no order
_LAST = chr(sys.maxunicode)


@dataclass(frozen=True)
class FolderStep:
    """The first step of any folder."""

    folder: Location

    def run(self) -> Iterator[FileBatch | ListingStep]:
        self.folder.require_folder()
        if self.folder.is_local:
            yield from DiskStep.of(self.folder, [""]).run()
        elif _ORDERED_S3.match(self.folder.url):
            yield from KeyRangeStep(self.folder, "", _LAST).run()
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


@dataclass(frozen=True)
class KeyRangeStep:
    """The objects on S3 whose paths are after one and up to another, so that folders cost no requests."""

    folder: Location
    after: str
    until: str

    def run(self) -> Iterator[FileBatch | ListingStep]:
        found: list[Listed] = []
        for _ in range(STEP_PAGES):
            page, more = self.folder.list_page(found[-1].path if found else self.after, PAGE_KEYS)
            found += [file for file in page if file.path <= self.until]
            if not (more := more and page[-1].path < self.until):
                break
        yield from in_batches(file for file in found if is_wanted(file.path, SUFFIXES))
        if more:
            edges = sorted({found[-1].path, *self._edges(page[0].path, page[-1].path), self.until})
            yield from (KeyRangeStep(self.folder, after, until) for after, until in pairwise(edges))

    def _edges(self, first: str, last: str) -> list[str]:
        """Where the paths after `last` change in one character, from the earliest character on."""
        edges: list[str] = []
        # A whole page shares a prefix, so ranges that differ only further on would be smaller than one.
        shared, finest = _shared_length(last, self.until), _shared_length(last, first)
        for length in range(shared + 1, finest + 2):
            edge = last[:length] + _LAST
            while len(edges) < FAN_OUT and edge < self.until:
                page, _ = self.folder.list_page(edge, 1)
                if not page or page[0].path > self.until or page[0].path[: length - 1] != last[: length - 1]:
                    break
                edges.append(edge)
                edge = page[0].path[:length] + _LAST
            if len(edges) >= FAN_OUT // 4:
                break
        return edges


def _shared_length(first: str, second: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))
