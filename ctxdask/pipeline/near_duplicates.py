"""Groups of near-duplicates among stored images."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ctxdask.core.scene import SIGNATURE
from ctxdask.execution.runner import Runner
from ctxdask.execution.sorting import Table, concatenate, take
from ctxdask.maps.duplicates import duplicate_groups
from ctxdask.metrics.folds import halves
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.plan import group_names
from ctxdask.pipeline.selection import Slots, in_name_order, slots_by_block


def grouped_images(blocks: Sequence[ImageBlock], pattern: str | None) -> Table:
    """The live images in name order, with a `group` that near-duplicates and those of one name share."""
    rows = in_name_order(
        concatenate([b.rows(b.live, ["name"]) | take(b.read(SIGNATURE), b.live) for b in blocks])
    )
    named = group_names(pattern, rows["name"].tolist())
    return rows | {"group": duplicate_groups(rows.pop("value"), named)}


def _halves(pattern: str | None, seed: int, blocks: Sequence[ImageBlock]) -> list[Slots]:
    rows = grouped_images(blocks, pattern)
    half = halves(rows["name"].tolist(), rows["group"], seed)
    none = {block.number: list[int]() for block in blocks}
    return [none | slots_by_block(take(rows, np.flatnonzero(half == h))) for h in (0, 1)]


def training_halves(runner: Runner, train: BlockedDataset, seed: int) -> list[Slots]:
    """Two halves of the training images that share no group. One task sees them all."""
    with runner.partitioned("halving the training images", train.is_small) as work:
        return work.map(partial(_halves, train.part.group, seed), [list(train.blocks.values())])[0]
