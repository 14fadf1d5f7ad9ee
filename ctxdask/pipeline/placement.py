"""Which block each of a job's images belongs in. The image table only grows, so most stay where they are."""

import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.execution.sorting import Table, concatenate, take
from ctxdask.formats.compact import bincount32
from ctxdask.formats.partitions import rows_by_value
from ctxdask.fs import Location
from ctxdask.pipeline.block import files_of
from ctxdask.pipeline.extract.read import ImageFile, digests_of
from ctxdask.store.group import BlockManifest, fingerprint
from ctxdask.store.root import Store

FILE_COLUMNS = ImageFile._fields
NEW = -1  # the block of an image that has none yet


class ImageRows(NamedTuple):
    """Some images with their boxes."""

    table: Table
    boxes: dict[str, Boxes]  # by group; sorted by `image`, which is a row of the table

    def take(self, rows: np.ndarray) -> "ImageRows":
        return ImageRows(take(self.table, rows), {g: boxes_of(b, rows) for g, b in self.boxes.items()})

    @classmethod
    def join(cls, parts: Sequence["ImageRows"]) -> "ImageRows":
        starts = np.cumsum([0, *(len(part.table["name"]) for part in parts)], dtype=np.int32)
        boxes = {
            group: Boxes.join(
                [
                    replace(own := p.boxes[group], image=own.image + n)
                    for p, n in zip(parts, starts, strict=False)
                ]
            )
            for group in parts[0].boxes
        }
        return cls(concatenate([part.table for part in parts]), boxes)


def boxes_of(boxes: Boxes, images: np.ndarray) -> Boxes:
    """Some images' rows of a table that is sorted by image, renumbered by their places in `images`."""
    wanted = images.astype(np.int32)
    starts = np.searchsorted(boxes.image, wanted)
    counts = np.searchsorted(boxes.image, wanted, side="right") - starts
    rows = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
    return replace(boxes[rows], image=np.repeat(np.arange(len(counts), dtype=np.int32), counts))


def identity_of_files(rows: Table) -> str:
    return fingerprint([rows[column].tolist() for column in FILE_COLUMNS])


class StoredBlock(NamedTuple):
    """What an earlier run left of one block, by its manifests."""

    number: int
    images: BlockManifest
    decoded: BlockManifest | None
    detections: BlockManifest | None
    fits: bool  # in memory, with this job's features


def stored_rows(store: Store, moved_to: Location | None, block: StoredBlock) -> Table:
    """A block's live images: their files, sizes, whether they are `reusable`, and if they `had` detections.

    In another folder than before, names, sizes and times prove nothing, so the files' bytes are compared.
    """
    rows = store.group("images").read(block.number, manifest=block.images)
    slots = len(rows["name"])
    rows |= {"block": np.full(slots, block.number, np.int32), "slot": np.arange(slots, dtype=np.int32)}
    rows |= {"reusable": np.full(slots, block.fits), "had": np.zeros(slots, bool)}
    rows["shape"] = np.zeros((slots, 2), np.int32)
    if block.detections and block.detections.shape("count") == (slots,):
        rows["had"] = store.group("detections").read(block.number, ["count"], block.detections)["count"] > 0
    if block.decoded and block.decoded.notes["identity"] == identity_of_files(rows):
        decoded = store.group("decoded").read(block.number, ["width", "height", "digest"], block.decoded)
        rows["shape"] = np.column_stack([decoded["width"], decoded["height"]])
        rows["reusable"][list(map(int, block.decoded.notes["errors"]))] = False
        if moved_to:
            kept = np.flatnonzero(rows["reusable"] & rows["live"])
            rows["reusable"][kept] = decoded["digest"][kept] == digests_of(
                moved_to, files_of(take(rows, kept))
            )
    return take(rows, rows.pop("live"))


def same_files(images: Table, stored: Table) -> np.ndarray:
    """For each image, the first row of `stored` that is its very file and is reusable; or -1."""
    rows = np.flatnonzero(stored["reusable"])[::-1]
    row_of = dict(zip(stored["name"][rows].tolist(), rows.tolist(), strict=True))
    found = np.array([row_of.get(name, -1) for name in images["name"].tolist()], np.intp)
    known = np.flatnonzero(found >= 0)
    same = np.logical_and.reduce([images[c][known] == stored[c][found[known]] for c in FILE_COLUMNS[1:]])
    found[known[~same]] = -1
    return found


def detections_lost(had: np.ndarray, detections: Boxes) -> Counter[str]:
    """How many images `had` detections, and how many of those have `lost` them all."""
    has = bincount32(detections.image, len(had)) > 0
    return Counter(had=int(had.sum()), lost=int((had & ~has).sum()))


@dataclass(frozen=True)
class Routes:
    """Where images go to be stored: a batch of existing blocks, or for new ones, a range of names."""

    batches: Sequence[Sequence[int]]
    splitters: Sequence[str]

    def __len__(self) -> int:
        return len(self.batches) + len(self.splitters) + 1

    def scatter(self, rows: ImageRows) -> list[ImageRows | None]:
        """The rows, which are in name order, by destination."""
        names, block = rows.table["name"], rows.table["block"]
        batch_of: Mapping[int, int] = {n: batch for batch, own in enumerate(self.batches) for n in own}
        cuts = [bisect.bisect_left(names, name) for name in self.splitters]
        destination = len(self.batches) + np.searchsorted(cuts, np.arange(len(names)), side="right")
        destination[block != NEW] = [batch_of[number] for number in block[block != NEW].tolist()]
        return [rows.take(own) if len(own) else None for own in rows_by_value(destination, len(self))]
