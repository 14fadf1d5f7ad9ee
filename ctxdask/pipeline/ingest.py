"""The first stages: storing the image table, which only grows, and the boxes that files give."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.execution.partitioned import ROWS_PER_IMAGE, Partitioned
from ctxdask.execution.runner import BlockStage, Runner
from ctxdask.execution.scratch import Scratch, Spill
from ctxdask.execution.sorting import Table
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.blocking import DEEP_BLOCK, block_size
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.inputs import whereabouts
from ctxdask.pipeline.placement import FILE_COLUMNS, ImageRows, boxes_of, identity_of_files
from ctxdask.pipeline.plan import Plan, SplitPlan
from ctxdask.store import schema
from ctxdask.store.group import BlockManifest, fingerprint
from ctxdask.store.ragged import box_columns
from ctxdask.store.root import Store

_BLOCKS_PER_TASK = 16


class _Batch(NamedTuple):
    """The blocks that one task puts together."""

    routes: tuple[int, int]
    blocks: Mapping[int, Any]  # by number: None if it is new, else its manifest or its entry in an index
    size: int = 0  # of new blocks


class _Prepared(NamedTuple):
    """A block whose rows are ready to be written."""

    block: ImageBlock
    keys: dict[str, str]  # by group
    spill: Spill
    place: int


@dataclass(frozen=True)
class _Blocker:
    store: Store
    scratch: Scratch
    spills: Sequence[Spill]
    labels: Sequence[str]
    groups: Sequence[str]  # besides `images`

    def prepare(self, batch: _Batch) -> list[_Prepared]:
        parts = list(self.scratch.get(self.spills, *batch.routes))
        blocks = list(self._blocks(batch, ImageRows.join(parts) if parts else None))
        spill = self.scratch.put([rows for _, rows in blocks])
        return [_Prepared(block, self._keys(block, rows), spill, n) for n, (block, rows) in enumerate(blocks)]

    def _blocks(self, batch: _Batch, rows: ImageRows | None) -> Iterator[tuple[ImageBlock, ImageRows]]:
        if batch.size and rows:
            order = np.argsort(rows.table["name"], kind="stable")
            for number, start in zip(batch.blocks, range(0, len(order), batch.size), strict=True):
                own = rows.take(order[start : start + batch.size])
                yield (
                    ImageBlock(self.store, number, identity_of_files(own.table), len(own.table["name"])),
                    own,
                )
            return
        for number, known in batch.blocks.items():
            stored = isinstance(known, BlockManifest)
            files = self.store.group("images").read(number, FILE_COLUMNS, known) if stored else {}
            row_of = np.full(len(files["name"]) if stored else known[1], -1)
            if rows:
                own_rows = np.flatnonzero(rows.table["block"] == number)
                row_of[rows.table["slot"][own_rows]] = own_rows
            live = row_of >= 0
            own = ImageRows(files, {})
            if rows and live.any():
                boxes = {group: boxes_of(each, row_of) for group, each in rows.boxes.items()}
                own = ImageRows(_spread(rows.table, row_of) | files, boxes)
            elif not stored:
                continue
            # Another choice among an index's images makes them another block of this store.
            identity = (
                identity_of_files(files) if stored else fingerprint(known[0], np.flatnonzero(live).tolist())
            )
            yield ImageBlock.of(self.store, number, identity, live), own

    def _keys(self, block: ImageBlock, rows: ImageRows) -> dict[str, str]:
        keys = {"images": fingerprint((block.identity, block.live, []))}
        for group in self.groups if block.n_live else ():
            if group == "image_ids":
                keys[group] = fingerprint(block.identity, rows.table["image_id"].tolist())
                continue
            boxes, covered = rows.boxes[group], [rows.table["covered"]] * (group == "truth")
            used, label = np.unique(boxes.label, return_inverse=True)  # other blocks' labels do not matter
            names = [self.labels[n] for n in used]
            keys[group] = fingerprint(block.identity, names, vars(boxes) | {"label": label}, *covered)
        return keys


def _spread(table: Table, rows: np.ndarray) -> Table:
    """``table[rows]``, and empty where a row is -1."""
    spread = {name: np.zeros(len(rows), column.dtype) for name, column in table.items()}
    for name, column in spread.items():
        column[rows >= 0] = table[name][rows[rows >= 0]]
    return spread


def _write(
    scratch: Scratch, labels: Sequence[str], origin: str | None, prepared: _Prepared, groups: Sequence[str]
) -> dict[str, BlockManifest]:
    block, ((table, boxes),) = prepared.block, scratch.get([prepared.spill], prepared.place)

    def write(group: str) -> BlockManifest:
        notes = {"index_block": origin} if group in boxes else {}
        if group == "images":
            columns = list(schema.fill(schema.IMAGES, **table, live=block.is_live))
        elif group == "image_ids":
            columns = [(schema.IMAGE_ID, table["image_id"])]
        else:
            columns = list(box_columns(boxes[group], labels, block.slots))
            columns += [(schema.COVERED, table["covered"])] * (group == "truth")
        return block.store.group(group).write(block.number, prepared.keys[group], columns, notes)

    return {group: write(group) for group in groups}


def _batches(work: Partitioned, plan: Plan, part: SplitPlan) -> Iterator[_Batch]:
    """New, changed and retried images go into new blocks; their old rows stop being live."""
    reading, known = part.inputs.reading, part.index.catalog.blocks if part.index else part.inputs.stored
    for route, numbers in enumerate(reading.routes.batches):
        yield _Batch((route, route + 1), {number: known[number] for number in numbers})
    images, boxes = reading.sizes.T.tolist()
    ranges = range(len(reading.routes.batches), len(reading.routes))
    largest = plan.largest_block
    size = plan.block_size or block_size(sum(images[ranges.start :]), reading.counts.images, largest)
    size = min(size, part.inputs.store.capacity, max(largest, DEEP_BLOCK))
    free = (number for number in itertools.count() if number not in known)  # an interruption leaves gaps
    for routes in work.batches(ranges, lambda route: max(ROWS_PER_IMAGE * images[route], boxes[route])):
        if count := sum(images[route] for route in routes):
            blocks = -(-count // size)
            even = size if len(ranges) == 1 else -(-count // blocks)
            numbers = list(itertools.islice(free, -(-count // even)))
            yield _Batch((routes[0], routes[-1] + 1), dict.fromkeys(numbers), even)


def _refuse_to_drop_detections(name: str, had: int, lost: int) -> None:
    """A file with only the newest images' detections would erase the rows of all earlier ones."""
    if 2 * lost > had:
        raise InputError(
            f"{lost:,} of the {had:,} earlier [{name}] images with detections would lose them "
            'all, so nothing was dropped. To add to them, list every file: detections = ["old.csv", '
            '"new.csv"]. To work on the new images alone, give another `output`. '
            f"To drop the earlier rows, run with --set {name}.replace_detections=true."
        )


def ingest(runner: Runner, plan: Plan, name: str) -> BlockedDataset:
    """Bring a store's image table, truth and detections up to date."""
    part = plan.parts[name]
    inputs, reading, facts = part.inputs, part.inputs.reading, part.inputs.reading.counts.facts
    if not part.replace_detections:
        _refuse_to_drop_detections(name, facts["had"], facts["lost"])
    runner.create(inputs.store)
    given = {"truth": part.has_truth, "detections": part.has_detections, "image_ids": facts["with an id"]}
    groups = [group for group, is_given in given.items() if is_given]
    blocker = _Blocker(inputs.store, inputs.scratch, reading.spills, reading.labels, groups)
    with runner.partitioned(f"{name} blocks", inputs.local, inputs.scratch) as work:
        batches = work.each(blocker.prepare, _batches(work, plan, part))
        prepared = dict(sorted((each.block.number, each) for batch in batches for each in batch))

    def task(number: int, outdated: Sequence[str]) -> Callable[[], dict[str, BlockManifest]]:
        origin = part.index.catalog.blocks[number][0] if part.index else None
        return partial(_write, inputs.scratch, reading.labels, origin, prepared[number], outdated)

    table = BlockStage(
        f"{name} images", inputs.store, {"images": whereabouts(inputs.folder, part.index)},
        {number: each.block.slots for number, each in prepared.items()},
        lambda group, number: prepared[number].keys[group], task, together=_BLOCKS_PER_TASK,
        local=inputs.local,
    )  # fmt: skip
    earlier = {} if part.index else {number: old.shape("name")[0] for number, old in inputs.stored.items()}
    blocks = {number: each.block for number, each in prepared.items() if each.block.n_live}
    dataset = BlockedDataset(name, inputs.store, part, blocks, earlier, runner.run_blocks(table))
    boxes = replace(
        table, title=f"{name} boxes", writes={group: {} for group in groups}, images=dataset.counts
    )
    dataset.manifests |= runner.run_blocks(boxes)
    inputs.scratch.clear()
    return dataset
