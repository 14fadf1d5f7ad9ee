"""Many blocks' rows as one table. Millions of them are held once, and never twice."""

from collections.abc import Mapping, Sequence

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import SIGNATURE
from ctxdask.formats.compact import join_stream
from ctxdask.maps.duplicates import SIGNATURE_SHAPE, duplicate_groups
from ctxdask.pipeline.block import ImageBlock


def gather(
    blocks: Sequence[ImageBlock], group: str, labels: Sequence[str], rename: Mapping[str, str] | None = None
) -> Boxes:
    """The blocks' boxes in block order, with `image` as the position in the job."""
    return join_stream(block.to_global(block.boxes(group, labels, rename)) for block in blocks)


def gather_column(blocks: Sequence[ImageBlock], group: str, name: str, rows: np.ndarray) -> np.ndarray:
    """Another column of ``gather(...)[rows]``, for a group that holds only live rows. No row may repeat."""
    manifests = [block.store.group(group).required_manifest(block.number) for block in blocks]
    targets, start = np.full(sum(manifest.shape(name)[0] for manifest in manifests), -1), 0
    targets[rows] = np.arange(len(rows))
    for number, (block, manifest) in enumerate(zip(blocks, manifests, strict=True)):
        values = block.store.group(group).read(block.number, [name], manifest)[name]
        if number == 0:
            column = np.empty((len(rows), *values.shape[1:]), values.dtype)
        own, start = targets[start : start + len(values)], start + len(values)
        column[own[own >= 0]] = values[own >= 0]
    return column


def image_groups(blocks: Sequence[ImageBlock], n_images: int, named: Sequence[str] | None) -> np.ndarray:
    """By position in the job, a number that near-duplicates, and the images of one named group, share."""
    signatures = np.zeros((n_images, *SIGNATURE_SHAPE), np.uint8)
    for block in blocks:
        signatures[block.positions[block.usable]] = block.read(SIGNATURE)["value"][block.usable]
    return duplicate_groups(signatures, named)


def take_in_place(boxes: Boxes, rows: np.ndarray) -> Boxes:
    """``boxes[rows]``, in the memory of `boxes`."""
    for column in (*boxes.box.T, boxes.label, boxes.score, boxes.image, boxes.flag):
        column[: len(rows)] = column[rows]
    return boxes[: len(rows)]
