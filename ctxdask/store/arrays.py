"""A declared variable, and its translation to and from Zarr's objects.

Zarr writes the metadata. The chunks are coded here, since Zarr spends milliseconds on each call, and a block
has dozens of small arrays.
"""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

import google_crc32c
import numpy as np
from numcodecs import VLenUTF8, zstd

from ctxdask.store.schema import Variable

CAPACITY = 2048  # the most slots of a block, which decides how many rows one object takes
FORMAT_1_CAPACITY = 256
TABLE_CHUNK_ROWS = 1 << 16
_BLOCK_CHUNK_ROWS = 1 << 14
_CHUNK_BYTES = 1 << 19
_CHUNKS_PER_SHARD = 64
_ABSENT = 2**64 - 1  # in a shard's index
_LEVEL = 1


class Layout(NamedTuple):
    """How one block of an array, or a flat one, is cut into objects along its first dimension."""

    variable: Variable
    shape: tuple[int, ...]
    chunk: tuple[int, ...]
    per_shard: int  # chunks; 1 if the array has no shards

    @classmethod
    def of(cls, variable: Variable, shape: tuple[int, ...], capacity: int | None) -> "Layout":
        """`capacity` is None for a flat array. A block's own rows change nothing, so all blocks agree."""
        if not shape:
            return cls(variable, shape, (), 1)
        tail = tuple(max(size, 1) for size in shape[1:])
        if capacity is None:
            return cls(variable, shape, (min(max(shape[0], 1), TABLE_CHUNK_ROWS), *tail), 1)
        row_bytes = math.prod(tail) * (256 if variable.dtype == "str" else np.dtype(variable.dtype).itemsize)
        rows, per_shard = 1 << (max(_CHUNK_BYTES // row_bytes, 1).bit_length() - 1), _CHUNKS_PER_SHARD
        if variable.dims[0] == "slot":
            rows = min(rows, capacity)
            per_shard = capacity // rows
        elif variable.dims[0] != "cell":
            rows, per_shard = min(rows, _BLOCK_CHUNK_ROWS), 1 if capacity == FORMAT_1_CAPACITY else per_shard
        return cls(variable, shape, (rows, *tail), per_shard)

    @property
    def dtype(self) -> Any:
        return dtype_of(self.variable)

    def key(self, block: int | None, number: int) -> str:
        """Of an object, within the array."""
        place = [block] * (block is not None) + [number, *[0] * len(self.shape)][: len(self.shape)]
        return ".".join(map(str, ["c", *place]))

    def compress(self, rows: np.ndarray) -> bytes:
        """One chunk, padded with the fill value."""
        if rows.shape != self.chunk:
            rows, given = np.zeros(self.chunk, self.dtype), rows
            rows[: len(given)] = given
        plain = VLenUTF8().encode(rows.astype(object)) if self.variable.dtype == "str" else rows.ravel()
        return zstd.compress(plain, _LEVEL, True)

    def decompress(self, content: bytes | memoryview) -> np.ndarray:
        plain = zstd.decompress(content)
        rows = VLenUTF8().decode(plain) if self.variable.dtype == "str" else np.frombuffer(plain, self.dtype)
        return rows.reshape(self.chunk)


def dtype_of(variable: Variable) -> Any:
    return np.dtypes.StringDType() if variable.dtype == "str" else np.dtype(variable.dtype)


def metadata(layout: Layout, blocks: int | None, generation: int) -> dict[str, Any]:
    """The array's zarr.json."""
    import zarr  # slow to import, and only a commit needs it
    from zarr.codecs import ZstdCodec
    from zarr.storage import MemoryStore

    variable, shape, chunks, per_shard = layout
    shards = (1, chunks[0] * per_shard, *chunks[1:]) if per_shard > 1 else None
    dims, objects = variable.dims, dict[str, Any]()
    if blocks is not None:
        shape, chunks, dims = (blocks, *shape), (1, *chunks), ("block", *dims)
    zarr.create_array(
        MemoryStore(objects),
        shape=shape,
        chunks=chunks,
        shards=shards,
        dtype=str if variable.dtype == "str" else variable.dtype,
        compressors=ZstdCodec(level=_LEVEL, checksum=True),
        chunk_key_encoding={"name": ("default", "v2")[generation], "separator": "."},
        dimension_names=dims,
        attributes={"long_name": variable.meaning},
    )
    return json.loads(objects["zarr.json"].to_bytes())


def declaration(name: str, node: Mapping[str, Any]) -> dict[str, Any]:
    """A numeric array's variable and shape, as a manifest holds them, from its zarr.json."""
    variable = Variable(
        name, tuple(node.get("dimension_names") or ()), node["data_type"], node["attributes"]["long_name"]
    )
    return {**asdict(variable), "shape": node["shape"]}


def encode(
    variable: Variable, values: np.ndarray, block: int | None, capacity: int = CAPACITY
) -> Iterator[dict[str, bytes]]:
    """The objects that hold `values`, by key within the array, one at a time. No two blocks share one."""
    layout = Layout.of(variable, values.shape, None if block is None else capacity)
    if not values.ndim:
        yield {layout.key(block, 0): layout.compress(values)}
        return
    size, per_shard = layout.chunk[0], layout.per_shard
    for number, start in enumerate(range(0, len(values) if values.size else 0, size * per_shard)):
        starts = range(start, min(start + size * per_shard, len(values)), size)
        chunks = [layout.compress(values[first : first + size]) for first in starts]
        if per_shard > 1:  # a shard ends with each chunk's offset and length, and their checksum
            index, lengths = np.full((per_shard, 2), _ABSENT, "<u8"), np.array(list(map(len, chunks)))
            index[: len(chunks)] = np.column_stack([np.cumsum(lengths) - lengths, lengths])
            chunks += [index.tobytes(), google_crc32c.value(index.tobytes()).to_bytes(4, "little")]
        yield {layout.key(block, number): b"".join(chunks)}
