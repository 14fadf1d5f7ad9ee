"""A declared variable, and its translation to and from Zarr's objects."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import zarr
from zarr.codecs import ZstdCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore

from ctxdask.store.schema import Variable

BLOCK_IMAGES = 256
TABLE_CHUNK_ROWS = 1 << 16
_ROWS_AT_ONCE = 4 * TABLE_CHUNK_ROWS
_BLOCK_CHUNK_ROWS = 1 << 14
_CHUNK_BYTES = 1 << 19
_CHUNKS_PER_SHARD = 64


def chunking(variable: Variable, shape: tuple[int, ...], blocked: bool) -> tuple[tuple[int, ...], int]:
    """A chunk's shape and the chunks in a shard. Neither depends on how many rows a block has."""
    if not shape:
        return (), 1
    tail = tuple(max(size, 1) for size in shape[1:])
    if not blocked:
        return (min(max(shape[0], 1), TABLE_CHUNK_ROWS), *tail), 1
    row_bytes = math.prod(tail) * (256 if variable.dtype == "str" else np.dtype(variable.dtype).itemsize)
    fitting = 1 << (max(_CHUNK_BYTES // row_bytes, 1).bit_length() - 1)
    if variable.dims[0] == "slot":
        rows = min(fitting, BLOCK_IMAGES)
        return (rows, *tail), BLOCK_IMAGES // rows
    if variable.dims[0] == "cell":
        return (fitting, *tail), _CHUNKS_PER_SHARD
    return (min(fitting, _BLOCK_CHUNK_ROWS), *tail), 1


def _array(variable: Variable, shape: tuple[int, ...], blocks: int | None, objects: dict[str, Any]) -> Any:
    """A Zarr array that keeps its objects in `objects`, which must start empty."""
    chunks, per_shard = chunking(variable, shape, blocks is not None)
    shards = (1, chunks[0] * per_shard, *chunks[1:]) if per_shard > 1 else None
    dims = variable.dims
    if blocks is not None:
        shape, chunks, dims = (blocks, *shape), (1, *chunks), ("block", *dims)
    return zarr.create_array(
        MemoryStore(objects),
        shape=shape,
        chunks=chunks,
        shards=shards,
        dtype=str if variable.dtype == "str" else variable.dtype,
        compressors=ZstdCodec(level=1, checksum=True),
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=dims,
        attributes={"long_name": variable.meaning},
        config={"write_empty_chunks": True},
    )


def metadata(
    variable: Variable, shape: tuple[int, ...], blocks: int | None, generation: int
) -> dict[str, Any]:
    """The array's zarr.json."""
    objects: dict[str, Any] = {}
    _array(variable, shape, blocks, objects)
    node = json.loads(objects["zarr.json"].to_bytes())
    node["chunk_key_encoding"]["name"] = ("default", "v2")[generation]
    return node


def declaration(name: str, node: Mapping[str, Any]) -> dict[str, Any]:
    """A numeric array's variable and shape, as a manifest holds them, from its zarr.json."""
    variable = Variable(
        name, tuple(node.get("dimension_names") or ()), node["data_type"], node["attributes"]["long_name"]
    )
    return {**asdict(variable), "shape": node["shape"]}


def encode(variable: Variable, values: np.ndarray, block: int | None) -> Iterator[dict[str, bytes]]:
    """The objects that hold `values`, by key within the array, a few at a time. No two blocks share one."""
    objects: dict[str, Any] = {}
    array = _array(variable, values.shape, None if block is None else block + 1, objects)
    del objects["zarr.json"]
    pieces: list[tuple[Any, Any]] = [(... if block is None else block, ...)]
    if block is None and values.ndim:
        starts = range(0, len(values), _ROWS_AT_ONCE)
        pieces = [(rows, rows) for rows in (slice(start, start + _ROWS_AT_ONCE) for start in starts)]
    for target, source in pieces if values.size else ():
        array[target] = values[source]
        yield {key: objects.pop(key).to_bytes() for key in sorted(objects)}


def decode(
    variable: Variable,
    shape: tuple[int, ...],
    block: int | None,
    contents: Mapping[str, bytes],
    rows: slice | None = None,
) -> np.ndarray:
    """The values that `encode` turned into `contents`; for a flat table, optionally just some `rows`."""
    objects: dict[str, Any] = {}
    array = _array(variable, shape, None if block is None else block + 1, objects)
    buffer = default_buffer_prototype().buffer
    objects.update({key: buffer.from_bytes(content) for key, content in contents.items()})
    return np.asarray(array[(rows or ...) if block is None else block])
