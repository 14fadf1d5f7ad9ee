"""The first stage: the image table, which only grows."""

import itertools
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.execution.runner import BlockStage, Runner
from ctxdask.formats.images import ImageList
from ctxdask.formats.listing import image_folder
from ctxdask.fs import Location
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.read import ImageFile, digests_of, image_files
from ctxdask.pipeline.indexed import index_blocks
from ctxdask.pipeline.ingest_boxes import store_boxes
from ctxdask.pipeline.plan import Plan, SplitPlan
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.store import schema
from ctxdask.store.group import BlockManifest, fingerprint
from ctxdask.store.root import Store

_FEWEST_BLOCKS = 32
_SMALLEST_BLOCK = 16
_FULL_BLOCK_CELLS = 64  # where a block's deep features take 200 MB
_FILE_COLUMNS = ("name", "path", "size", "stamp")

Rows = dict[str, list[Any]]


class _ImageTable(NamedTuple):
    blocks: dict[int, ImageBlock]
    rows_of: Callable[[int], Rows]  # by block; made when needed, since there may be millions
    earlier: dict[int, int]  # the rows of each block that an earlier run stored


def _file_rows(images: ImageList, places: Sequence[int]) -> Rows:
    columns: tuple[Any, ...] = (images.names, images.paths, images.sizes, images.stamps)
    rows = {
        name: [column[place] for place in places] for name, column in zip(_FILE_COLUMNS, columns, strict=True)
    }
    return {**rows, "size": [int(size) for size in rows["size"]]}


def _place_stored_blocks(
    runner: Runner, store: Store, images: ImageList, moved_to: Location | None
) -> dict[int, tuple[Rows | None, np.ndarray]]:
    """Each stored block's positions in the job, and its rows if the job's listing no longer has them all.

    In another folder than before, names, sizes and times prove nothing, so the files' bytes are compared.
    """
    unplaced = {name: place for place, name in enumerate(images.names)}
    decoded = store.group("decoded").manifests()
    placed: dict[int, tuple[Rows | None, np.ndarray]] = {}
    comparisons = {}
    for number, manifest in sorted(runner.valid_manifests(store.group("images")).items()):
        assert number is not None
        rows = {
            name: values.tolist()
            for name, values in store.group("images").read(number, manifest=manifest).items()
        }
        current = number in decoded and decoded[number].notes["identity"] == _identity(rows)
        failed = decoded[number].notes["errors"] if current else {}
        positions = np.full(len(rows["name"]), -1, np.int32)
        for slot, (name, *file) in enumerate(zip(*(rows[column] for column in _FILE_COLUMNS), strict=True)):
            place = unplaced.get(name)
            if place is None or not rows["live"][slot] or str(slot) in failed:
                continue
            if file == [images.paths[place], images.sizes[place], images.stamps[place]]:
                positions[slot] = unplaced.pop(name)
        placed[number] = (rows if (positions < 0).any() else None), positions
        if moved_to and current and (slots := np.flatnonzero(positions >= 0)).size:
            files = image_files(images, positions[slots].tolist())
            comparisons[number] = partial(_changed_slots, store, number, slots, moved_to, files)
    for number, slots in runner.run_tasks("comparing moved images", comparisons).items():
        if len(slots):
            kept, positions = placed[number]
            placed[number] = kept or _file_rows(images, positions.tolist()), positions
            positions[slots] = -1
    return placed


def _changed_slots(
    store: Store, block: int, slots: np.ndarray, folder: Location, files: Sequence[ImageFile]
) -> np.ndarray:
    return slots[store.group("decoded").read(block, ["digest"])["digest"][slots] != digests_of(folder, files)]


def _identity(rows: Rows) -> str:
    return fingerprint([rows[column] for column in _FILE_COLUMNS])


def _write_images(block: ImageBlock, key: str, rows: Rows) -> dict[str, BlockManifest]:
    columns = schema.fill(schema.IMAGES, **{**rows, "live": block.positions >= 0})
    return {"images": block.store.group("images").write(block.number, key, columns)}


def _block_size(images: int, deep_cells: int | None) -> int:
    """Enough blocks to share a small set among workers, and on a fine grid, blocks that fit in memory."""
    most = 256 * _FULL_BLOCK_CELLS**2 // max(deep_cells or 0, _FULL_BLOCK_CELLS) ** 2
    return min(most, max(_SMALLEST_BLOCK, math.ceil(images / _FEWEST_BLOCKS)))


def _list_folder(runner: Runner, store: Store, part: SplitPlan, plan: Plan, moved: bool) -> _ImageTable:
    """New, changed and retried images go into new blocks; their old rows stop being live."""
    images = part.split.images
    placed = _place_stored_blocks(
        runner, store, images, image_folder(str(part.split.folder)) if moved else None
    )
    earlier = {number: len(positions) for number, (_, positions) in placed.items()}
    new = np.setdiff1d(np.arange(len(images.names)), np.concatenate([[-1], *(p for _, p in placed.values())]))
    size = plan.block_size or _block_size(len(new), plan.deep_cells)
    free = (number for number in itertools.count() if number not in placed)  # an interruption leaves gaps
    for number, start in zip(free, range(0, len(new), size), strict=False):
        placed[number] = None, new[start : start + size].astype(np.int32)

    def rows_of(number: int) -> Rows:
        rows, positions = placed[number]
        return rows or _file_rows(images, positions.tolist())

    def block_of(number: int) -> ImageBlock:
        rows = rows_of(number)
        return ImageBlock(store, number, _identity(rows), rows["name"], placed[number][1])

    return _ImageTable({number: block_of(number) for number in placed}, rows_of, earlier)


def _list_index(store: Store, index: StoredIndex, images: ImageList) -> _ImageTable:
    """The index's blocks. Another choice among their images makes them other blocks of this store."""
    blocks = {
        block.number: replace(block, store=store, identity=fingerprint(block.identity, block.live))
        for block in index_blocks(index, images)
    }

    def rows_of(number: int) -> Rows:
        positions = blocks[number].positions
        rows = _file_rows(images, positions.clip(0).tolist())
        return {
            name: [
                value if position >= 0 else type(value)()
                for value, position in zip(column, positions, strict=True)
            ]
            for name, column in rows.items()
        }

    return _ImageTable(blocks, rows_of, {})


def ingest(runner: Runner, plan: Plan, name: str) -> BlockedDataset:
    """Bring a store's image table, truth and detections up to date."""
    store, part = plan.output.store(name), plan.parts[name]
    runner.create(store)
    for manifest in list(store.group("images").manifests().values())[:1]:
        store = replace(store, capacity=manifest.capacity)
    folder, before = image_folder(str(part.split.folder)), store.attributes("images")
    where = {
        "folder": str(folder),
        "resolved": str(folder / "").rstrip("/") if "://" in folder.url else os.path.realpath(folder.path),
    }
    if part.index:
        where["index"] = str(part.index.store.folder.parent)
        blocks, rows_of, earlier = _list_index(store, part.index, part.split.images)
    else:
        moved = before.get("resolved", before.get("folder")) != where["resolved"]
        blocks, rows_of, earlier = _list_folder(runner, store, part, plan, moved)

    def key(group: str, number: int) -> str:
        return fingerprint(blocks[number].state)

    runner.run_blocks(
        BlockStage(
            f"{name} images",
            store,
            {"images": where},
            {number: len(block.names) for number, block in blocks.items()},
            key,
            lambda number, _: partial(_write_images, blocks[number], key("images", number), rows_of(number)),
        )
    )
    dataset = BlockedDataset(name, store, part, {n: b for n, b in blocks.items() if b.live}, earlier)
    store_boxes(runner, dataset)
    return dataset
