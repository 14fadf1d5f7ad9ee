"""Finding a set's inputs, and cutting them into pieces that one task each can read."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from ctxdask.execution.partitioned import ROWS_PER_IMAGE, Partitioned
from ctxdask.execution.scratch import Scratch, Spill
from ctxdask.formats.annotations import Annotations
from ctxdask.formats.compact import spread_sample
from ctxdask.formats.image_lookup import read_list
from ctxdask.formats.images import stem
from ctxdask.formats.listing import FileBatch, ListingStep, first_step
from ctxdask.formats.partitions import SourcePiece, pieces_of
from ctxdask.formats.registry import read_files
from ctxdask.formats.shard_steps import ShardStep
from ctxdask.formats.split import Request
from ctxdask.fs import Location
from ctxdask.pipeline.placement import StoredBlock, stored_rows
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.store.root import Store

_SAMPLES = 32  # names of each batch of files
_NAMES_AT_ONCE = 1 << 14

Loader = tuple[Callable[[], Any], int]  # and the number of images that it gives


class TooManyRowsError(Exception):
    """The inputs are more than the client should read."""


class SpilledPiece(NamedTuple):
    """A piece whose bulk is in scratch storage. Its URL, which may be signed, is not."""

    piece: SourcePiece
    spill: Spill

    def read(self, scratch: Scratch) -> Annotations:
        ((paths, part),) = scratch.get([self.spill])
        return read_files(replace(self.piece.files, paths=paths, part=part), self.piece.format)


@dataclass
class Pieces:
    indexed: bool
    blocks: dict[int, int]  # the slots of each block that images may already have
    loaders: dict[str, list[Loader]] = field(
        default_factory=lambda: {"images": [], "stored": [], "listed": []}
    )
    samples: list[tuple[list[str], int]] = field(
        default_factory=list
    )  # of names, and how many they stand for
    truth: list[list[SpilledPiece]] = field(default_factory=list)  # by path
    detections: list[list[SpilledPiece]] = field(default_factory=list)

    @property
    def images(self) -> int:
        return max(sum(count for _, count in loaders) for loaders in self.loaders.values())

    @property
    def rows(self) -> int:
        boxes = sum(piece.rows for own in (*self.truth, *self.detections) for piece, _ in own)
        return ROWS_PER_IMAGE * self.images + boxes

    @property
    def by_coco_id(self) -> bool:
        """Whether detections may name their images by the truth's ids, which hide their partitions."""
        sides = self.truth, self.detections
        return all(any(piece.format.name == "coco" for own in side for piece, _ in own) for side in sides)


@dataclass(frozen=True)
class Finder:
    """Its methods run as tasks. Each raises TooManyRowsError once it has more than `limit` rows."""

    scratch: Scratch
    rows: int
    limit: float
    shard_tables: Location | None = None

    def check(self, rows: int) -> None:
        if rows > self.limit:
            raise TooManyRowsError

    def _loader(self, batch: FileBatch) -> Loader:
        return partial(_load, self.scratch, self.scratch.put([batch])), len(batch)

    def listing(self, step: ListingStep) -> tuple[list[tuple[Loader, list[str]]], list[ListingStep]]:
        batches, steps, count = [], [], 0
        for found in (replace(step, tables=self.shard_tables) if isinstance(step, ShardStep) else step).run():
            if not isinstance(found, FileBatch):
                steps.append(found)
            elif len(found):
                self.check(ROWS_PER_IMAGE * (count := count + len(found)))
                paths = sorted(found.paths)
                sampled = spread_sample(np.arange(len(paths)), _SAMPLES).tolist()
                batches.append((self._loader(found), [stem(paths[n]) for n in sampled]))
        return batches, steps

    def listed(self, subset: str) -> list[Loader]:
        names = read_list(Location(subset))
        self.check(ROWS_PER_IMAGE * len(names))
        batches = (names[start : start + _NAMES_AT_ONCE] for start in range(0, len(names), _NAMES_AT_ONCE))
        return [self._loader(FileBatch(b, np.zeros(len(b), np.int64), [""] * len(b))) for b in batches]

    def source(self, scored: bool, images: Location | None, keypoints: int, path: str) -> list[SpilledPiece]:
        pieces, count = [], 0
        for piece in pieces_of(path, scored, images, keypoints, self.rows):
            self.check(count := count + piece.rows)
            spill = self.scratch.put([(piece.files.paths, piece.files.part)])
            pieces.append(
                SpilledPiece(piece._replace(files=replace(piece.files, paths=None, part=None)), spill)
            )
        return pieces


def _load(scratch: Scratch, spill: Spill) -> FileBatch:
    return next(scratch.get([spill]))


def known_pieces(
    request: Request, index: StoredIndex | None, store: Store, stored: Sequence[StoredBlock], moved: bool
) -> Pieces:
    """The rows of the image table and of an index, which need no finding."""
    slots = {block.number: block.images.shape("name")[0] for block in stored}
    pieces = Pieces(bool(index), {n: own[1] for n, own in index.catalog.blocks.items()} if index else slots)
    moved_to = request.folder if moved else None
    pieces.loaders["stored"] = [(partial(stored_rows, store, moved_to, b), slots[b.number]) for b in stored]
    if index:
        loads = index.catalog.pieces()
        pieces.loaders["images"] = [(load, -(-sum(pieces.blocks.values()) // len(loads))) for load in loads]
    return pieces


def find_pieces(
    work: Partitioned, reader: Partitioned, finder: Finder, request: Request, pieces: Pieces
) -> Pieces:
    """Add the listing to `pieces`, and the other files, whose tasks `reader` runs."""

    def sources(scored: bool, paths: Sequence[str], keypoints: int) -> Iterator[Callable[[], Any]]:
        images = None if scored else request.folder
        return (partial(finder.source, scored, images, keypoints, path) for path in paths)

    finder.check(pieces.rows)
    keypoints, steps = request.keypoint_values, [] if pieces.indexed else [first_step(str(request.images))]
    tasks = [*sources(False, request.truth, keypoints), *sources(True, request.detections, keypoints)]
    tasks += [partial(finder.listed, request.subset)] if request.subset else []
    if reader is work:  # side by side, since each is one task for a large file
        tasks, steps = [*tasks, *(partial(finder.listing, step) for step in steps)], []
    results = iter(reader.map(call, tasks))
    pieces.truth = [next(results) for _ in request.truth]
    pieces.detections = [next(results) for _ in request.detections]
    pieces.loaders["listed"] = next(results) if request.subset else []
    inferred = max((piece.files.keypoint_values for own in pieces.truth for piece, _ in own), default=0)
    if inferred > keypoints:  # the truth's rows show how to read the detections'
        pieces.detections = reader.map(call, sources(True, request.detections, inferred))
    while True:
        for batches, further in results:
            pieces.loaders["images"] += [loader for loader, _ in batches]
            pieces.samples += [(names, count) for (_, count), names in batches]
            steps += further
            if finder.limit < math.inf:
                finder.check(pieces.rows)
        if not steps:
            finder.check(pieces.rows)
            return pieces
        # Under a limit the steps run here one by one, so that it stops them early.
        results = (
            map(finder.listing, steps) if finder.limit < math.inf else iter(work.map(finder.listing, steps))
        )
        steps = []
