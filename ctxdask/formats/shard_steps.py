"""Listing shards: a step that finds the archives, and one for each."""

import contextlib
import glob
import hashlib
import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from ctxdask.core.errors import InputError
from ctxdask.formats.file_batch import FileBatch, ListingStep, in_batches
from ctxdask.formats.image_set import NUMBER_RANGE, ImageSet
from ctxdask.formats.shards import ARCHIVES, Member, scan, version_of
from ctxdask.fs import Listed, Location, is_wanted

MAX_NUMBERED_SHARDS = 10**6


@dataclass(frozen=True)
class ShardStep:
    images: ImageSet
    path: str
    tables: Location | None = None  # where tars' members are kept, since finding them reads a tar through

    def run(self) -> Iterator[FileBatch | ListingStep]:
        archive = self.images.file(self.path)
        version = version_of(archive)  # first, so that a change during the scan shows in the next run
        members = self._members(archive, version).items()
        return in_batches(Listed(f"{self.path}/{name}", m.size, m.stamp(version)) for name, m in members)

    def _members(self, archive: Location, version: str) -> dict[str, Member]:
        if not (version and self.tables):
            return scan(archive)
        name = hashlib.sha256(str(archive).encode(errors="replace")).hexdigest()[:32]
        with contextlib.suppress(zlib.error):  # it is missing or damaged
            kept, members = json.loads(zlib.decompress(self.tables.read([name])[0] or b""))
            if kept == version:
                return {path: Member(*member) for path, member in members.items()}
        members = scan(archive)
        if not self.tables.read_only:
            self.tables.write({name: zlib.compress(json.dumps([version, members]).encode())})
        return members


@dataclass(frozen=True)
class PatternStep:
    images: ImageSet

    def run(self) -> Iterator[FileBatch | ListingStep]:
        paths = {path for pattern in self._numbered() for path in self._matches(pattern)}
        if not paths:
            raise InputError(f"{self.images}: no file matches")
        return (ShardStep(self.images, path) for path in sorted(paths))

    def _numbered(self) -> Iterator[str]:
        """The pattern with each number of a range such as {000..127}."""
        parts = NUMBER_RANGE.split(self.images.below)
        texts, firsts, lasts = parts[::3], parts[1::3], parts[2::3]
        ranges = [range(int(first), int(last) + 1) for first, last in zip(firsts, lasts, strict=True)]
        if math.prod(max(each.stop - each.start, 1) for each in ranges) > MAX_NUMBERED_SHARDS:
            raise InputError(f"{self.images}: names more than the limit of {MAX_NUMBERED_SHARDS:,} shards")
        for numbers in product(*ranges):
            padded = (str(n).zfill(len(first)) for n, first in zip(numbers, firsts, strict=True))
            yield texts[0] + "".join(number + text for number, text in zip(padded, texts[1:], strict=True))

    def _matches(self, pattern: str) -> list[str]:
        if not glob.has_magic(pattern):
            return [pattern]
        return [path for path in self.images.base.glob(pattern) if is_wanted(path, ARCHIVES)]
