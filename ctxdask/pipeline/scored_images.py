"""The images that an evaluation scores, and their order across blocks."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ctxdask.execution.partitioned import ROWS_PER_IMAGE, Partitioned
from ctxdask.execution.scratch import Scratch, Spill
from ctxdask.execution.sorting import Run, Span, Table, concatenate, merge_runs, sort_order, spill_run, take
from ctxdask.formats.partitions import rows_by_value
from ctxdask.metrics.sampled_intervals import Runs, draw_runs
from ctxdask.pipeline.block import ImageBlock
from ctxdask.store.schema import WHOLE

_BY_ID = "id", "position"
_ID_TYPES = np.int64, np.float64, np.dtypes.StringDType(), None  # each also holds those before it


def _parse_ids(texts: np.ndarray) -> list[object]:
    return json.loads(f"[{','.join(text or 'null' for text in texts.tolist())}]")


def _id_type(texts: np.ndarray) -> int:
    """The first of `_ID_TYPES` that holds all of these COCO ids; the last if one is missing."""
    ids = _parse_ids(texts)
    if None in ids or not all(isinstance(each, int | float) for each in ids):
        return 3 if None in ids else 2
    return int(not all(isinstance(each, int) and abs(each) < 2**63 for each in ids))


def _id_keys(texts: np.ndarray, id_type: int) -> np.ndarray:
    return np.array(_parse_ids(texts), _ID_TYPES[id_type])


@dataclass(frozen=True)
class ImageChoice:
    """Scored images are those with whole truth, whose bytes differ from those of every training image."""

    has_ids: bool
    tables: Sequence[str]  # the groups of boxes that are scored

    def _of_block(self, block: ImageBlock, trained_on: np.ndarray) -> tuple[Table, int]:
        truth, live = block.read("truth", ["covered", "count"]), np.array(block.live, np.int32)
        covered = live[truth["covered"][live] == WHOLE]
        digests = block.read("decoded", ["digest"])["digest"][covered]
        seen = np.searchsorted(trained_on, digests, "right") > np.searchsorted(trained_on, digests)
        slots = covered[~seen | (digests == 0)]  # an unreadable file has no digest
        boxes = np.max([block.read(group, ["count"])["count"] for group in self.tables], axis=0)
        names = np.asarray(block.names, np.dtypes.StringDType())
        ids = block.read("image_ids")["image_id"] if self.has_ids else np.full_like(names, "")
        table = take({"name": names, "id": ids, "boxes": truth["count"] + boxes}, slots)
        return table | {"block": np.full_like(slots, block.number), "slot": slots}, len(covered) - len(slots)

    def read(self, blocks: Sequence[ImageBlock], trained_on: np.ndarray) -> tuple[Table, int]:
        """The scored images, and how many were left out as training images."""
        tables, left_out = zip(*(self._of_block(block, trained_on) for block in blocks), strict=True)
        return concatenate(tables), sum(left_out)


def in_order(images: Table) -> Table:
    """With each image's `position` by name, and `tie`, its place in the order that breaks equal scores."""
    images = take(images, sort_order(images, ["name"]))
    images["position"] = images["tie"] = np.arange(len(images["name"]))
    if _ID_TYPES[id_type := _id_type(images["id"])] is not None:
        images["tie"] = np.argsort(sort_order(images | {"id": _id_keys(images["id"], id_type)}, _BY_ID))
    return images


class _Listed(NamedTuple):
    run: Run
    left_out: int
    boxes: int
    id_type: int


def _list(
    scratch: Scratch, choice: ImageChoice, digests: Spill, partition: tuple[int, Sequence[ImageBlock]]
) -> _Listed:
    images, left_out = choice.read(partition[1], *scratch.get([digests]))
    images["partition"] = np.full_like(images["slot"], partition[0])
    return _Listed(
        spill_run(scratch, images, ["name"]), left_out, int(images["boxes"].sum()), _id_type(images["id"])
    )


def _hand_back(scratch: Scratch, images: Table, partitions: int) -> Spill:
    """Each partition's images, for that partition."""
    rows = rows_by_value(images["partition"], partitions)
    columns = {name: images[name] for name in ("block", "slot", "position", "tie")}
    return scratch.put([take(columns, own) if len(own) else None for own in rows])


def _number_by_name(
    partitions: int, id_type: int, sample: Runs, span: Span
) -> tuple[Spill | Run, np.ndarray]:
    """The images, handed back or still to be sorted by id; and the boxes in each run of the sample."""
    images = span.load()
    images["position"] = images["tie"] = np.arange(span.start, span.stop)
    edges = (sample.numbers[:, None] + [0, 1]) * sample.length - span.start
    before = np.concatenate([[0], np.cumsum(images["boxes"])])
    boxes = np.diff(before[edges.clip(0, span.stop - span.start)])[:, 0]
    if _ID_TYPES[id_type] is None:
        return _hand_back(span.scratch, images, partitions), boxes
    del images["name"]
    return spill_run(span.scratch, images | {"id": _id_keys(images["id"], id_type)}, _BY_ID), boxes


def _number_by_id(partitions: int, span: Span) -> Spill:
    return _hand_back(span.scratch, span.load() | {"tie": np.arange(span.start, span.stop)}, partitions)


class Order(NamedTuple):
    """`in_order` for a collection. The spills hold `block`, `slot`, `position` and `tie`, by partition."""

    n_images: int
    left_out: int
    spills: list[Spill]
    sample: Runs


def order_images(
    work: Partitioned,
    choice: ImageChoice,
    partitions: Sequence[Sequence[ImageBlock]],
    trained_on: np.ndarray,
    seed: int,
) -> Order:
    listed = work.map(
        partial(_list, work.scratch, choice, work.scratch.put([trained_on])), enumerate(partitions)
    )
    n_images, left_out = sum(each.run.rows for each in listed), sum(each.left_out for each in listed)
    sample = draw_runs(n_images, sum(each.boxes for each in listed), seed)
    if not n_images:
        return Order(0, left_out, [], sample)
    id_type, rows = max(each.id_type for each in listed), max(2 * work.rows // ROWS_PER_IMAGE, 1)
    spans = merge_runs(work, [each.run for each in listed], ["name"], rows)
    stored, boxes = zip(
        *work.map(partial(_number_by_name, len(partitions), id_type, sample), spans), strict=True
    )
    spills = list(stored)
    if _ID_TYPES[id_type] is not None:
        spills = work.map(partial(_number_by_id, len(partitions)), merge_runs(work, stored, _BY_ID, rows))
    return Order(n_images, left_out, spills, sample.first(np.sum(boxes, axis=0)))
