"""Reading a file that may be compressed, which its name says."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ctxdask.core.errors import InputError
from ctxdask.fs import MAX_WHOLE_FILE_BYTES, Location

MAX_EXPANSION = 200  # times the file's size; tables of boxes shrink about five times

_ALWAYS_ALLOWED_BYTES = 2**24
_HEAD_BYTES = 2**16


def _unzip(file: Any) -> Any:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1:
        raise zipfile.BadZipFile(f"it holds {len(names):,} files, not one; unpack it")
    return archive.open(names[0])


def _unzstd(file: Any) -> Any:
    import pyarrow

    return pyarrow.CompressedInputStream(file, "zstd")


CODECS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": _unzstd, ".zip": _unzip,
}  # fmt: skip


def plain_name(name: str) -> str:
    """The name in lower case, without a suffix of compression."""
    return name.lower().removesuffix(_codec(name))


def _codec(name: str) -> str:
    return next((suffix for suffix in CODECS if name.lower().endswith(suffix)), "")


class _Bounded(io.RawIOBase):
    def __init__(self, stream: Any, limit: int, file: Location) -> None:
        self._stream, self._left, self._file = stream, limit, file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)
        self._left -= size
        if self._left < 0:
            raise InputError(
                f"{self._file}: unpacks to more than the limit of {MAX_EXPANSION} times its size; unpack it"
            )
        return size


@contextmanager
def open_binary(file: Location) -> Iterator[Any]:
    """The file's bytes as a stream, unpacked."""
    with file.open() as raw:
        if not (codec := _codec(file.name)):
            yield raw
            return
        limit = max(MAX_EXPANSION * raw.seek(0, io.SEEK_END), _ALWAYS_ALLOWED_BYTES)
        raw.seek(0)
        try:
            with CODECS[codec](raw) as stream:
                yield io.BufferedReader(_Bounded(stream, limit, file), 2**16)
        except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError) as error:
            raise InputError(f"{file}: cannot be unpacked: {error}") from None


@contextmanager
def open_text(file: Location) -> Iterator[io.TextIOWrapper]:
    """The file as a stream of UTF-8 lines."""
    with open_binary(file) as stream, io.TextIOWrapper(stream, "utf-8-sig") as text:
        yield text


def read_head(file: Location) -> str:
    """The start of any file as text, for detecting its format."""
    with open_binary(file) as stream:
        return stream.read(_HEAD_BYTES).decode("utf-8-sig", "replace").lstrip()


def read_whole_text(file: Location) -> str:
    """A large file that is parsed in one piece."""
    if not _codec(file.name):
        return file.read_text(MAX_WHOLE_FILE_BYTES)
    content = bytearray()
    with open_binary(file) as stream:
        while piece := stream.read(2**20):
            content += piece
            if len(content) > MAX_WHOLE_FILE_BYTES:
                raise InputError(f"{file}: unpacks to more than the limit of {MAX_WHOLE_FILE_BYTES:,} bytes")
        return content.decode("utf-8-sig")
