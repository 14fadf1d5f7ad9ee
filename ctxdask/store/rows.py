"""Reading some rows of an array, from only the chunks that hold them."""

from collections.abc import Callable, Sequence

import numpy as np

from ctxdask.store.arrays import Layout

Span = tuple[int, int]  # from a start up to a stop
ReadBytes = Callable[[Sequence[Span]], Sequence[bytes | memoryview]]


def assemble(
    layout: Layout, spans: Sequence[Span], read: Callable[[int, Sequence[int]], Sequence[bytes | memoryview]]
) -> list[np.ndarray]:
    """The rows of each span, in arrays of their own. `read` gives some chunks of the object of a number."""
    size, per_shard = layout.chunk[0], layout.per_shard
    results = [np.empty((stop - start, *layout.shape[1:]), layout.dtype) for start, stop in spans]
    users: dict[int, list[int]] = {}
    for number, (start, stop) in enumerate(spans):
        for chunk in range(start // size, -(-stop // size)) if results[number].size else ():
            users.setdefault(chunk, []).append(number)
    for shard in sorted({chunk // per_shard for chunk in users}):
        chunks = sorted(chunk for chunk in users if chunk // per_shard == shard)
        for chunk, content in zip(chunks, read(shard, [c % per_shard for c in chunks]), strict=True):
            rows = layout.decompress(content)
            for number in users[chunk]:
                start, stop = (end - chunk * size for end in spans[number])
                results[number][max(-start, 0) : size - start] = rows[max(start, 0) : stop]
    return results


def chunks_of(
    read: ReadBytes, length: int, per_shard: int, chunks: Sequence[int]
) -> Sequence[bytes | memoryview]:
    """Some chunks of an object of this length."""
    if per_shard == 1:
        return read([(0, length)])
    (index,) = read([(length - 16 * per_shard - 4, length - 4)])
    pairs = np.frombuffer(index, "<u8").reshape(per_shard, 2)[chunks].tolist()
    if any(offset + size > length for offset, size in pairs):
        raise ValueError("a chunk lies outside its shard")
    return read([(offset, offset + size) for offset, size in pairs])
