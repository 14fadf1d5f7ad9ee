"""Choosing a few of a dataset's images, and finding those that two datasets share, block by block."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ctxdask.core.random import hash_order
from ctxdask.execution.runner import Runner
from ctxdask.execution.sorting import Table, concatenate, take
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset

Slots = Mapping[int, Sequence[int]]  # by block
Eligible = Callable[[ImageBlock], Sequence[int]]


def live_slots(block: ImageBlock) -> list[int]:
    return block.live


def usable_slots(block: ImageBlock) -> list[int]:
    return block.usable


def in_name_order(rows: Table) -> Table:
    return take(rows, np.argsort(rows["name"], kind="stable"))


def slots_by_block(rows: Table) -> dict[int, list[int]]:
    slots: dict[int, list[int]] = {}
    for block, slot in sorted(zip(rows["block"].tolist(), rows["slot"].tolist(), strict=True)):
        slots.setdefault(block, []).append(slot)
    return slots


def _rows(eligible: Eligible, with_digests: bool, block: ImageBlock) -> Table:
    rows = block.rows(eligible(block))
    return rows | take(block.read("decoded", ["digest"]), rows["slot"]) if with_digests else rows


def _first(seed: int, purpose: str, count: int, tables: list[Table]) -> Table:
    rows = concatenate(tables)
    return take(rows, hash_order(rows["name"].tolist(), seed, purpose)[:count])


def first_by_hash(
    runner: Runner, dataset: BlockedDataset, eligible: Eligible, seed: int, purpose: str, count: int,
    with_digests: bool = False,
) -> Table:  # fmt: skip
    """`ImageBlock.rows` of a uniform sample of the `eligible` images, in order of their names' hashes."""
    return dataset.survey(
        runner, partial(_rows, eligible, with_digests), partial(_first, seed, purpose, count)
    )


def _file_hashes(root: str, among: np.ndarray | None, block: ImageBlock) -> Table:
    rows = block.rows(block.live, ("path", "stamp", "live"))
    rows = take(rows, rows.pop("live"))
    files = [
        f"{root}{path}\0{stamp}" for path, stamp in zip(rows.pop("path"), rows.pop("stamp"), strict=True)
    ]
    rows["file"] = pd.util.hash_array(np.array(files, object), categorize=False)
    return rows if among is None else take(rows, pd.Index(among).get_indexer(pd.Index(rows["file"])) >= 0)


def same_images(runner: Runner, ours: BlockedDataset, theirs: BlockedDataset) -> dict[int, pd.DataFrame]:
    """By our block, the `slot` of each image that is the very same file as theirs at `there`, `there_slot`.

    The client holds a hash for each image of the smaller of the two.
    """
    tables, among = {}, None
    for side, dataset in sorted(enumerate([ours, theirs]), key=lambda pair: pair[1].n_images):
        rows = dataset.survey(runner, partial(_file_hashes, str(dataset.folder / ""), among), concatenate)
        tables[side], among = pd.DataFrame(rows), np.unique(rows["file"])
    there = tables[1].rename(columns={"block": "there", "slot": "there_slot"}).drop_duplicates("file")
    pairs = tables[0].merge(there, on="file")
    return {int(own["block"].iloc[0]): own for _, own in pairs.groupby("block")}
