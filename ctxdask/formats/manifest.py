"""What CSV and Parquet manifests share: their columns' names, and the paths that their rows give."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, redact
from ctxdask.formats.file_batch import BATCH_FILES, FileBatch, ListingStep
from ctxdask.formats.image_set import ImageSet
from ctxdask.formats.images import SUFFIXES
from ctxdask.formats.shard_steps import ShardStep
from ctxdask.formats.shards import ARCHIVES

MAX_CELL_CHARACTERS = 4096

# In lower case, without spaces or underscores; the first that is present wins.
_PATHS = (
    "path", "imagepath", "filepath", "relativepath", "fullpath", "fullname", "url", "imageurl", "uri",
    "imageuri", "s3uri", "filename", "file", "image", "imagename", "key", "name", "shard", "archive",
)  # fmt: skip
_SIZES = ("size", "bytes", "filesize", "sizebytes", "contentlength", "length")
_STAMPS = (
    "stamp", "etag", "md5", "sha256", "sha1", "checksum", "mtime", "lastmodified", "lastmodifieddate",
    "lastwritetime", "modified", "modificationtime", "updated",
)  # fmt: skip
_KNOWN_FILES = (*SUFFIXES, *ARCHIVES)
# A listing of a whole folder has these too. Any other file may be an image under an odd name.
_OTHER_FILES = (
    "/",
    ".txt",
    ".xml",
    ".json",
    ".csv",
    ".tsv",
    ".parquet",
    ".yaml",
    ".yml",
    ".md",
    ".db",
    ".ini",
)
_NEEDS_CARE = re.compile(r"[\\:\0]|//|/\.|^[.~]")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_ON_WINDOWS = re.compile(r"[A-Za-z]:[\\/]|\\\\")

Row = tuple[int, str, str, str]  # its number in the file, and its path, size and stamp


class Columns(NamedTuple):
    """Where each column stands."""

    path: int
    size: int | None = None
    stamp: int | None = None


def names_a_file(cell: str) -> bool:
    return "://" in cell or cell.strip().lower().endswith(_KNOWN_FILES)


def find_columns(header: Sequence[str], first_row: Sequence[str]) -> Columns | None:
    """Of several columns named like paths, as `path` and `filename`, the one that holds a file's is taken."""
    cells = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    paths, sizes, stamps = (
        [cells.index(n) for n in known if n in cells] for known in (_PATHS, _SIZES, _STAMPS)
    )
    paths.sort(key=lambda at: not (at < len(first_row) and names_a_file(first_row[at])))
    return Columns(paths[0], next(iter(sizes), None), next(iter(stamps), None)) if paths else None


def no_path_column(images: ImageSet, header: Sequence[str]) -> InputError:
    return InputError(
        f"{images}: a manifest needs a column named `path` or `url`, or only one column; "
        f"it starts with {format_names([redact(cell) for cell in header])}"
    )


def files_of(images: ImageSet, rows: Iterable[Row], unit: str) -> Iterator[FileBatch | ListingStep]:
    """The rows' images in batches, and a step for each archive."""
    stored_path = _path_reader(images)
    paths: list[str] = []
    sizes: list[int] = []
    stamps: list[str] = []
    for number, cell, size, stamp in rows:
        try:
            if len(cell) > MAX_CELL_CHARACTERS or len(stamp) > MAX_CELL_CHARACTERS:
                raise ValueError(f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters")
            path = stored_path(cell.strip())
        except ValueError as error:
            raise InputError(f"{images}, {unit} {number}: {error}") from None
        if not path or (lower := path.lower()).endswith(_OTHER_FILES):
            continue
        if lower.endswith(ARCHIVES):
            yield ShardStep(images, path)
            continue
        paths.append(path)
        sizes.append(_byte_count(size) if size else 0)
        stamps.append(stamp.strip())
        if len(paths) == BATCH_FILES:
            yield FileBatch(paths, np.array(sizes, np.int64), stamps)
            paths, sizes, stamps = [], [], []
    if paths:
        yield FileBatch(paths, np.array(sizes, np.int64), stamps)


def _byte_count(cell: str) -> int:
    """0 stands for an unknown size: a column `size` may also hold "640x480" or "large"."""
    digits = cell.strip().removesuffix(".0")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else 0


def _path_reader(images: ImageSet) -> Callable[[str], str]:
    """One spelling for each file: relative if it is below the manifest's folder. Empty for a hidden one."""
    base = images.base
    real = os.path.realpath(base.path) if base.is_local else base.url
    roots = tuple(root.rstrip("/") + "/" for root in (base.path if base.is_local else base.url, real))

    def stored_path(cell: str) -> str:
        unusual = _NEEDS_CARE.search(cell)
        path = _normalized(cell, real) if unusual else cell
        if path.startswith(roots):
            path = path.removeprefix(roots[0] if path.startswith(roots[0]) else roots[1])
        return "" if unusual and posixpath.basename(path).startswith(".") else path

    return stored_path


def _normalized(cell: str, folder: str) -> str:
    if "\0" in cell:
        raise ValueError("the path holds a NUL character; save the file with the encoding UTF-8")
    if "://" in cell:
        url = _URL.fullmatch(cell)
        if not url or "::" in cell.partition("]")[2 if "]" in cell else 0]:
            raise ValueError("this is not a plain URL. For the images in an archive, list the archive itself")
        if "?" in cell:
            raise ValueError(
                "the URL has a query, which may be a signature. An image's path is stored in the output, so "
                "list the objects themselves, as s3://bucket/key, with credentials in the environment"
            )
        if "@" in cell and redact(cell := f"{url[1].lower()}://{url[2]}") != cell:
            raise ValueError(
                "the URL holds a password. Give credentials in the environment or a credentials file"
            )
        if url[1].lower() != "file":
            return f"{url[1].lower()}://{url[2]}"
        cell = unquote(url[2].removeprefix("localhost"))
    if _ON_WINDOWS.match(cell):
        raise ValueError(f"{cell[:100]!r} is a path on Windows; give it relative to the manifest's folder")
    cell = cell.replace("\\", "/")
    if cell.endswith("/"):
        return ""
    path = posixpath.normpath(os.path.expanduser(cell) if cell.startswith("~/") else cell)
    if path.startswith("../"):
        scheme, mark, start = folder.rpartition("://")
        return scheme + mark + posixpath.normpath(f"{start}/{path}")
    return path[1:] if path.startswith("//") else path
