"""The one path type: a file or folder on a disk, in an archive or in object storage, through fsspec."""

import contextlib
import glob
import hashlib
import io
import json
import os
import posixpath
import re
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ctxdask.core.errors import InputError, StoreError
from ctxdask.core.messages import redact
from ctxdask.core.storage_errors import UnreadableError, as_os_error, is_file_fault, raising_os_errors

MAX_FOLDER_DEPTH = 32
MAX_SMALL_FILE_BYTES = 16 * 2**20  # one image's annotations, or a list of label names
MAX_WHOLE_FILE_BYTES = 2**31  # any other file that is read in one piece

_IGNORED_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_BATCH = 256
# Each fsspec backend has its own names: s3fs, gcsfs and adlfs, disks and tar, zip, http, ftp.
_STAMPS = (
    "ETag", "etag", "mtime", "LastModified", "created", "CRC", "Content-MD5", "Last-Modified", "modify",
)  # fmt: skip
_TIMES = ("mtime", "LastModified", "last_modified")

Result = TypeVar("Result")


class FileInfo(NamedTuple):
    size: int
    modified: float  # seconds since 1970


class Listed(NamedTuple):
    """A file that `Location.walk` found."""

    path: str  # below the folder
    size: int
    stamp: str  # changes when the file does; empty if the listing has nothing of the kind


@dataclass(frozen=True)
class Location:
    """Only the URL travels in a task, never a client's credentials. It prints without passwords or tokens."""

    url: str
    read_only: bool = field(default=False, compare=False)

    def __reduce__(self) -> tuple[type, tuple[str, bool]]:
        return Location, (self.url, self.read_only)

    def __str__(self) -> str:
        return redact(self.url)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    @cached_property
    def _opened(self) -> tuple[fsspec.AbstractFileSystem, str]:
        # A cached listing would hide what other processes wrote.
        options: dict[str, Any] = {"use_listings_cache": False}
        if self.url.startswith(("s3://", "s3a://")):
            options["max_concurrency"] = 1  # within one object; or s3fs asks for each size before reading
        try:
            return fsspec.url_to_fs(self.url, **options)
        except (ImportError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"{self}: {error}") from None
        except Exception as error:  # an archive is opened at once
            raise as_os_error(error) from None

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return self._opened[0]

    @property
    def path(self) -> str:
        """The path within `fs`."""
        return self._opened[1]

    @property
    def name(self) -> str:
        """The last part of the path."""
        return posixpath.basename(re.sub(r"^(https?://[^?]*)\?.*", r"\1", self.path).rstrip("/"))

    @property
    def parent(self) -> Self:
        return self.at(posixpath.dirname(self.path.rstrip("/")))

    @property
    def is_local(self) -> bool:
        """Whether this is on a mounted disk."""
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_web(self) -> bool:
        """Whether this is on an HTTP server."""
        return self.path.startswith(("http://", "https://"))

    def __truediv__(self, name: str) -> Self:
        return self._moved(lambda link: _join(link, name), self._below(name))

    def at(self, path: str) -> Self:
        """Another path in the same storage."""

        def relink(link: str) -> str:
            return _join(link.removesuffix(self.path.strip("/")), path.lstrip("/"))

        return self._moved((lambda _: path) if self.is_local else relink, path)

    def _moved(self, relink: Callable[[str], str], path: str) -> Self:
        # In a chain, as in simplecache::zip://a::s3://b/c.zip, the first link with a scheme has the path.
        links = self.url.split("::") if "://" in self.url else [self.url]
        holder = next((n for n, link in enumerate(links) if "://" in link), 0)
        links[holder] = relink(links[holder])
        moved = replace(self, url="::".join(links))
        vars(moved)["_opened"] = self.fs, path
        return moved

    def _below(self, name: str) -> str:
        return _join(self.path, name)

    @raising_os_errors()
    def is_folder(self) -> bool:
        return self.fs.isdir(self.path)

    @raising_os_errors()
    def is_file(self) -> bool:
        return self.fs.isfile(self.path)

    @raising_os_errors()
    def exists(self, name: str = "") -> bool:
        return self.fs.exists(self._below(name))

    @contextlib.contextmanager
    def _binary(self, **options: Any) -> Iterator[Any]:
        with raising_os_errors():
            file = self.fs.open(self.path, "rb", **options)
        with file:
            yield file

    @contextlib.contextmanager
    def open(self, read_ahead: int | None = None) -> Iterator[Any]:
        """A user's binary file. One that is absent, or is not text where text is read, is an InputError."""
        options: dict[str, Any] = {}
        if read_ahead is not None:
            options = (
                {"cache_type": "readahead", "block_size": read_ahead}
                if read_ahead
                else {"cache_type": "none"}
            )
        try:
            with self._binary(**options) as file:
                yield file
        except FileNotFoundError:
            raise InputError(f"{self}: no such file or folder") from None
        except (IsADirectoryError, NotADirectoryError, PermissionError, UnreadableError) as error:
            raise InputError(f"{self}: cannot be read: {error.strerror or error}") from None
        except UnicodeDecodeError:
            raise InputError(f"{self}: not UTF-8 text; save it with the encoding UTF-8") from None

    @contextlib.contextmanager
    def open_text(self) -> Iterator[io.TextIOWrapper]:
        """The file as a stream of UTF-8 lines."""
        with self.open() as file, io.TextIOWrapper(file, "utf-8-sig") as text:
            yield text

    @contextlib.contextmanager
    def open_header(self) -> Iterator[Any]:
        """A binary file of which only a little is read, so that nothing is fetched ahead."""
        with raising_os_errors(), self._binary(cache_type="none") as file:
            yield file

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

    def require_folder(self) -> None:
        if not self.is_folder():
            raise InputError(f"{self}: {'a file, not a folder' if self.is_file() else 'no such folder'}")

    def walk(self, suffixes: tuple[str, ...]) -> Iterator[Listed]:
        """Each file below this folder whose name ends so, in any letter case. Hidden ones are passed over."""
        self.require_folder()
        if self.is_local:
            yield from self._descend("", suffixes)
            return
        with raising_os_errors():
            found = self.fs.find(self.path, detail=True)
        for full, details in found.items():
            path = full.removeprefix(self.path.rstrip("/")).lstrip("/")
            if is_wanted(path, suffixes):
                yield Listed(path, details["size"] or 0, _stamp(details))

    def _descend(self, below: str, suffixes: tuple[str, ...]) -> Iterator[Listed]:
        for path in self.scan(below, suffixes):
            yield from self._descend(path, suffixes) if path[-1] == "/" else [Listed(path, 0, "")]

    def scan(self, below: str, suffixes: tuple[str, ...]) -> Iterator[str]:
        """The paths of the files and folders directly in one folder on a disk. A folder's ends in a slash."""
        # fsspec would hold a table of every file's details.
        if below.count("/") > MAX_FOLDER_DEPTH:
            raise InputError(f"{self}: folders nest deeper than the limit of {MAX_FOLDER_DEPTH}: {below}")
        with os.scandir(self._below(below)) as entries:
            for entry in entries:
                if _is_ignored(entry.name):
                    continue
                if entry.is_dir():
                    yield f"{below}{entry.name}/"
                elif entry.name.lower().endswith(suffixes) and entry.is_file():
                    yield below + entry.name

    @raising_os_errors()
    def glob(self, pattern: str) -> list[str]:
        """The paths below this folder of the files that match."""
        root = self._below("")
        found = self.fs.glob(glob.escape(root) + pattern, detail=True)
        return [path.removeprefix(root) for path, details in found.items() if details["type"] != "directory"]

    @raising_os_errors()
    def list_page(self, after: str, most: int = 1000) -> tuple[list[Listed], bool]:
        """On S3, the next objects below this folder in the order of their paths, and whether more follow."""
        bucket, _, prefix = self._below("").partition("/")
        request = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": most, **self.fs.req_kw}
        page = self.fs.call_s3(
            "list_objects_v2", **request, **({"StartAfter": prefix + after} if after else {})
        )
        while not (objects := page.get("Contents", [])) and page["IsTruncated"]:  # past deleted objects
            page = self.fs.call_s3(
                "list_objects_v2", **request, ContinuationToken=page["NextContinuationToken"]
            )
        return [Listed(o["Key"][len(prefix) :], o["Size"], _stamp(o)) for o in objects], page["IsTruncated"]

    def size_and_stamp(self) -> tuple[int, str]:
        """For a listing without stamps, as over http: the server's stamp, or else a hash of the bytes."""
        try:
            with raising_os_errors():
                details = self.fs.info(self.path)
                if stamp := _stamp(details):
                    return details["size"] or 0, stamp
                content = self.fs.cat_file(self.path)
        except OSError as error:
            if not is_file_fault(error):
                raise
            return 0, ""  # recorded when it is decoded
        return len(content), hashlib.sha256(content).hexdigest()[:16]

    def all_local(self, paths: Sequence[str]) -> bool:
        """Whether these files of this folder are on a mounted disk."""
        return self.is_local

    def map(self, read: Callable[[Self], Result], paths: Sequence[str]) -> Iterator[Result]:
        """`read` of each file below this folder, in order; many at once where each read is a request."""
        return read_each(read, (self / path for path in paths), self.all_local(paths))

    @raising_os_errors()
    def entries(self) -> dict[str, FileInfo]:
        """Every object below this folder, by relative path."""
        root = self._below("")
        return {
            path.removeprefix(root): FileInfo(details["size"], self._modified(path, details))
            for path, details in self.fs.find(root, detail=True).items()
        }

    def _modified(self, path: str, details: Mapping[str, Any]) -> float:
        times = [details[key] for key in _TIMES if details.get(key) is not None]
        when = times[0] if times else self.fs.modified(path)
        return when.timestamp() if isinstance(when, datetime) else float(when)

    def try_read(self, names: Sequence[str]) -> list[bytes | OSError]:
        """The bytes or the error of each object below this folder. Names are never taken for patterns."""
        paths = [self._below(name) for name in names]
        unbounded = [None] * len(paths)
        contents = self.fs.cat_ranges(paths, unbounded, unbounded, on_error="return") if paths else []
        return [as_os_error(each) if isinstance(each, Exception) else each for each in contents]

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        """Each object's bytes, or None where it does not exist."""
        contents = self.try_read(names)
        for content in contents:
            if isinstance(content, Exception) and not isinstance(content, FileNotFoundError):
                raise content
        return [None if isinstance(content, Exception) else content for content in contents]

    def try_read_whole(self) -> bytes | OSError:
        """This file's bytes or its error, in one request."""
        try:
            with raising_os_errors():
                return self.fs.cat_file(self.path)
        except OSError as error:
            return error

    @raising_os_errors()
    def read_range(self, start: int, end: int) -> bytes:
        """This file's bytes from `start` up to `end`, or to its own end."""
        try:
            content = self.fs.cat_file(self.path, start=start, end=end)
        except Exception:
            if start >= self.fs.size(self.path):  # servers refuse such a range
                return b""
            raise
        return content[start:end] if len(content) > end - start else content  # a web server may ignore it

    def read_ranges(self, name: str, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        """An object's bytes from each start up to each end."""
        starts, ends = map(list, zip(*ranges, strict=True))
        contents = self.fs.cat_ranges([self._below(name)] * len(starts), starts, ends, on_error="return")
        if errors := [content for content in contents if isinstance(content, Exception)]:
            raise as_os_error(errors[0])
        return contents

    def read_json(self, name: str) -> Any:
        return parse_json(self.read([name])[0])

    def _check_writable(self) -> None:
        if self.read_only:
            raise StoreError(f"{self} was opened read-only.")

    @raising_os_errors()
    def write(self, objects: Mapping[str, bytes]) -> None:
        """Replace each object whole: a reader sees the old bytes or the new."""
        self._check_writable()
        if not self.is_local:
            self.fs.pipe({self._below(name): content for name, content in objects.items()})
            return
        for name, content in objects.items():
            path = self._below(name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            partial = f"{path}.{uuid.uuid4().hex}.partial"
            try:
                self.fs.pipe_file(partial, content)
                os.replace(partial, path)
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.unlink(partial)
                raise OSError(error.errno, error.strerror, path) from None

    def write_json(self, name: str, value: Any) -> None:
        self.write({name: json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"})

    @raising_os_errors()
    def create(self, name: str, content: bytes) -> None:
        """Write a new object, or raise FileExistsError: a conditional write."""
        self._check_writable()
        if self.is_local:
            os.makedirs(self.path, exist_ok=True)
            with open(self._below(name), "xb") as file:
                file.write(content)
        else:
            self.fs.pipe_file(self._below(name), content, mode="create")

    @raising_os_errors()
    def delete(self, names: Iterable[str]) -> None:
        self._check_writable()
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                self.fs.rm_file(self._below(name))


def read_each(read: Callable[[Any], Result], files: Iterable[Location], local: bool) -> Iterator[Result]:
    """`read` of each file, in order; many at once unless they are local."""
    if local:
        yield from map(read, files)
        return
    files = iter(files)
    with ThreadPoolExecutor(32) as pool:
        while some := list(islice(files, _BATCH)):
            yield from pool.map(read, some)


def _join(folder: str, name: str) -> str:
    return f"{folder}{name}" if not folder or folder.endswith("/") else f"{folder}/{name}"


def _stamp(details: Mapping[str, Any]) -> str:
    return str(next(filter(None, map(details.get, _STAMPS)), ""))


def is_wanted(path: str, suffixes: tuple[str, ...]) -> bool:
    """Whether a file's name ends so, and neither it nor a folder on its path is hidden."""
    return path.lower().endswith(suffixes) and not any(map(_is_ignored, path.split("/")))


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name.endswith(".zarr") or name in _IGNORED_FOLDERS


def parse_json(content: bytes | None) -> Any:
    """The value of one of our own JSON objects, or None if it is missing or damaged."""
    try:
        return json.loads(content or b"")
    except ValueError:
        return None
