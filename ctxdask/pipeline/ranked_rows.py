"""A share of a result table in one task's memory, with the images that its rows refer to."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import CORNERS
from ctxdask.execution.sorting import Table, concatenate, sort_order, take
from ctxdask.pipeline.block import ImageBlock
from ctxdask.store import schema
from ctxdask.store.arrays import dtype_of
from ctxdask.store.schema import Variable

IMAGE_VARIABLES = [variable for variable in schema.RANKED if variable.dims == ("images",)]


class RankedRows(NamedTuple):
    """All rows of some images. No image is in two of these."""

    rows: Table  # best first; `image` is a position in `images`
    images: Table  # in name order, and each with a row

    @classmethod
    def join(cls, shares: Sequence["RankedRows"]) -> "RankedRows":
        """Rank the rows of several, which need not be in order, and are emptied."""
        before = 0
        for share in shares:
            share.rows["image"] = share.rows["image"] + np.int32(before)
            before += len(share.images["image_name"])
        rows, images = concatenate([s.rows for s in shares]), concatenate([s.images for s in shares])
        by_name = np.argsort(images["image_name"], kind="stable")
        rows["image"] = np.argsort(by_name).astype(np.int32)[rows["image"]]
        # As in `Boxes.ranking`, which would sort by every key even where no scores tie.
        keys = {"score": -rows["score"], "image": rows["image"]}
        keys |= dict(zip(CORNERS, rows["box"].T, strict=True)) | {"label": rows["label"]}
        order = sort_order(keys, list(keys))
        return cls({name: rows.pop(name)[order] for name in list(rows)}, take(images, by_name))

    def only(self, kept: np.ndarray) -> "RankedRows":
        rows = take(self.rows, kept)
        used = np.bincount(rows["image"], minlength=len(self.images["image_name"])) > 0
        rows["image"] = (np.cumsum(used, dtype=np.int32) - 1)[rows["image"]]
        return RankedRows(rows, take(self.images, used))

    def best(self, top: int | np.ndarray | None) -> "RankedRows":
        """The first `top` rows of each label: one number for all, or one for each."""
        if top is None:
            return self
        label = self.rows["label"]
        return self.only(label_ranks(label) < (top[label] if isinstance(top, np.ndarray) else top))


def label_ranks(label: np.ndarray) -> np.ndarray:
    """Each row's place among the rows of its label."""
    rank, counts = np.empty(len(label), np.int64), np.bincount(label)
    rank[np.argsort(label, kind="stable")] = np.arange(len(label))
    rank -= (np.cumsum(counts) - counts)[label]
    return rank


def no_rows(variables: Sequence[Variable], parts: int) -> RankedRows:
    def empty(variable: Variable) -> np.ndarray:
        shape = [{"corner": len(CORNERS), "part": parts}.get(dim, 0) for dim in variable.dims]
        return np.empty(shape, dtype_of(variable))

    return RankedRows({v.name: empty(v) for v in variables}, {v.name: empty(v) for v in IMAGE_VARIABLES})


def _block_rows(block: ImageBlock, table: schema.ResultTable, labels: Sequence[str]) -> RankedRows:
    names = ["box", "score", *(variable.name for variable in table.columns)]
    rows = block.read(table.source, ["count", "label", *names])
    counts, numbers = rows.pop("count"), {label: number for number, label in enumerate(labels)}
    slots = np.arange(len(counts), dtype=np.int32)
    rows["label"] = np.array([numbers.get(label, -1) for label in rows["label"].tolist()], np.int32)
    rows["image"] = np.repeat(slots, counts)
    images = block.read("images", ("name", "path")) | block.read("decoded", ("width", "height"))
    images["failed"] = np.isin(slots, list(block.errors))
    every = RankedRows(rows, {f"image_{name}": column for name, column in images.items()})
    return every.only(np.isin(slots, block.live)[rows["image"]] & (rows["label"] >= 0))


def read_ranked(blocks: Sequence[ImageBlock], table: schema.ResultTable, labels: Sequence[str]) -> RankedRows:
    """The rows of `labels` on the live images of at least one block."""
    return RankedRows.join([_block_rows(block, table, labels) for block in blocks])
