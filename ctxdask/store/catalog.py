"""A store's catalog: one flat table of its images, in name order, with each one's block and slot.

An index writes it last and whole, so readers see one finished state while the index grows.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ctxdask.store import schema
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.group import BlockManifest, Group
from ctxdask.store.root import Store

Rows = dict[str, np.ndarray]  # as in `schema.CATALOG`

_NAMES = [variable.name for variable in schema.CATALOG]


def block_rows(store: Store, number: int) -> Rows:
    """A block's live images."""
    rows = store.group("images").read(number) | store.group("decoded").read(number)
    slots = len(rows["name"])
    rows |= {"block": np.full(slots, number, np.int32), "slot": np.arange(slots, dtype=np.int32)}
    return {name: rows[name][rows["live"]] for name in _NAMES}


@dataclass(frozen=True)
class Catalog:
    """Opening one reads no image's row."""

    folder: str  # of the images
    versions: dict[str, str]  # the fingerprint of each group that was made from the pixels
    blocks: dict[int, tuple[str, int]]  # each one's identity, and its number of slots
    _store: Store
    _table: tuple[Group, BlockManifest] | None = None  # None where the rows are read from the blocks

    @classmethod
    def gather(cls, store: Store) -> "Catalog":
        """From a store's finished groups."""
        groups = store.committed()
        blocks = {
            number: (decoded.notes["identity"], decoded.shape("width")[0])
            for number, decoded in store.group("decoded").manifests().items()
            if number is not None
        }
        versions = {name: group["fingerprint"] for name, group in groups.items() if "fingerprint" in group}
        return cls(groups["images"]["folder"], versions, blocks, store)

    def write(self, group: Group, key: str) -> BlockManifest:
        notes: dict[str, Any] = {"folder": self.folder, "versions": self.versions}
        notes["blocks"] = [[number, *block] for number, block in sorted(self.blocks.items())]
        return group.write(None, key, schema.fill(schema.CATALOG, **self.columns), notes)

    @classmethod
    def read(cls, group: Group, manifest: BlockManifest) -> "Catalog":
        notes = manifest.notes
        blocks = {number: (identity, slots) for number, identity, slots in notes["blocks"]}
        return cls(notes["folder"], notes["versions"], blocks, Store(group.store), (group, manifest))

    def __getstate__(self) -> dict[str, Any]:
        """A task gets none of the rows that have been read."""
        return {key: value for key, value in vars(self).items() if key != "columns"}

    def pieces(self) -> list[Callable[[], Rows]]:
        """Small tasks that each read a bounded share of the rows, in no particular order."""
        if self._table is None:
            return [partial(block_rows, self._store, number) for number in sorted(self.blocks)]
        group, manifest = self._table
        chunks = range(-(-manifest.shape("name")[0] // TABLE_CHUNK_ROWS))
        return [partial(group.read_chunk, chunk_manifest(manifest, n), n, _NAMES) for n in chunks]

    @cached_property
    def columns(self) -> Rows:
        """Every row, in name order."""
        if self._table is not None:
            return self._table[0].read(manifest=self._table[1])
        pieces = [piece() for piece in self.pieces()]
        order = np.argsort(np.concatenate([piece["name"] for piece in pieces]), kind="stable")
        return {name: np.concatenate([piece[name] for piece in pieces])[order] for name in _NAMES}


def chunk_manifest(manifest: BlockManifest, chunk: int) -> BlockManifest:
    """As much of a flat table's manifest as reading one chunk needs."""
    paths = (f"{name}/c.{chunk}" + ".0" * (len(manifest.shape(name)) - 1) for name in manifest.variables)
    objects = {path: manifest.objects[path] for path in paths if path in manifest.objects}
    return BlockManifest(manifest.key, manifest.variables, objects)
