"""A split's files in partitions by image, each of which can be assembled alone."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ctxdask.formats.annotations import Annotations, Files, encode
from ctxdask.formats.image_lookup import partition_of
from ctxdask.formats.registry import Format, concatenated, find_files, format_of, same_source
from ctxdask.fs import Location

_NONE = np.empty(0, np.intp)


class SourcePiece(NamedTuple):
    """What one task reads of the truth or the detections."""

    files: Files
    format: Format
    origin: int  # pieces of the same files share it
    rows: int  # roughly


def pieces_of(
    path: str, scored: bool, images: Location | None, keypoints: int, rows: int
) -> Iterator[SourcePiece]:
    """A file, a folder or a glob, in pieces of about so many `rows` where the format allows."""
    for origin, files in enumerate(find_files(path, scored, images, keypoints)):
        format = format_of(files)
        yield from (SourcePiece(piece, format, origin, count) for piece, count in format.split(files, rows))


def rows_by_value(values: np.ndarray, count: int) -> list[np.ndarray]:
    """For each number below `count`, the rising positions at which `values` holds it."""
    order = np.argsort(values, kind="stable")
    return np.split(order, np.searchsorted(values[order], np.arange(1, count)))


def scatter(source: Annotations, partitions: int) -> list[Annotations | None]:
    if partitions == 1:
        return [source]
    partition = partition_of(source.images, partitions)
    source.images = list(source.images)
    images, rows = (rows_by_value(each, partitions) for each in (partition, partition[source.boxes.image]))
    return [source.take(own, its) if len(own) else None for own, its in zip(images, rows, strict=True)]


def header_of(source: Annotations) -> Annotations:
    """All that a source says, less its images and boxes."""
    header = source.take(_NONE, _NONE)
    header.counts = source.label_counts()
    return header


class Source(NamedTuple):
    header: Annotations
    pieces: list[int]


def sources_of(path: str, headers: Sequence[Annotations], origins: Sequence[int]) -> list[Source]:
    """The sources that one path's pieces make, as `read_sources` would give them."""
    for _, pairs in groupby(zip(origins, headers, strict=True), lambda pair: pair[0]):
        own = [header for _, header in pairs]
        # A last piece of a few tiny boxes may look like shares of the sides.
        votes = [header.relative for header in own if header.label_counts().any()]
        for header in own if votes else ():
            header.relative = all(votes)
    sources = []
    for pieces in same_source(headers, origins):
        own, codes = [headers[n] for n in pieces], dict[str, int]()
        header = own[0]
        if len(own) > 1:
            counts = [(encode(each.labels, codes), each.label_counts()) for each in own]
            header.labels, header.counts = list(codes), np.zeros(len(codes), np.int64)
            for labels, count in counts:
                header.counts[labels] += count
            header.names = next((each.names for each in own if each.names), {})
            header.notes = [note for each in own for note in each.notes]
            header.location = header.location if origins[pieces[0]] == origins[pieces[-1]] else Location(path)
        sources.append(Source(header, pieces))
    return sources


def gather(source: Source, parts: list[Annotations]) -> Annotations:
    """One partition of a source, from what its pieces gave to that."""
    header = header_of(source.header)
    if len(source.pieces) > 1:
        notes, header = header.notes, concatenated([header, *parts], header.location)
        header.notes = list(notes)
    elif parts:
        parts[0].counts, parts[0].location, header = header.counts, header.location, parts[0]
    return header
