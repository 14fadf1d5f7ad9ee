"""Reading a few rows of a block's numeric array, from only the chunks that hold them.

A search reads thousands of single images, and Zarr's own reader spends several milliseconds on each call.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numcodecs import zstd

from ctxdask.store.arrays import chunking
from ctxdask.store.group import BlockManifest, CorruptionError, Group

_SMALL_OBJECT_BYTES = 1 << 20


def read_rows(
    group: Group, block: int, manifest: BlockManifest, name: str, spans: Sequence[tuple[int, int]]
) -> list[np.ndarray]:
    """The rows from each start up to each stop, as arrays that keep no chunk in memory."""
    variable, shape = manifest.variable(name), manifest.shape(name)
    chunk_shape, per_shard = chunking(variable, shape, True)
    size = chunk_shape[0]
    results = [np.empty((stop - start, *shape[1:]), variable.dtype) for start, stop in spans]
    users: dict[int, list[int]] = {}
    for number, (start, stop) in enumerate(spans):
        for chunk in range(start // size, -(-stop // size)) if stop > start else ():
            users.setdefault(chunk, []).append(number)
    for shard in sorted({chunk // per_shard for chunk in users}):
        path = f"{name}/c.{block}.{shard}" + ".0" * (len(shape) - 1)
        chunks = sorted(chunk for chunk in users if chunk // per_shard == shard)
        try:
            contents = _compressed(group, block, manifest, path, [c % per_shard for c in chunks], per_shard)
            for chunk, content in zip(chunks, contents, strict=True):
                rows = np.frombuffer(zstd.decompress(content), variable.dtype).reshape(chunk_shape)
                for number in users[chunk]:
                    start, stop = (end - chunk * size for end in spans[number])
                    results[number][max(-start, 0) : size - start] = rows[max(start, 0) : stop]
        except (FileNotFoundError, RuntimeError, ValueError):  # each chunk has zstd's checksum
            raise CorruptionError(group, block, f"{path} is missing or fails its checksum") from None
    return results


def _compressed(
    group: Group, block: int, manifest: BlockManifest, path: str, chunks: Sequence[int], per_shard: int
) -> Iterator[bytes | memoryview]:
    """Some chunks of an object. A shard ends with each chunk's offset and length, and then four bytes."""
    length = manifest.objects[path][0]
    index = length - 16 * per_shard - 4, length - 4

    def ranges(table: bytes | memoryview) -> list[tuple[int, int]]:
        pairs = np.frombuffer(table, "<u8").reshape(per_shard, 2)[chunks].tolist()
        if any(offset + size > length for offset, size in pairs):
            raise ValueError
        return [(offset, offset + size) for offset, size in pairs]

    if length > _SMALL_OBJECT_BYTES and 2 * len(chunks) <= per_shard:
        yield from group.folder.read_ranges(path, ranges(*group.folder.read_ranges(path, [index])))
        return
    whole = memoryview(group.fetch(block, manifest, [path])[path])
    yield from [whole] if per_shard == 1 else (whole[a:b] for a, b in ranges(whole[slice(*index)]))
