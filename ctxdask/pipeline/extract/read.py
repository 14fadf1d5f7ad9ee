"""Reading image files on a worker, and handing them to its sandbox."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ctxdask.core.errors import ImageError
from ctxdask.core.storage_errors import is_file_fault
from ctxdask.execution.sandbox import Sandbox, Work
from ctxdask.formats.image_set import read_images, reading_order
from ctxdask.formats.images import MAX_FILE_BYTES
from ctxdask.fs import Location
from ctxdask.store.images import digest_of


class ImageFile(NamedTuple):
    name: str
    path: str
    size: int
    stamp: str  # says where in its shard a member lies


def read_files(folder: Location, files: Sequence[ImageFile]) -> Iterator[bytes | ImageError]:
    """A file's own fault fails its image. Any other error is the storage's, and fails the task."""
    wanted = [file for file in files if file.size <= MAX_FILE_BYTES]
    contents = read_images(folder, [file.path for file in wanted], [file.stamp for file in wanted])
    for file in files:
        if file.size > MAX_FILE_BYTES:
            yield ImageError(f"its {file.size:,} bytes are over the limit of {MAX_FILE_BYTES:,}")
        elif isinstance(content := next(contents), bytes):
            yield content
        # Expired credentials are a PermissionError too, but then the folder cannot be seen either.
        elif is_file_fault(content) and folder.exists():
            yield ImageError(f"it cannot be read: {content}")
        else:
            raise content


def _read_forwards(folder: Location, files: Sequence[ImageFile]) -> Iterator[tuple[int, bytes | ImageError]]:
    """Each file's row and content, in the order in which shards hold them."""
    order = reading_order(folder, [file.path for file in files], [file.stamp for file in files])
    return zip(order, read_files(folder, [files[row] for row in order]), strict=True)


def process_files(
    sandbox: Sandbox, work: Work, folder: Location, files: Sequence[ImageFile]
) -> list[tuple[int, Any]]:
    """For each file, a hash of its bytes, and the work's result or an ImageError."""
    if not files:
        return []
    results: dict[int, tuple[int, Any]] = {}
    contents = _read_forwards(folder, files)
    with sandbox.session(work) as session:
        for row, content in contents:
            if isinstance(content, bytes):
                results[row] = digest_of(content), session.process((files[row].name, content))
            else:
                results[row] = 0, content
    return [results[row] for row in range(len(files))]


def digests_of(folder: Location, files: Sequence[ImageFile]) -> list[int]:
    """The hash of each file's bytes; 0 for one that cannot be read."""
    digests = {row: digest_of(c) if isinstance(c, bytes) else 0 for row, c in _read_forwards(folder, files)}
    return [digests[row] for row in range(len(files))]
