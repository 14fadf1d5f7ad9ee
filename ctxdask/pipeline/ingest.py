"""The first stage: the image table, which only grows, and the truth and detections by block."""

import itertools
import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.execution.runner import BlockStage, Runner
from ctxdask.formats.images import ImageList
from ctxdask.fs import Location
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.read import ImageFile, digests_of, image_files
from ctxdask.pipeline.plan import Plan
from ctxdask.store import schema
from ctxdask.store.arrays import BLOCK_IMAGES
from ctxdask.store.group import BlockManifest, fingerprint
from ctxdask.store.ragged import box_columns
from ctxdask.store.root import Store

_FEWEST_BLOCKS = 32
_SMALLEST_BLOCK = 16
_FILE_COLUMNS = ("name", "path", "size", "stamp")

Rows = dict[str, list[Any]]


def _file_rows(images: ImageList, places: Sequence[int]) -> Rows:
    columns: tuple[Any, ...] = (images.names, images.paths, images.sizes, images.stamps)
    rows = {
        name: [column[place] for place in places] for name, column in zip(_FILE_COLUMNS, columns, strict=True)
    }
    return {**rows, "size": [int(size) for size in rows["size"]]}


def _place_stored_blocks(
    runner: Runner, store: Store, images: ImageList, moved_to: Location | None
) -> dict[int, tuple[Rows | None, np.ndarray]]:
    """Each stored block's places in the job, and its rows if the job's listing no longer has them all.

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


def ingest(runner: Runner, plan: Plan, name: str) -> BlockedDataset:
    """New, changed and retried images go into new blocks; their old rows stop being live."""
    store, part = plan.output.store(name), plan.parts[name]
    images = part.split.images
    runner.create(store)
    folder, before = Location(str(part.split.folder)), store.attributes("images")
    where = {
        "folder": str(folder),
        "resolved": os.path.realpath(folder.url) if folder.is_local else str(folder),
    }
    moved = before.get("resolved", before.get("folder")) != where["resolved"]
    placed = _place_stored_blocks(runner, store, images, folder if moved else None)
    earlier = {number: len(positions) for number, (_, positions) in placed.items()}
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
            {"images": where},
            {number: len(block.names) for number, block in blocks.items()},
            key,
            lambda number, _: partial(_write_images, blocks[number], key("images", number), rows_of(number)),
        )
    )
    dataset = BlockedDataset(name, store, part, {n: b for n, b in blocks.items() if b.live}, earlier)
    _store_boxes(runner, dataset)
    return dataset


def _write_boxes(
    block: ImageBlock, labels: Sequence[str], tables: Mapping[str, tuple[str, Boxes]]
) -> dict[str, BlockManifest]:
    """Store each group's boxes, given with its key."""
    return {
        group: block.store.group(group).write(block.number, key, box_columns(boxes, labels, len(block.names)))
        for group, (key, boxes) in tables.items()
    }


def _refuse_to_drop_detections(
    runner: Runner, dataset: BlockedDataset, keyed: Callable[[int], tuple[str, Boxes]]
) -> None:
    """A file with only the newest images' detections would erase the rows of all earlier ones."""
    had = lost = 0
    for number, manifest in runner.valid_manifests(dataset.store.group("detections")).items():
        if number is not None and number in dataset.blocks:
            key, boxes = keyed(number)
            stored = boxes
            if manifest.key != key:
                stored = dataset.blocks[number].boxes("detections", dataset.part.split.labels)
            had += len(np.unique(stored.image))
            lost += len(np.setdiff1d(stored.image, boxes.image))
    if 2 * lost > had:
        raise InputError(
            f"{lost:,} of the {had:,} earlier [{dataset.name}] images with detections would lose them "
            'all, so nothing was dropped. To add to them, list every file: detections = ["old.csv", '
            '"new.csv"]. To work on the new images alone, give another `output`. '
            f"To drop the earlier rows, run with --set {dataset.name}.replace_detections=true."
        )


def _store_boxes(runner: Runner, dataset: BlockedDataset) -> None:
    split = dataset.part.split
    given = {"truth": split.truth, "detections": split.detections}
    tables = {group: boxes for group, boxes in given.items() if boxes is not None}

    def keyed(group: str, number: int) -> tuple[str, Boxes]:
        block = dataset.blocks[number]
        boxes = block.to_local(tables[group])
        used, label = np.unique(boxes.label, return_inverse=True)  # other blocks' labels do not matter
        return fingerprint(
            block.identity, [split.labels[n] for n in used], vars(boxes) | {"label": label}
        ), boxes

    if "detections" in tables and not dataset.part.replace_detections:
        _refuse_to_drop_detections(runner, dataset, lambda number: keyed("detections", number))
    dataset.manifests |= runner.run_blocks(
        BlockStage(
            f"{dataset.name} boxes",
            dataset.store,
            {group: {} for group in tables},
            dataset.counts,
            lambda group, number: keyed(group, number)[0],
            lambda number, groups: partial(
                _write_boxes,
                dataset.blocks[number],
                split.labels,
                {group: keyed(group, number) for group in groups},
            ),
        )
    )
