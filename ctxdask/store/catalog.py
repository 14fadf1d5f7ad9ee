"""A store's catalog: one flat table of its images, in name order, with each one's block and slot.

An index writes it last and whole, so readers see one finished state while the index grows.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ctxdask.store import schema
from ctxdask.store.group import BlockManifest, Group
from ctxdask.store.root import Store
from ctxdask.store.table import chunk_manifest, count_chunks

CATALOG, SOURCE_IDS = "catalog", "source_ids"  # groups
LABEL_IDS = "categories", "classes"  # COCO's and YOLO's, among the attributes of `SOURCE_IDS`

Rows = dict[str, np.ndarray]  # as in `schema.CATALOG`

_NAMES = [variable.name for variable in schema.CATALOG]


def block_rows(store: Store, number: int, with_ids: bool = False) -> Rows:
    """A block's live images."""
    rows = store.group("images").read(number) | store.group("decoded").read(number)
    rows |= store.group("image_ids").read(number) if with_ids else {}
    slots = len(rows["name"])
    rows |= {"block": np.full(slots, number, np.int32), "slot": np.arange(slots, dtype=np.int32)}
    return {name: rows[name][rows["live"]] for name in [*_NAMES, *[schema.IMAGE_ID.name] * with_ids]}


def sources_of(store: Store) -> list[str | None]:
    """A digest of each group that a catalog is made from."""
    return [store.attributes(group).get("content") for group in ("images", "decoded")]


def current_table(store: Store) -> tuple[Group, BlockManifest] | None:
    """The stored catalog. Format 1 has none, and an unfinished job may have changed the images since."""
    if store.attributes(CATALOG):
        group, manifest = store.finished(CATALOG, stale=True)
        if manifest.notes.get("sources") == sources_of(store):
            return group, manifest
    return None


@dataclass(frozen=True)
class Catalog:
    """Opening one reads no image's row."""

    folder: str  # of the images
    versions: dict[str, str]  # the fingerprint of each group that was made from the pixels
    blocks: dict[int, tuple[str, int]]  # each one's identity, and its number of slots
    store: Store
    _table: tuple[Group, BlockManifest] | None = None  # None where the rows are read from the blocks

    @classmethod
    def gather(cls, store: Store) -> "Catalog":
        """That of a store's finished groups, as they are now."""
        groups = store.committed()
        folder = groups["images"]["folder"]
        versions = {name: group["fingerprint"] for name, group in groups.items() if "fingerprint" in group}
        if table := current_table(store):
            return replace(cls.read(*table), folder=folder, versions=versions)
        blocks = {
            number: (decoded.notes["identity"], decoded.shape("width")[0])
            for number, decoded in store.group("decoded").manifests().items()
            if number is not None
        }
        return cls(folder, versions, blocks, store)

    def notes(self) -> dict[str, Any]:
        """What `read` needs in the table's manifest."""
        return {
            "folder": self.folder,
            "versions": self.versions,
            "blocks": [[number, *block] for number, block in sorted(self.blocks.items())],
            "sources": sources_of(self.store),
        }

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
            return [partial(block_rows, self.store, number) for number in sorted(self.blocks)]
        group, manifest = self._table
        chunks = range(count_chunks(manifest.shape("name")[0]))
        return [partial(group.read_chunk, chunk_manifest(manifest, n), n, _NAMES) for n in chunks]

    @cached_property
    def columns(self) -> Rows:
        """Every row, in name order."""
        if self._table is not None:
            return self._table[0].read(None, _NAMES, self._table[1])
        pieces = [piece() for piece in self.pieces()]
        order = np.argsort(np.concatenate([piece["name"] for piece in pieces]), kind="stable")
        return {name: np.concatenate([piece[name] for piece in pieces])[order] for name in _NAMES}


def read_source_ids(store: Store, with_images: bool) -> dict[str, Any]:
    """The ids that a job's files gave its labels and, on request, its images, each by name."""
    if "images" in (old := store.finished(SOURCE_IDS, stale=True)[1].notes):  # format 1
        return old
    attributes = store.attributes(SOURCE_IDS)
    ids: dict[str, Any] = {"images": {}, **{kind: attributes[kind] for kind in LABEL_IDS}}
    if with_images:
        group, manifest = store.finished(CATALOG, stale=True)
        for chunk in range(count_chunks(manifest.shape("name")[0]) * ("image_id" in manifest.variables)):
            names, texts = (
                c.tolist() for c in group.read_chunk(manifest, chunk, ["name", "image_id"]).values()
            )
            ids["images"] |= {name: json.loads(text) for name, text in zip(names, texts, strict=True) if text}
    return ids
