"""Per-image boxes and layers, packed into a block's columns and taken out again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import MAP_SIDE
from ctxdask.store import schema
from ctxdask.store.group import BlockManifest, Columns, Group


@dataclass(frozen=True)
class LayerFormat:
    is_map: bool
    dtype: str
    channels: int
    meaning: str
    shape: tuple[int, int] | None = None  # rows and columns, if they are the same in every image


def _offsets(counts: np.ndarray) -> np.ndarray:
    return np.cumsum(counts) - counts


def box_columns(boxes: Boxes, labels: Sequence[str], slots: int) -> Columns:
    """The columns of boxes whose `image` is their slot, in slot order."""
    count = np.bincount(boxes.image, minlength=slots)
    names = np.array(labels, np.dtypes.StringDType())[boxes.label]
    return schema.fill(
        schema.BOXES, offset=_offsets(count), count=count, box=boxes.box, label=names, score=boxes.score,
        flag=boxes.flag,
    )  # fmt: skip


def stored_boxes(
    columns: Mapping[str, np.ndarray], labels: Sequence[str], rename: Mapping[str, str] | None = None
) -> Boxes:
    """A block's boxes, with their slots as `image`. Rows of other labels are left out."""
    numbers = {name: number for number, name in enumerate(labels)}
    numbers |= {alias: numbers.get(name, -1) for alias, name in (rename or {}).items()}
    label = np.array([numbers.get(name, -1) for name in columns["label"].tolist()], np.int32)
    slot = np.repeat(np.arange(len(columns["count"])), columns["count"])
    return Boxes.of(columns["box"], label, columns["score"], slot, columns["flag"])[label >= 0]


def layer_columns(layer: LayerFormat, images: Sequence[np.ndarray | None]) -> Columns:
    """The columns of one layer, given for each slot; None for an image that is failed or not live."""
    if layer.shape:
        zeros = np.zeros((*layer.shape, layer.channels), layer.dtype)
        value = [zeros if grid is None else grid.reshape(zeros.shape) for grid in images]
        return schema.fill(schema.fixed_variables(layer.dtype, layer.meaning), value=value)
    grids = [np.empty((0, 0, layer.channels), layer.dtype) if grid is None else grid for grid in images]
    rows, columns = np.array([grid.shape[:2] for grid in grids]).T
    if layer.is_map:
        squares = np.zeros((len(grids), MAP_SIDE, MAP_SIDE, layer.channels), np.uint8)
        for square, grid in zip(squares, grids, strict=True):
            square[: grid.shape[0], : grid.shape[1]] = grid
        return schema.fill(schema.map_variables(layer.meaning), rows=rows, columns=columns, value=squares)
    cells = np.concatenate([grid.reshape(-1, layer.channels) for grid in grids])
    variables = schema.cell_variables(layer.dtype, layer.meaning)
    return schema.fill(variables, rows=rows, columns=columns, offset=_offsets(rows * columns), value=cells)


def read_layer(
    group: Group, block: int, slots: Sequence[int], manifest: BlockManifest | None = None
) -> Sequence[np.ndarray]:
    """The (h, w, channels) layer of the images in these slots; as one array if they all have one shape."""
    manifest = manifest or group.required_manifest(block)
    read = partial(group.read_rows, block, manifest)
    if "rows" not in manifest.variables:
        first = min(slots, default=0)
        (value,) = read("value", [(first, max(slots, default=-1) + 1)])
        in_order = list(slots) == list(range(first, first + len(value)))
        return cast(Sequence[np.ndarray], value if in_order else value[np.subtract(slots, first)])

    def column(name: str) -> list[int]:
        return read(name, [(0, manifest.shape(name)[0])])[0][list(slots)].tolist()

    shapes = list(zip(column("rows"), column("columns"), strict=True))
    if "offset" not in manifest.variables:
        own = [(slot, slot + 1) for slot in slots]
        return [
            np.ascontiguousarray(v[0, :h, :w]) for v, (h, w) in zip(read("value", own), shapes, strict=True)
        ]
    spans = [(start, start + h * w) for start, (h, w) in zip(column("offset"), shapes, strict=True)]
    return [v.reshape(*shape, v.shape[1]) for v, shape in zip(read("value", spans), shapes, strict=True)]
