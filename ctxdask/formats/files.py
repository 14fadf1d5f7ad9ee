"""Listing and reading local paths and URLs, through fsspec."""

import io
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from ctxdask.core.errors import InputError

MAX_FOLDER_DEPTH = 32
MAX_SMALL_FILE_BYTES = 16 * 2**20  # one image's annotations, or a list of label names
MAX_WHOLE_FILE_BYTES = 2**31  # any other file that is read in one piece

_LITTER_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_BATCH = 256

Result = TypeVar("Result")


@dataclass(frozen=True)
class Place:
    """A file or a folder. It prints as the user wrote it, less any password or token."""

    fs: AbstractFileSystem
    path: str
    shown: str

    @classmethod
    def of(cls, location: str) -> Self:
        """The place at a path or URL."""
        location = str(location)
        scheme, separator, rest = location.partition("://")
        host, slash, path = rest.partition("?")[0].partition("/")
        shown = scheme + separator + host.rpartition("@")[2] + slash + path
        try:
            fs, path = url_to_fs(location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"{shown}: {error}") from error
        return cls(fs, path, shown)

    def __str__(self) -> str:
        return self.shown

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.fs, posixpath.join(self.path, name), posixpath.join(self.shown, name))

    @property
    def name(self) -> str:
        """The last part of the path."""
        return posixpath.basename(self.path.rstrip("/"))

    @property
    def parent(self) -> Self:
        """The folder above."""
        return self.at(posixpath.dirname(self.path.rstrip("/")))

    @property
    def is_local(self) -> bool:
        """Whether this is on a mounted disk."""
        return isinstance(self.fs, LocalFileSystem)

    def at(self, path: str) -> Self:
        """Another path in the same storage."""
        return type(self)(self.fs, path, path if self.is_local else self.fs.unstrip_protocol(path))

    def is_folder(self) -> bool:
        """Whether there is a folder here."""
        return self.fs.isdir(self.path)

    def is_file(self) -> bool:
        """Whether there is a file here."""
        return self.fs.isfile(self.path)

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The binary file. A file that is absent, or is not text where text is read, is an InputError."""
        try:
            with self.fs.open(self.path, "rb") as file:
                yield file
        except FileNotFoundError:
            raise InputError(f"{self}: no such file or folder") from None
        except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
            raise InputError(f"{self}: cannot be read: {error.strerror or error}") from None
        except UnicodeDecodeError:
            raise InputError(f"{self}: not UTF-8 text; save it with the encoding UTF-8") from None

    @contextmanager
    def open_text(self) -> Iterator[io.TextIOWrapper]:
        """The file as a stream of UTF-8 lines."""
        with self.open() as file, io.TextIOWrapper(file, "utf-8-sig") as text:
            yield text

    def read_bytes(self, limit: int = MAX_SMALL_FILE_BYTES) -> bytes:
        """The whole file, if it holds at most `limit` bytes."""
        with self.open() as file:
            return self._whole(file, limit)

    def read_text(self, limit: int = MAX_SMALL_FILE_BYTES) -> str:
        """The whole file as UTF-8."""
        with self.open() as file:
            return self._whole(file, limit).decode("utf-8-sig")

    def _whole(self, file: Any, limit: int) -> bytes:
        if (size := file.seek(0, io.SEEK_END)) > limit:
            raise InputError(f"{self}: {size:,} bytes is over the limit of {limit:,} for such a file")
        file.seek(0)
        return file.read()

    def walk(self, suffixes: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
        """The path below this folder, and fsspec's details, of each file that ends so, in any letter case."""
        if not self.is_folder():
            raise InputError(f"{self}: {'a file, not a folder' if self.is_file() else 'no such folder'}")
        if self.is_local:
            yield from self._descend("", suffixes)
            return
        start = len(self.path.rstrip("/")) + 1
        for path, details in self.fs.find(self.path, detail=True).items():
            if path.lower().endswith(suffixes) and not any(map(_is_litter, path[start:].split("/"))):
                yield path[start:], details

    def _descend(self, below: str, suffixes: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
        """A disk goes file by file, where fsspec would hold a table of every file's details."""
        if below.count("/") > MAX_FOLDER_DEPTH:
            raise InputError(f"{self}: folders nest deeper than the limit of {MAX_FOLDER_DEPTH}: {below}")
        with os.scandir(posixpath.join(self.path, below)) as entries:
            for entry in entries:
                if _is_litter(entry.name):
                    continue
                if entry.is_dir():
                    yield from self._descend(f"{below}{entry.name}/", suffixes)
                elif entry.name.lower().endswith(suffixes) and entry.is_file():
                    status = entry.stat()
                    yield below + entry.name, {"size": status.st_size, "mtime": status.st_mtime}

    def map(self, read: Callable[[Self], Result], paths: Sequence[str]) -> Iterator[Result]:
        """`read` of each file below this folder, in order; many at once where each read is a request."""
        if self.is_local:
            yield from (read(self / path) for path in paths)
            return
        with ThreadPoolExecutor(32) as pool:
            for start in range(0, len(paths), _BATCH):
                yield from pool.map(read, [self / path for path in paths[start : start + _BATCH]])


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name.endswith(".zarr") or name in _LITTER_FOLDERS
