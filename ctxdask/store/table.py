"""A flat table that no process holds whole: tasks write its chunks, and readers look names up in it."""

import bisect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ctxdask.store import arrays
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.group import BlockManifest, Columns, Group
from ctxdask.store.lease import check_fence
from ctxdask.store.schema import Variable


class Written(NamedTuple):
    """What one task stored."""

    shapes: dict[str, tuple[int, ...]]  # of each variable, up to the task's last row
    objects: dict[str, list[int]]  # as in a manifest

    def manifest(self, key: str, variables: Iterable[Variable]) -> BlockManifest:
        declared = {v.name: {**asdict(v), "shape": self.shapes[v.name]} for v in variables}
        return BlockManifest(key, declared, self.objects)


def write_rows(group: Group, columns: Columns, start: int = 0) -> Written:
    """Store the rows from `start` on. They fill whole chunks, unless they end the table."""
    first, within = divmod(start, TABLE_CHUNK_ROWS)
    assert not within, "two tasks would share a chunk"
    written = Written({}, {})
    check_fence()
    for variable, given in columns:
        values = np.asarray(given, arrays.dtype_of(variable))
        written.shapes[variable.name] = start + len(values), *values.shape[1:]
        if start and len(values) < TABLE_CHUNK_ROWS:  # alone, they would be given a smaller chunk
            padding = np.zeros((TABLE_CHUNK_ROWS - len(values), *values.shape[1:]), values.dtype)
            values = np.concatenate([values, padding])
        for piece in arrays.encode(variable, values, None):
            paths = (_path(variable.name, first + int(key.split(".")[1]), values.ndim) for key in piece)
            written.objects.update(group.put(dict(zip(paths, piece.values(), strict=True))))
    return written


def finish_table(
    group: Group, key: str, variables: Iterable[Variable], pieces: Sequence[Written],
    notes: Mapping[str, Any] | None = None,
) -> BlockManifest:  # fmt: skip
    """Store the manifest of a table whose rows are all written."""
    whole = Written({}, {})
    for piece in pieces:
        whole.objects.update(piece.objects)
        for name, shape in piece.shapes.items():
            whole.shapes[name] = max(shape, whole.shapes.get(name, ()))
    check_fence()
    return group.record(None, replace(whole.manifest(key, variables), notes=dict(notes or {})))


def _path(name: str, chunk: int, dimensions: int) -> str:
    return f"{name}/c.{chunk}" + ".0" * (dimensions - 1)


def count_chunks(rows: int) -> int:
    return -(-rows // TABLE_CHUNK_ROWS)


def chunk_manifest(manifest: BlockManifest, chunk: int) -> BlockManifest:
    """As much of a table's manifest as reading one chunk needs."""
    paths = (_path(name, chunk, len(manifest.shape(name))) for name in manifest.variables)
    objects = {path: manifest.objects[path] for path in paths if path in manifest.objects}
    return BlockManifest(manifest.key, manifest.variables, objects)


def take_rows(
    group: Group, manifest: BlockManifest, names: Sequence[str], rows: Sequence[int] | np.ndarray,
    pick: Callable[[int, np.ndarray], dict[str, np.ndarray]] | None = None,
) -> dict[str, np.ndarray]:  # fmt: skip
    """Some variables' values in any rows, a chunk at a time. `pick` may give a chunk's rows from a cache."""

    def read(chunk: int, own: np.ndarray) -> dict[str, np.ndarray]:
        return {name: values[own] for name, values in group.read_chunk(manifest, chunk, names).items()}

    chunks, within = np.divmod(np.asarray(rows, np.int64), TABLE_CHUNK_ROWS)
    taken = {}
    for name in names:
        kind = manifest.variable(name).dtype
        taken[name] = np.empty((len(chunks), *manifest.shape(name)[1:]), object if kind == "str" else kind)
    for chunk in np.unique(chunks).tolist():
        own = np.flatnonzero(chunks == chunk)
        for name, values in (pick or read)(chunk, within[own]).items():
            taken[name][own] = values
    return taken


def find_sorted(group: Group, manifest: BlockManifest, name: str, wanted: Iterable[str]) -> dict[str, int]:
    """The row of each of the `wanted` that a sorted variable holds, by bisection."""

    @lru_cache(maxsize=2)
    def read(chunk: int) -> np.ndarray:
        return group.read_chunk(manifest, chunk, [name])[name]

    first = cache(lambda chunk: read(chunk)[0])
    later_chunks, rows = range(1, count_chunks(manifest.shape(name)[0])), {}
    for value in sorted(set(wanted)):
        values = read(chunk := bisect.bisect_right(later_chunks, value, key=first))
        place = bisect.bisect_left(values, value)
        if place < len(values) and values[place] == value:
            rows[value] = chunk * TABLE_CHUNK_ROWS + place
    return rows
