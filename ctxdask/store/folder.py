"""A folder of objects, on a disk or in object storage."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import fsspec
from fsspec.implementations.local import LocalFileSystem


class Entry(NamedTuple):
    size: int
    modified: float


def _as_os_error(error: Exception) -> OSError:
    """An object store's client has errors of its own, as for a lost connection."""
    return error if isinstance(error, OSError) else OSError(f"{type(error).__name__}: {error}")


@contextlib.contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise _as_os_error(error) from error


@dataclass(frozen=True)
class Folder:
    """Holds only its URL, so that credentials never travel in a task."""

    url: str

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Folder, (self.url,)

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.url.rstrip('/')}/{name}")

    @cached_property
    def _opened(self) -> tuple[fsspec.AbstractFileSystem, str]:
        # A cached listing would hide what other processes wrote.
        options: dict[str, Any] = {"use_listings_cache": False}
        if self.url.startswith(("s3://", "s3a://")):
            options["max_concurrency"] = 1  # within one object; or s3fs asks for each size before reading
        return fsspec.url_to_fs(self.url, **options)

    @property
    def _fs(self) -> fsspec.AbstractFileSystem:
        return self._opened[0]

    def _path(self, name: str) -> str:
        return f"{self._opened[1].rstrip('/')}/{name}"

    @property
    def is_local(self) -> bool:
        return isinstance(self._fs, LocalFileSystem)

    @_storage_errors()
    def exists(self, name: str = "") -> bool:
        return self._fs.exists(self._path(name))

    @_storage_errors()
    def entries(self) -> dict[str, Entry]:
        """Every object below this folder, by relative path."""
        root = self._path("")
        return {
            path.removeprefix(root): Entry(
                info["size"], info["mtime"] if "mtime" in info else self._modified(path, info)
            )
            for path, info in self._fs.find(root, detail=True).items()
        }

    def _modified(self, path: str, info: Mapping[str, Any]) -> float:
        return (info.get("LastModified") or self._fs.modified(path)).timestamp()

    def try_read(self, names: Sequence[str]) -> list[bytes | Exception]:
        """Each object's bytes or error. Names are never taken for patterns."""
        paths = [self._path(name) for name in names]
        unbounded = [None] * len(paths)
        contents = self._fs.cat_ranges(paths, unbounded, unbounded, on_error="return") if paths else []
        return [_as_os_error(each) if isinstance(each, Exception) else each for each in contents]

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        """Each object's bytes, or None where it does not exist."""
        contents = self.try_read(names)
        for content in contents:
            if isinstance(content, Exception) and not isinstance(content, FileNotFoundError):
                raise content
        return [None if isinstance(content, Exception) else content for content in contents]

    def read_json(self, name: str) -> Any:
        return parse_json(self.read([name])[0])

    @_storage_errors()
    def write(self, objects: Mapping[str, bytes]) -> None:
        """Replace each object whole: a reader sees the old bytes or the new."""
        if not self.is_local:
            self._fs.pipe({self._path(name): content for name, content in objects.items()})
            return
        for name, content in objects.items():
            path = self._path(name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            partial = f"{path}.{uuid.uuid4().hex}.partial"
            try:
                self._fs.pipe_file(partial, content)
                os.replace(partial, path)
            except OSError as error:
                with contextlib.suppress(OSError):
                    os.unlink(partial)
                raise OSError(error.errno, error.strerror, path) from None

    def write_json(self, name: str, value: Any) -> None:
        self.write({name: json.dumps(value, indent=1, allow_nan=False).encode() + b"\n"})

    @_storage_errors()
    def create(self, name: str, content: bytes) -> None:
        """Write a new object, or raise FileExistsError: a conditional write."""
        if self.is_local:
            os.makedirs(self._path(""), exist_ok=True)
            with open(self._path(name), "xb") as file:
                file.write(content)
        else:
            self._fs.pipe_file(self._path(name), content, mode="create")

    @_storage_errors()
    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(self._path(name))


def parse_json(content: bytes | None) -> Any:
    """The value of one of our own JSON objects, or None if it is missing or damaged."""
    try:
        return json.loads(content or b"")
    except ValueError:
        return None
