"""Reading a set's listing, truth and detections as partitioned work.

The files are cut into pieces, and each piece is scattered by its images' file names. A partition then has all
that is said of its images, and is assembled as a whole split would be. One partition first settles what the
labels mean for all.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.errors import InputError
from ctxdask.execution.partitioned import ROWS_PER_IMAGE, Partitioned
from ctxdask.execution.scratch import Scratch, Spill
from ctxdask.execution.sorting import Table, concatenate, splitters_of, take
from ctxdask.formats.annotations import Annotations
from ctxdask.formats.conventions import Conventions
from ctxdask.formats.findings import Findings
from ctxdask.formats.image_lookup import partition_of
from ctxdask.formats.images import ImageList
from ctxdask.formats.listing import FileBatch, image_list
from ctxdask.formats.partitions import Source, gather, header_of, rows_by_value, scatter, sources_of
from ctxdask.formats.split import Naming, Request, Sources, Split, assemble, notes_on
from ctxdask.pipeline.listing import listing
from ctxdask.pipeline.pieces import Pieces, SpilledPiece
from ctxdask.pipeline.placement import NEW, ImageRows, Routes, detections_lost, same_files
from ctxdask.store import schema

_RANGES_PER_PARTITION = 4
_TEXT = np.dtypes.StringDType()


class Wanted(NamedTuple):
    """What a job asks of the boxes that it reads."""

    labels: Sequence[str] | None = None  # if given, those of other labels are left out
    only_detected: bool = False  # no box but the detections will be judged
    group: str | None = None  # a pattern that some image's name should match


@dataclass
class Counts:
    """What the client learns of a set's images and boxes. Labels that are not wanted count too."""

    images: int = 0
    truth: Counter[str] = field(default_factory=Counter)  # by label, without verdicts of no
    rejected: Counter[str] = field(default_factory=Counter)
    detections: Counter[str] = field(default_factory=Counter)
    facts: Counter[str] = field(default_factory=Counter)  # images that "had" or "lost" detections, and so on

    def add(self, other: "Counts") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)


@dataclass(frozen=True)
class Reading:
    """A set's inputs, checked, and waiting in scratch storage to be stored."""

    counts: Counts
    example: tuple[str, str]  # an image's name and path
    conventions: Conventions
    label_ids: dict[str, dict[str, Any]]  # COCO's "categories" and YOLO's "classes"
    notes: list[str]
    labels: list[str]  # that the rows' boxes index
    routes: Routes
    spills: list[Spill]  # of `ImageRows`, by route
    sizes: np.ndarray  # (routes, 2) the images and the boxes of each


def _scatter_source(
    scratch: Scratch, partitions: int, piece: SpilledPiece
) -> tuple[tuple[Spill, Annotations], np.ndarray]:
    header = header_of(source := piece.read(scratch))
    source.location = scratch.folder  # its own may hold a signature, which is never stored
    parts = scatter(source, partitions)
    return (scratch.put(parts), header), np.array([len(part.images) if part else 0 for part in parts])


def _scatter_rows(scratch: Scratch, partitions: int, loaders: Sequence[Callable[[], Any]]) -> Spill:
    """Files, names or rows of an image table."""
    parts: list[list[Any]] = [[] for _ in range(partitions)]
    for rows in (load() for load in loaders):
        paths = rows["path"].tolist() if isinstance(rows, dict) else rows.paths
        for part, own in zip(parts, rows_by_value(partition_of(paths, partitions), partitions), strict=True):
            if len(own):
                part.append(take(rows, own) if isinstance(rows, dict) else rows.take(own))
    return scratch.put([part or None for part in parts])


class _Placed(NamedTuple):
    spill: Spill
    counts: Counts
    findings: Findings
    naming: Naming
    labels: list[str]
    label_ids: dict[str, dict[str, Any]]
    example: tuple[bool, str, str] | None  # whether its file is missing, its name and its path


@dataclass(frozen=True)
class _Partitions:
    """The scattered inputs."""

    scratch: Scratch
    count: int
    request: Request
    wanted: Wanted
    indexed: bool
    spills: dict[str, list[Spill]]  # of the "images", the "stored" rows and the "listed" names
    truth: list[tuple[Source, list[Spill]]]
    detections: list[tuple[Source, list[Spill]]]
    routes: Routes

    def _rows(self, kind: str, partition: int) -> list[Any]:
        return [rows for part in self.scratch.get(self.spills[kind], partition) for rows in part]

    def _images(self, partition: int, stamped: bool = True) -> tuple[ImageList, Table | None]:
        """With an index, also its rows."""
        parts, folder = self._rows("images", partition), self.request.folder
        assert folder is not None
        if not self.indexed or not parts:
            files = FileBatch.join(parts)
            return image_list(files.stamped(folder) if stamped else files), None
        rows = concatenate(parts)
        rows = take(rows, np.argsort(rows["name"], kind="stable"))
        return listing(rows), rows | {"reusable": np.ones(len(rows["name"]), bool)}

    def _sources(self, partition: int, images: ImageList) -> Sources:
        truth, detections = (
            [gather(source, list(self.scratch.get(spills, partition))) for source, spills in side]
            for side in (self.truth, self.detections)
        )
        listed = FileBatch.join(self._rows("listed", partition)).paths
        return Sources(self.request.folder, images, truth, detections, listed)

    def settle(self, partition: int) -> Naming:
        sources = self._sources(partition, self._images(partition, stamped=False)[0])
        return assemble(self.request, sources, Findings(), whole=self.count == 1)[1]

    def place(self, naming: Naming | None, partition: int) -> tuple[_Placed, np.ndarray]:
        (images, indexed), findings = self._images(partition), Findings()
        stored = concatenate(parts) if (parts := self._rows("stored", partition)) else None
        sources = self._sources(partition, images)
        if stored and not indexed and any(s.relative or s.sizes is not None for s in _all(sources)):
            found = same_files(_file_table(images), stored)  # whose headers need not be read again
            sources = sources._replace(images=replace(images, shapes=_at(stored["shape"], found, 0)))
        split, naming = assemble(self.request, sources, findings, naming, whole=self.count == 1)
        counts, labels = self._count(split), self._labels(naming)
        split = split.relabelled(labels).with_unchecked_ignored(only_detected=self.wanted.only_detected)
        table, ids = _file_table(split.images), split.source_ids
        table["block"], table["slot"] = np.full((2, len(split.images)), NEW, np.int32)
        if homes := indexed or stored:
            found = same_files(table, homes)
            table["block"], table["slot"] = (_at(homes[name], found, NEW) for name in ("block", "slot"))
        if stored and split.detections is not None:
            in_stored = same_files(table, stored) if indexed else found
            counts.facts += detections_lost(_at(stored["had"], in_stored, 0), split.detections)
        table["covered"] = (schema.WHOLE * split.covered - split.partial).astype(np.uint8)
        texts = {name: json.dumps(value) for name, value in ids.pop("images").items()}
        table["image_id"] = np.array([texts.get(name, "") for name in split.images.names], _TEXT)
        counts.facts["with an id"] = len(texts)
        boxes = {"truth": split.truth, "detections": split.detections}
        parts = self.routes.scatter(ImageRows(table, {g: b for g, b in boxes.items() if b is not None}))
        sizes = [(len(p.table["name"]), sum(map(len, p.boxes.values()))) if p else (0, 0) for p in parts]
        first = zip(
            (table["stamp"][:100] == "").tolist(), split.images.names, split.images.paths, strict=False
        )
        spill, example = self.scratch.put(parts), min(first, default=None)
        return _Placed(spill, counts, findings, naming, labels, ids, example), np.array(sizes)

    def _count(self, split: Split) -> Counts:
        counts = Counts(len(split.images), detections=split.count_labels(split.detections))
        if split.truth:
            counts.rejected = split.count_labels(split.truth[split.truth.flag == Flag.REJECTED])
            counts.truth = split.count_labels(split.truth) - counts.rejected
        if self.wanted.group:
            matches = (re.search(self.wanted.group, name) for name in split.images.names)
            counts.facts["grouped"] = any(match and match[1] for match in matches)
        return counts

    def _labels(self, naming: Naming) -> list[str]:
        """The same list in every partition."""
        labels = set(self.request.like.labels)
        for (source, _), (names, _) in zip([*self.truth, *self.detections], naming.labels, strict=True):
            labels |= {name for name, count in zip(names, source.header.label_counts(), strict=True) if count}
        return sorted(labels.intersection(self.wanted.labels or labels))


def _all(sources: Sources) -> list[Annotations]:
    return [*sources.truth, *sources.detections]


def _at(column: np.ndarray, rows: np.ndarray, otherwise: int) -> np.ndarray:
    """``column[rows]``, with another value where a row is -1."""
    return np.concatenate([column, np.full((1, *column.shape[1:]), otherwise, column.dtype)])[rows]


def _file_table(images: ImageList) -> Table:
    texts = {"name": images.names, "path": list(images.paths), "stamp": list(images.stamps)}
    try:
        return {name: np.array(values, _TEXT) for name, values in texts.items()} | {"size": images.sizes}
    except UnicodeEncodeError:
        path = next(path for path in images.paths if path.encode(errors="replace").decode() != path)
        raise InputError(f"The name of the image {path!r} is not valid UTF-8. Rename it.") from None


def _scatter_sources(
    work: Partitioned, partitions: int, pieces: Sequence[Sequence[SpilledPiece]], paths: Sequence[str]
) -> tuple[list[tuple[Source, list[Spill]]], np.ndarray]:
    """The sources of some paths, each with its spills, and how many images they name in each partition."""
    scattered, images = work.map_counting(partial(_scatter_source, work.scratch, partitions), chain(*pieces))
    sources, results = [], iter(scattered)
    for path, own in zip(paths, pieces, strict=True):
        spills, headers = map(list, zip(*(next(results) for _ in own), strict=True))
        for source in sources_of(path, headers, [piece.origin for piece, _ in own]):
            sources.append((source, [spills[number] for number in source.pieces]))
    return sources, np.broadcast_to(images, partitions)


def read_set(
    work: Partitioned, reader: Partitioned, request: Request, wanted: Wanted, pieces: Pieces
) -> Reading:
    """Read and check a set's inputs, and sort its images by where they will be stored.

    `reader` runs the tasks that open the request's `files`.
    """
    count = 1 if pieces.by_coco_id else max(-(-pieces.rows // work.rows), 1)
    batches = [
        (kind, [load for load, _ in batch])
        for kind, own in pieces.loaders.items()
        for batch in work.batches(own, lambda loader: 2 * ROWS_PER_IMAGE * loader[1])
    ]
    scattered = work.map(partial(_scatter_rows, work.scratch, count), [loaders for _, loaders in batches])
    spills: dict[str, list[Spill]] = {kind: [] for kind in pieces.loaders}
    for (kind, _), spill in zip(batches, scattered, strict=True):
        spills[kind].append(spill)
    truth, labelled = _scatter_sources(reader, count, pieces.truth, request.truth)
    detections, detected = _scatter_sources(reader, count, pieces.detections, request.detections)
    weight = max(pieces.rows // max(pieces.images, 1), 1)
    routes = Routes(
        work.batches(sorted(pieces.blocks), lambda number: weight * pieces.blocks[number]),
        splitters_of(pieces.samples, _RANGES_PER_PARTITION * count) if count > 1 else [],
    )
    partitions = _Partitions(
        work.scratch, count, request, wanted, pieces.indexed, spills, truth, detections, routes
    )
    fullest = int(np.lexsort((detected, labelled))[-1])
    naming = reader.map(partitions.settle, [fullest])[0] if count > 1 or reader is not work else None
    placed, sizes = work.map_counting(partial(partitions.place, naming), range(count))
    counts, findings = Counts(), Findings()
    for each in placed:
        counts.add(each.counts)
        findings.update(each.findings)
    true, scored = ([source.header for source, _ in side] for side in (truth, detections))
    first = placed[0]
    notes = notes_on(
        request, Sources(request.folder, ImageList.of([]), true, scored, ()), findings, first.naming
    )
    return Reading(
        counts, min(each.example for each in placed if each.example)[1:], first.naming.conventions,
        first.label_ids, notes, first.labels, routes, [each.spill for each in placed], sizes,
    )  # fmt: skip
