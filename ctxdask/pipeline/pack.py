"""Packing the blocks' boxes into one flat table, best first."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import CORNERS
from ctxdask.core.fitted import Step
from ctxdask.execution.runner import GraphStage, Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.gather import gather, gather_column, take_in_place
from ctxdask.store import schema
from ctxdask.store.group import BlockManifest, Group, fingerprint
from ctxdask.store.schema import ResultTable, Variable

_VERSION = 2


def _label_ranks(label: np.ndarray) -> np.ndarray:
    """Each row's place among the rows of its label."""
    rank, counts = np.empty(len(label), np.int64), np.bincount(label)
    rank[np.argsort(label, kind="stable")] = np.arange(len(label))
    rank -= (np.cumsum(counts) - counts)[label]
    return rank


def _image_columns(blocks: Sequence[ImageBlock], paths: Sequence[str], places: np.ndarray) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "image_name": np.empty(len(places), object),
        "image_path": [paths[place] for place in places.tolist()],
        "image_width": np.zeros(len(places), np.int32),
        "image_height": np.zeros(len(places), np.int32),
        "image_failed": np.zeros(len(places), bool),
    }
    for block in blocks:
        rows = np.searchsorted(places, block.positions)
        slots = np.flatnonzero(rows < np.searchsorted(places, block.positions, side="right"))
        if len(slots):
            sizes = block.read("decoded", ("width", "height"))
            columns["image_name"][rows[slots]] = [block.names[slot] for slot in slots.tolist()]
            columns["image_width"][rows[slots]] = sizes["width"][slots]
            columns["image_height"][rows[slots]] = sizes["height"][slots]
            columns["image_failed"][rows[slots]] = [slot in block.errors for slot in slots.tolist()]
    return columns


def _pack(
    target: Group, key: str, blocks: Sequence[ImageBlock], paths: Sequence[str], table: ResultTable,
    labels: Sequence[str], top: int | None, parts: Sequence[str],
) -> BlockManifest:  # fmt: skip
    def columns() -> Iterator[tuple[Variable, Any]]:
        boxes = gather(blocks, table.source, labels)
        order = boxes.ranking()
        rank = _label_ranks(boxes.label[order])
        if top is not None:
            order, rank = order[rank < top], rank[rank < top]
        boxes = take_in_place(boxes, order)
        places = np.flatnonzero(has_rows := np.bincount(boxes.image) > 0)
        image = (np.cumsum(has_rows, dtype=np.int32) - 1)[boxes.image]
        values = {**vars(boxes), "image": image, "rank": rank, "label_name": labels}
        yield from schema.fill(schema.RANKED, **values, **_image_columns(blocks, paths, places))
        del boxes, values, image, rank
        yield schema.CORNER, CORNERS
        if parts:
            yield schema.PART, parts
        for variable in table.columns:
            yield variable, gather_column(blocks, table.source, variable.name, order)

    return target.write(None, key, columns())


def pack_table(
    runner: Runner, dataset: BlockedDataset, table: ResultTable, labels: Sequence[str],
    attributes: Mapping[str, Any], top: int | None = None, parts: Sequence[str] = (),
) -> BlockManifest:  # fmt: skip
    """The stage that keeps each label's `top` rows. `parts` names the contributions, if the table has any."""
    key = fingerprint(
        dataset.fingerprint([table.source]), _VERSION, top, [column.name for column in schema.RANKED]
    )
    blocks, paths = list(dataset.blocks.values()), dataset.part.split.images.paths

    def graph(group: Group) -> list[Step]:
        return [Step("pack", partial(_pack, group, key, blocks, paths, table, labels, top, parts))]

    stage = GraphStage(
        dataset.store,
        table.name,
        key,
        graph,
        attributes=lambda _: {**attributes, "coordinates": "label_name image_name"},
    )
    return runner.run_graphs("packing", [stage])[0].manifest
