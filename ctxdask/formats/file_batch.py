"""Image files as a listing gives them, and the steps that give them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol, Self

import numpy as np

from ctxdask.fs import Listed, Location

BATCH_FILES = 2**14


@dataclass(frozen=True)
class FileBatch:
    """Files in no order. A manifest may give one several times."""

    paths: list[str]
    sizes: np.ndarray  # int64 bytes
    stamps: list[str]  # empty where the listing gave none

    @classmethod
    def of(cls, files: Sequence[Listed]) -> Self:
        sizes = np.array([file.size for file in files], np.int64)
        return cls([file.path for file in files], sizes, [file.stamp for file in files])

    @classmethod
    def join(cls, batches: Iterable[Self]) -> Self:
        batches = list(batches)
        return cls(
            list(chain.from_iterable(batch.paths for batch in batches)),
            np.concatenate([np.zeros(0, np.int64), *(batch.sizes for batch in batches)]),
            list(chain.from_iterable(batch.stamps for batch in batches)),
        )

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: np.ndarray | Sequence[int] | slice) -> Self:
        """The files at these positions, or where a mask is true."""
        chosen = np.arange(len(self))[rows].tolist()
        return type(self)([self.paths[n] for n in chosen], self.sizes[rows], [self.stamps[n] for n in chosen])

    def stamped(self, folder: Location) -> Self:
        """With the sizes and stamps that the listing did not give. A missing file keeps an empty stamp."""
        sizes, stamps = self.sizes.tolist(), list(self.stamps)
        if "" in stamps and folder.is_local:
            root = os.path.join(folder.path, "")
            for row, path in enumerate(self.paths):
                if not stamps[row]:
                    try:
                        status = os.stat(path if path[0] == "/" else root + path)
                    except (OSError, UnicodeEncodeError):  # or the path is a URL or a member's
                        continue
                    sizes[row], stamps[row] = status.st_size, str(status.st_mtime or "")
        if rows := [row for row, stamp in enumerate(stamps) if not stamp]:
            asked = folder.map(Location.size_and_stamp, [self.paths[row] for row in rows])
            for row, details in zip(rows, asked, strict=True):
                sizes[row], stamps[row] = details
        return type(self)(self.paths, np.array(sizes, np.int64), stamps)


class ListingStep(Protocol):
    """A part of a listing: small, picklable, and safe to run again."""

    def run(self) -> Iterator["FileBatch | ListingStep"]:
        """The files that it finds, and the steps that find the rest."""


def in_batches(files: Iterable[Listed]) -> Iterator[FileBatch]:
    files = iter(files)
    while some := list(islice(files, BATCH_FILES)):
        yield FileBatch.of(some)
