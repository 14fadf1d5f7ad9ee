"""Repeated look-ups all over a flat table, in constant memory."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import pyarrow as pa

from ctxdask.store.group import BlockManifest, Group
from ctxdask.store.table import take_rows

_CHUNKS_IN_MEMORY = 2


class ChunkCache:
    """Decodes each chunk of some variables once. All but a few wait in temporary files, which are mapped."""

    def __init__(self, group: Group, manifest: BlockManifest, names: Sequence[str]) -> None:
        self._group, self._manifest, self._names = group, manifest, names
        self._held: dict[int, dict[str, np.ndarray]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "_folder" in vars(self):
            self._folder.cleanup()

    @cached_property
    def _folder(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory()

    def take(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return take_rows(self._group, self._manifest, self._names, rows, self._pick)

    def _pick(self, chunk: int, rows: np.ndarray) -> dict[str, np.ndarray]:
        if chunk not in self._held and len(self._held) < _CHUNKS_IN_MEMORY:
            self._held[chunk] = self._group.read_chunk(self._manifest, chunk, self._names)
        if chunk in self._held:
            return {name: values[rows] for name, values in self._held[chunk].items()}
        if not (path := Path(self._folder.name, str(chunk))).exists():
            columns = self._group.read_chunk(self._manifest, chunk, self._names)
            batch = pa.record_batch({n: v.tolist() if v.dtype.kind == "T" else v for n, v in columns.items()})
            with pa.ipc.new_file(str(path), batch.schema) as writer:
                writer.write_batch(batch)
        with pa.memory_map(str(path)) as file:
            taken = pa.ipc.open_file(file).get_batch(0).take(rows)
        return {name: taken[name].to_numpy(zero_copy_only=False) for name in self._names}
