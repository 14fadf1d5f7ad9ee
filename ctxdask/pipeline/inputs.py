"""A set's inputs beside what its store already holds. Small ones are read without a cluster."""

import contextlib
import math
import os
from dataclasses import dataclass, replace

from ctxdask.execution.partitioned import in_this_process
from ctxdask.execution.preflight import workers_see
from ctxdask.execution.runner import Runner
from ctxdask.execution.scratch import Scratch
from ctxdask.formats.split import Request
from ctxdask.fs import Location
from ctxdask.pipeline.blocking import DEEP_BLOCK
from ctxdask.pipeline.pieces import Finder, TooManyRowsError, find_pieces, known_pieces
from ctxdask.pipeline.placement import StoredBlock
from ctxdask.pipeline.reading import Reading, Wanted, read_set
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.store.group import BlockManifest
from ctxdask.store.root import Store

_LOCAL_PARTITIONS = 2  # take about as long to read as a cluster takes to start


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


def _stored_blocks(
    runner: Runner, store: Store, index: StoredIndex | None, largest: int
) -> list[StoredBlock]:
    groups = "images", "decoded", "detections"
    images, decoded, detections = (runner.valid_manifests(store.group(group)) for group in groups)
    blocks = []
    for number, manifest in sorted(images.items()):
        assert number is not None
        # Under another index, or none, a block of the same number holds other images.
        origin = index.catalog.blocks.get(number, [""])[0] if index else None
        boxes = detections.get(number)
        boxes = boxes if boxes and boxes.notes.get("index_block") == origin else None
        fits = manifest.shape("name")[0] <= max(largest, DEEP_BLOCK)
        blocks.append(StoredBlock(number, manifest, decoded.get(number), boxes, fits))
    return blocks


def read_inputs(
    runner: Runner, name: str, request: Request, wanted: Wanted, index: StoredIndex | None, largest: int
) -> Inputs:
    """The images of blocks that are far above the `largest` for this job's features count as new."""
    store, folder, stored = runner.output.store(name), request.folder, []
    assert folder is not None
    if store.folder.exists():
        runner.claim()
        stored = _stored_blocks(runner, store, index, largest)
    if stored:  # a format 1 store keeps its layout
        store = replace(store, capacity=stored[0].images.capacity)
    before = store.attributes("images")
    moved = before.get("resolved", before.get("folder")) != whereabouts(folder, None)["resolved"]
    moved &= bool(stored) and not index and not runner.dry_run

    tables = runner.output.shard_tables

    def read(local: bool) -> Inputs:
        scratch = runner.scratch(local)
        with runner.partitioned(f"{name} inputs", local, scratch) as work:
            # Workers need see only the images and the output. Files that they lack are read here, in pieces.
            seen = local or runner.dry_run or workers_see(runner.client, request.files)
            reader = work if seen else replace(work, execute=in_this_process)
            limit = _LOCAL_PARTITIONS * work.rows if local else math.inf
            finder = Finder(scratch, work.rows, limit, None if local else tables)
            pieces = find_pieces(
                work, reader, finder, request, known_pieces(request, index, store, stored, moved)
            )
            reading = read_set(work, reader, request, wanted, pieces)
        runner.require(*(index.store.folder, "zarr.json") if index else (folder, reading.example[1]))
        return Inputs(request, index, store, {b.number: b.images for b in stored}, reading, scratch, local)

    if (index or folder.is_local) and not moved:
        with contextlib.suppress(TooManyRowsError):
            return read(local=True)
    if not index and folder.exists():
        runner.require(folder, "")
    return read(local=False)
