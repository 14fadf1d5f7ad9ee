"""A manifest or shards in the place of an image folder, and reading images' files from any of them."""

import contextlib
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import groupby
from typing import Any

from ctxdask.core.storage_errors import UnreadableError, is_file_fault, with_retries
from ctxdask.formats.shards import Member, find_members, read_members, version_of
from ctxdask.fs import Location

FILES_AT_ONCE = 16
NUMBER_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")

_PATTERN = re.compile(rf"[*?[]|{NUMBER_RANGE.pattern}")
ARCHIVE_END = re.compile(r"\.(?:tar|zip)(?=/)", re.IGNORECASE)
_ROOT = re.compile(r"([a-z][a-z0-9+.-]*://[^/]*|(?=/))/?(.*)", re.DOTALL)


@dataclass(frozen=True, repr=False)
class ImageSet(Location):
    """Its URL is that of a manifest, an archive or a pattern of archives; it acts as the folder they are in.

    A path in it may also be absolute or a URL, and may lead through an archive to a member.
    """

    def __reduce__(self) -> tuple[type, tuple[str, bool]]:
        return ImageSet, (self.url, self.read_only)

    @cached_property
    def source(self) -> Location:
        """The manifest, the archive or the pattern itself."""
        return Location(self.url)

    @cached_property
    def _parts(self) -> tuple[Location, str]:
        source = self.source
        path = source.path.partition("?")[0] if source.is_web else source.path
        # A folder on a disk may have brackets in its own name.
        marks = (mark.start() for mark in _PATTERN.finditer(path))
        first = next((at for at in marks if not (source.is_local and _exists_up_to(path, at))), len(path))
        below = path[path.rfind("/", 0, first) + 1 :]
        url = self.url.partition("?")[0] if source.is_web else self.url
        above = "".join(url.rpartition(below)[::2])
        return Location(above if above.endswith("://") else above.removesuffix("/") or "/"), below

    @property
    def base(self) -> Location:
        """The folder where relative paths start."""
        return self._parts[0]

    @property
    def below(self) -> str:
        """The path of `source` below `base`."""
        return self._parts[1]

    @property
    def is_pattern(self) -> bool:
        return bool(_PATTERN.search(self.below)) and not (self.is_local and self.source.is_file())

    @cached_property
    def _opened(self) -> Any:
        return self.base.fs, self.base.path

    @cached_property
    def _roots(self) -> dict[str, Location]:
        return {}

    def at(self, path: str) -> Any:
        return self.base.at(path)

    def __truediv__(self, path: str) -> Any:
        return image_file(self, path, "")

    def rooted(self, path: str) -> tuple[Location, str]:
        """A plain folder, and the same file's path below it."""
        if not (absolute := _ROOT.fullmatch(path)):
            return self.base, path
        if absolute[1] not in self._roots:
            self._roots[absolute[1]] = Location(absolute[1] or "/")
        return self._roots[absolute[1]], absolute[2]

    def file(self, path: str) -> Location:
        """A file that is not in an archive."""
        if path == self.below:  # its URL may be signed
            return self.source
        folder, below = self.rooted(path)
        return folder / below

    def archive_of(self, path: str, stamp: str = "") -> str:
        """The start of a path that names its archive; empty if it leads through none."""
        ends = [found.end() for found in ARCHIVE_END.finditer(path)]
        if len(ends) == 1 and Member.of(stamp):
            return path[: ends[0]]
        return next((path[:end] for end in ends if not is_real_folder(self.file(path[:end]))), "")

    def all_local(self, paths: Sequence[str]) -> bool:
        return self.is_local and not any("://" in path for path in paths)

    def is_folder(self) -> bool:
        return self.is_web or self.base.is_folder()  # a web server need not list its folders

    def exists(self, name: str = "") -> bool:
        """Whether the storage that should hold a file can be seen. A manifest's file may be missing."""
        folder, _ = self.rooted(name)
        if folder is self.base:
            return self.is_folder()
        return not folder.is_local or self.file(self.archive_of(name) or name).parent.exists()

    def try_read(self, names: Sequence[str]) -> list[bytes | OSError]:
        return list(read_images(self, names, [""] * len(names)))


def _exists_up_to(path: str, at: int) -> bool:
    return os.path.exists(path[:at] + path[at:].partition("/")[0])


def is_real_folder(location: Location) -> bool:
    """Tells a folder named like an archive or a manifest from one. Remote storage is asked only once."""
    return location.is_folder() if location.is_local else not location.is_web and _is_remote_folder(location)


_is_remote_folder = lru_cache(maxsize=1024)(Location.is_folder)


@dataclass(frozen=True, repr=False)
class _MemberFile(Location):
    """One file in an archive, which can only be read."""

    archive: Location = field(kw_only=True)
    inner: str = field(kw_only=True)
    stamp: str = field(kw_only=True, compare=False)

    def __reduce__(self) -> Any:
        return _member_file, (self.archive, self.inner, self.stamp)

    @contextlib.contextmanager
    def _binary(self, **_: Any) -> Iterator[Any]:
        (content,) = read_members(self.archive, [self.inner], [self.stamp])
        if isinstance(content, OSError):
            raise content
        yield io.BytesIO(content)

    def size_and_stamp(self) -> tuple[int, str]:
        (member,) = find_members(self.archive, [self.inner])
        if isinstance(member, OSError) and not is_file_fault(member):
            raise member
        return (
            (0, "") if isinstance(member, OSError) else (member.size, member.stamp(version_of(self.archive)))
        )


def _member_file(archive: Location, inner: str, stamp: str) -> Location:
    return _MemberFile(f"{archive}/{inner}", archive=archive, inner=inner, stamp=stamp)


def image_file(folder: Location, path: str, stamp: str) -> Location:
    """`folder / path`. With its stamp, a member is read without a scan of its archive."""
    if not isinstance(folder, ImageSet):
        return folder / path
    if archive := folder.archive_of(path, stamp):
        return _member_file(folder.file(archive), path[len(archive) + 1 :], stamp)
    return folder.file(path)


def reading_order(folder: Location, paths: Sequence[str], stamps: Sequence[str]) -> list[int]:
    """The rows in the order in which `read_images` goes forwards through each archive."""
    if not isinstance(folder, ImageSet):
        return list(range(len(paths)))
    places = [
        (folder.archive_of(path, stamp), member.start) if (member := Member.of(stamp)) else ("", 0)
        for path, stamp in zip(paths, stamps, strict=True)
    ]
    return sorted(range(len(paths)), key=places.__getitem__)


def read_images(folder: Location, paths: Sequence[str], stamps: Sequence[str]) -> Iterator[bytes | OSError]:
    """Each file's bytes or error. Only a few files, or one run of an archive's members, are held at once."""
    if not isinstance(folder, ImageSet):
        for start in range(0, len(paths), FILES_AT_ONCE):
            yield from folder.try_read(paths[start : start + FILES_AT_ONCE])
        return
    for archive, rows in groupby(range(len(paths)), lambda n: folder.archive_of(paths[n], stamps[n])):
        own, own_stamps = zip(*((paths[n], stamps[n]) for n in rows), strict=True)
        if archive:
            yield from read_members(folder.file(archive), [p[len(archive) + 1 :] for p in own], own_stamps)
            continue
        for start in range(0, len(own), FILES_AT_ONCE):
            yield from folder.map(partial(_read_file, folder), own[start : start + FILES_AT_ONCE])


def _read_file(folder: ImageSet, file: Location) -> bytes | OSError:
    def read() -> bytes | OSError:
        if isinstance(content := file.try_read_whole(), OSError) and not is_file_fault(content):
            raise content
        return content

    if not file.is_web or file.url.startswith(f"{folder.base.url}/"):
        return file.try_read_whole()
    try:
        return with_retries(read)
    except OSError as error:  # a manifest's URLs may be on many hosts, of which some are gone for good
        return UnreadableError(str(error))
