"""Holding millions of names and boxes in little memory."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import fields
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from ctxdask.core.boxes import Boxes

_PIECES = 16


class StringArray(Sequence[str]):
    """Strings in one buffer, in a third of a list's memory. NumPy's refuse file names that are not UTF-8."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        encoded = [text.encode("utf-8", "surrogatepass") for text in texts]
        self._bytes, self._lengths = b"".join(encoded), array("I", map(len, encoded))
        self._starts = array("q", accumulate(self._lengths, initial=0))[:-1]

    def take(self, rows: np.ndarray) -> Self:
        """Those at these positions, in the same buffer."""
        taken = copy(self)
        taken._starts = array("q", np.asarray(self._starts)[rows].tobytes())
        taken._lengths = array("I", np.asarray(self._lengths)[rows].tobytes())
        return taken

    def __len__(self) -> int:
        return len(self._lengths)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[n] for n in range(len(self))[row]]
        start = self._starts[row]
        return self._bytes[start : start + self._lengths[row]].decode("utf-8", "surrogatepass")

    def __iter__(self) -> Iterator[str]:
        content, spans = self._bytes, zip(self._starts, self._lengths, strict=True)
        return (content[start : start + length].decode("utf-8", "surrogatepass") for start, length in spans)


def join_stream(tables: Iterable[Boxes]) -> Boxes:
    """`Boxes.join` of a stream, in buffers that grow in place, so that no row is held twice."""
    buffers = {column.name: bytearray() for column in fields(Boxes)}
    for table in filter(len, tables):
        for name, buffer in buffers.items():
            buffer += np.ascontiguousarray(getattr(table, name)).data
    empty = Boxes.of()
    return Boxes.of(**{name: np.frombuffer(b, getattr(empty, name).dtype) for name, b in buffers.items()})


def sort_in_place(boxes: Boxes) -> Boxes:
    """The rows whose image is not negative, stably sorted by it, written over `boxes`."""
    if (boxes.image[1:] < boxes.image[:-1]).any():
        order = _stable_order(boxes.image)
        for column in (*boxes.box.T, boxes.label, boxes.score, boxes.image, boxes.flag):
            pieces = [column[rows] for rows in order]
            np.concatenate(pieces, out=column)
            pieces.clear()
    return boxes[np.count_nonzero(boxes.image < 0) :]


def _stable_order(codes: np.ndarray) -> list[np.ndarray]:
    """`np.argsort` in pieces, each for a range of codes. Small arrays reuse memory that was freed earlier."""
    edges = np.linspace(codes.min(), codes.max() + 1, _PIECES + 1).astype(codes.dtype)
    pieces = (np.flatnonzero((codes >= low) & (codes < high)) for low, high in pairwise(edges))
    return [rows[np.argsort(codes[rows], kind="stable")].astype(np.uint32) for rows in pieces]


def bincount32(codes: np.ndarray, size: int) -> np.ndarray:
    """`np.bincount`, without its 64-bit copy of the codes."""
    counts = np.zeros(size, np.int64)
    np.add.at(counts, codes, 1)
    return counts


def spread_sample(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the values, evenly spaced."""
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]


def same_image_pairs(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of every pair of boxes that share an image, given each table's image column."""
    order = np.argsort(second, kind="stable")
    starts, ends = (np.searchsorted(second[order], first, side) for side in ("left", "right"))  # type: ignore
    rows = np.repeat(np.arange(len(first)), ends - starts)
    return rows, order[np.arange(len(rows)) + (ends - np.cumsum(ends - starts))[rows]]


def repeated_rows(boxes: Boxes) -> np.ndarray:
    """Which rows repeat an earlier one. Only those that share a checksum are compared in full."""
    checksum = sum(np.sqrt(2.5 + n) * column for n, column in enumerate((*boxes.box.T, boxes.image)))
    ordered = np.sort(checksum)
    rows = np.flatnonzero(np.isin(checksum, ordered[1:][ordered[1:] == ordered[:-1]]))
    alike = boxes[rows]
    table = np.column_stack([alike.box + 0.0, alike.image, alike.label, alike.flag])
    repeated = np.zeros(len(boxes), bool)
    repeated[np.delete(rows, np.unique(table, axis=0, return_index=True)[1])] = True
    return repeated
