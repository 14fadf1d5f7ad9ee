"""Reading image files on a worker, and handing them to its sandbox."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ctxdask.core.errors import ImageError
from ctxdask.execution.sandbox import Sandbox, Work
from ctxdask.formats.images import MAX_FILE_BYTES, ImageList
from ctxdask.fs import Location, UnreadableError
from ctxdask.store.images import digest_of

_FILES_AT_ONCE = 16


class ImageFile(NamedTuple):
    name: str
    path: str
    size: int
    stamp: str  # says where in its shard a member lies


def image_files(images: ImageList, places: Iterable[int]) -> list[ImageFile]:
    return [
        ImageFile(images.names[n], images.paths[n], int(images.sizes[n]), images.stamps[n]) for n in places
    ]


def read_files(folder: Location, files: Sequence[ImageFile]) -> Iterator[bytes | ImageError]:
    """A file's own fault fails its image. Any other error is the storage's, and fails the task."""
    # Expired credentials are a PermissionError too, but then the folder cannot be seen either.
    own_faults = FileNotFoundError, PermissionError, UnreadableError
    contents = iter(folder.try_read([file.path for file in files if file.size <= MAX_FILE_BYTES]))
    for file in files:
        if file.size > MAX_FILE_BYTES:
            yield ImageError(f"its {file.size:,} bytes are over the limit of {MAX_FILE_BYTES:,}")
        elif isinstance(content := next(contents), own_faults) and folder.exists():
            yield ImageError(f"it cannot be read: {content}")
        elif isinstance(content, Exception):
            raise content
        else:
            yield content


def process_files(
    sandbox: Sandbox, work: Work, folder: Location, files: Sequence[ImageFile]
) -> list[tuple[int, Any]]:
    """For each file, a hash of its bytes, and the work's result or an ImageError."""
    results: list[tuple[int, Any]] = []
    if not files:
        return results
    with sandbox.session(work) as session:
        at_once = max(_FILES_AT_ONCE, session.batch)
        for start in range(0, len(files), at_once):
            some = files[start : start + at_once]
            contents = list(read_files(folder, some))
            readable = [(f.name, c) for f, c in zip(some, contents, strict=True) if isinstance(c, bytes)]
            outcomes = (
                outcome
                for first in range(0, len(readable), session.batch)
                for outcome in session.process(readable[first : first + session.batch])
            )
            results += [(digest_of(c), next(outcomes)) if isinstance(c, bytes) else (0, c) for c in contents]
    return results


def digests_of(folder: Location, files: Sequence[ImageFile]) -> list[int]:
    """The hash of each file's bytes; 0 for one that cannot be read."""
    return [
        digest_of(content) if isinstance(content, bytes) else 0
        for start in range(0, len(files), _FILES_AT_ONCE)
        for content in read_files(folder, files[start : start + _FILES_AT_ONCE])
    ]
