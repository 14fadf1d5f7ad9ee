"""The first stage: the image table, which only grows, and the truth and detections by block."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.formats.images import ImageList
from ctxdask.stages.block import ImageBlock
from ctxdask.stages.plan import Part, Plan
from ctxdask.stages.runner import BlockStage, Marks, Runner
from ctxdask.store import schema
from ctxdask.store.arrays import BLOCK_IMAGES
from ctxdask.store.group import Mark, fingerprint
from ctxdask.store.root import Store
from ctxdask.store.tables import box_columns

_FEWEST_BLOCKS = 32
_SMALLEST_BLOCK = 16
_FILE_COLUMNS = ("name", "path", "size", "stamp")

Rows = dict[str, list[Any]]


@dataclass
class Collection:
    """The client's view of train.zarr or apply.zarr."""

    name: str
    store: Store
    part: Part
    blocks: dict[int, ImageBlock]  # those with a live image
    marks: dict[str, Marks] = field(default_factory=dict)  # of the groups that this run has made or checked

    @property
    def counts(self) -> dict[int, int]:
        return {number: len(block.live) for number, block in self.blocks.items()}

    def keys(self, groups: Sequence[str], block: int) -> list[str]:
        return [self.marks[group][block].key for group in groups]

    def fingerprint(self, groups: Sequence[str]) -> str:
        """Covers all that a task could read from `groups`."""
        return fingerprint(
            [fingerprint(b.state, self.keys(groups, n)) for n, b in sorted(self.blocks.items())]
        )

    def places_of(self, other: "Collection") -> dict[int, int]:
        """For each of our images that is the very same file as one of `other`'s, its place there."""
        ours, theirs = self.part.split, other.part.split

        def files(folder: str | None, images: ImageList) -> Any:
            return (
                hash((f"{folder}/{path}", stamp))
                for path, stamp in zip(images.paths, images.stamps, strict=True)
            )

        there = {file: place for place, file in enumerate(files(theirs.folder, theirs.images))}
        return {place: there[f] for place, f in enumerate(files(ours.folder, ours.images)) if f in there}


def _file_rows(images: ImageList, places: Sequence[int]) -> Rows:
    columns: tuple[Any, ...] = (images.names, images.paths, images.sizes, images.stamps)
    rows = {
        name: [column[place] for place in places] for name, column in zip(_FILE_COLUMNS, columns, strict=True)
    }
    return {**rows, "size": [int(size) for size in rows["size"]]}


def _place_stored_blocks(
    runner: Runner, store: Store, images: ImageList
) -> dict[int, tuple[Rows | None, np.ndarray]]:
    """Each stored block's places in the job, and its rows if the job's listing no longer has them all."""
    unplaced = {name: place for place, name in enumerate(images.names)}
    decoded = store.group("decoded").marks()
    placed = {}
    for number, mark in sorted(runner.sound_marks(store, "images").items()):
        assert number is not None
        rows = {
            name: values.tolist() for name, values in store.group("images").read(number, mark=mark).items()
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
    return placed


def _identity(rows: Rows) -> str:
    return fingerprint([rows[column] for column in _FILE_COLUMNS])


def _write_images(block: ImageBlock, key: str, rows: Rows) -> dict[str, Mark]:
    columns = schema.fill(schema.IMAGES, **{**rows, "live": block.positions >= 0})
    return {"images": block.store.group("images").write(block.number, key, columns)}


def take_inventory(runner: Runner, plan: Plan, name: str) -> Collection:
    """New, changed and retried images go into new blocks; their old rows stop being live."""
    store, part = plan.output.store(name), plan.parts[name]
    images = part.split.images
    runner.create(store)
    placed = _place_stored_blocks(runner, store, images)
    new = np.setdiff1d(np.arange(len(images.names)), np.concatenate([[-1], *(p for _, p in placed.values())]))
    size = plan.block_size or min(BLOCK_IMAGES, max(_SMALLEST_BLOCK, math.ceil(len(new) / _FEWEST_BLOCKS)))
    free = (number for number in itertools.count() if number not in placed)  # an interruption leaves gaps
    for number, start in zip(free, range(0, len(new), size), strict=False):
        placed[number] = None, new[start : start + size].astype(np.int32)

    def rows_of(number: int) -> Rows:
        rows, positions = placed[number]
        return rows or _file_rows(images, positions.tolist())

    def block_of(number: int) -> ImageBlock:
        rows = rows_of(number)
        return ImageBlock(store, number, _identity(rows), rows["name"], placed[number][1])

    blocks = {number: block_of(number) for number in placed}

    def key(group: str, number: int) -> str:
        return fingerprint(blocks[number].state)

    runner.run_blocks(
        BlockStage(
            f"{name} images",
            store,
            {"images": {"folder": part.split.folder}},
            {number: len(block.names) for number, block in blocks.items()},
            key,
            lambda number, _: partial(_write_images, blocks[number], key("images", number), rows_of(number)),
        )
    )
    collection = Collection(name, store, part, {n: block for n, block in blocks.items() if block.live})
    _store_boxes(runner, collection)
    return collection


def _write_boxes(
    block: ImageBlock, labels: Sequence[str], tables: Mapping[str, tuple[str, Boxes]]
) -> dict[str, Mark]:
    """Store each group's boxes, given with its key."""
    return {
        group: block.store.group(group).write(block.number, key, box_columns(boxes, labels, len(block.names)))
        for group, (key, boxes) in tables.items()
    }


def _store_boxes(runner: Runner, collection: Collection) -> None:
    split = collection.part.split
    given = {"truth": split.truth, "detections": split.detections}
    tables = {group: boxes for group, boxes in given.items() if boxes is not None}

    def keyed(group: str, number: int) -> tuple[str, Boxes]:
        block = collection.blocks[number]
        boxes = block.share(tables[group])
        used, label = np.unique(boxes.label, return_inverse=True)  # other blocks' labels do not matter
        return fingerprint(
            block.identity, [split.labels[n] for n in used], vars(boxes) | {"label": label}
        ), boxes

    collection.marks |= runner.run_blocks(
        BlockStage(
            f"{collection.name} boxes",
            collection.store,
            {group: {} for group in tables},
            collection.counts,
            lambda group, number: keyed(group, number)[0],
            lambda number, groups: partial(
                _write_boxes,
                collection.blocks[number],
                split.labels,
                {group: keyed(group, number) for group in groups},
            ),
        )
    )
