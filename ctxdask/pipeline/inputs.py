"""A set's inputs beside what its store already holds. Small ones are read without a cluster."""

import contextlib
import math
import os
from dataclasses import dataclass, replace

from ctxdask.execution.runner import Runner
from ctxdask.execution.scratch import Scratch
from ctxdask.formats.split import Request
from ctxdask.fs import Location
from ctxdask.pipeline.blocking import DEEP_BLOCK
from ctxdask.pipeline.pieces import TooManyRowsError, find_pieces
from ctxdask.pipeline.placement import StoredBlock
from ctxdask.pipeline.reading import Reading, Wanted, read_set
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.store.group import BlockManifest
from ctxdask.store.root import Store


@dataclass(frozen=True)
class Inputs:
    request: Request
    index: StoredIndex | None
    store: Store
    stored: dict[int, BlockManifest]  # the image table's blocks
    reading: Reading
    scratch: Scratch
    local: bool  # whether the scratch storage is this process's own

    @property
    def folder(self) -> Location:
        assert self.request.folder is not None
        return self.request.folder


def whereabouts(folder: Location, index: StoredIndex | None) -> dict[str, str]:
    """The image table's attributes. Another manifest or glob in the same folder has the same `resolved`."""
    resolved = str(folder / "").rstrip("/") if "://" in folder.url else os.path.realpath(folder.path)
    where = {"folder": str(folder), "resolved": resolved}
    return where | {"index": str(index.store.folder.parent)} if index else where


def _stored_blocks(runner: Runner, store: Store, index: StoredIndex | None, deep: bool) -> list[StoredBlock]:
    groups = "images", "decoded", "detections"
    images, decoded, detections = (runner.valid_manifests(store.group(group)) for group in groups)
    blocks = []
    for number, manifest in sorted(images.items()):
        assert number is not None
        # Under another index, or none, a block of the same number holds other images.
        origin = index.catalog.blocks.get(number, [""])[0] if index else None
        boxes = detections.get(number)
        boxes = boxes if boxes and boxes.notes.get("index_block") == origin else None
        fits = not deep or manifest.shape("name")[0] <= DEEP_BLOCK
        blocks.append(StoredBlock(number, manifest, decoded.get(number), boxes, fits))
    return blocks


def read_inputs(
    runner: Runner, name: str, request: Request, wanted: Wanted, index: StoredIndex | None, deep: bool
) -> Inputs:
    store, folder, stored = runner.output.store(name), request.folder, []
    assert folder is not None
    if store.folder.exists():
        runner.claim()
        stored = _stored_blocks(runner, store, index, deep)
    if stored:  # a format 1 store keeps its layout
        store = replace(store, capacity=stored[0].images.capacity)
    before = store.attributes("images")
    moved = before.get("resolved", before.get("folder")) != whereabouts(folder, None)["resolved"]
    moved &= bool(stored) and not index and not runner.dry_run

    def read(local: bool) -> Inputs:
        scratch = runner.scratch(local)
        with runner.partitioned(f"{name} inputs", local, scratch) as work:
            limit, tables = (work.rows, None) if local else (math.inf, runner.output.shard_tables)
            pieces = find_pieces(work, request, index, store, stored, moved, limit, tables)
            reading = read_set(work, request, wanted, pieces)
        return Inputs(request, index, store, {b.number: b.images for b in stored}, reading, scratch, local)

    if (index or folder.is_local) and not moved:
        with contextlib.suppress(TooManyRowsError):
            return read(local=True)
    return read(local=False)
