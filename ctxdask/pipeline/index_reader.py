"""Reading an index in this process: all of its summaries, and single images' layers."""

import bisect
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from ctxdask.core.fitted import Fitted
from ctxdask.core.scene import Scene
from ctxdask.fewshot.background import SAMPLE_SCENES, SAMPLE_SUMMARIES, fit_background
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER
from ctxdask.fewshot.summary import SUMMARY_BYTES, SUMMARY_LAYER, summarise
from ctxdask.fs import Location
from ctxdask.pipeline.blocking import DEEP_BLOCK
from ctxdask.pipeline.choice import in_hash_order
from ctxdask.pipeline.stored_index import StoredIndex
from ctxdask.store.group import BlockManifest
from ctxdask.store.ragged import read_layer

_KEPT_BYTES = 512 << 20


class IndexReader:
    """An image is known by its position in name order, among those that did not fail."""

    def __init__(self, index: StoredIndex, repeated: bool = False) -> None:
        """For `repeated` queries, the summaries stay in memory, up to a limit."""
        self.index = index
        usable = index.catalog.columns["error"] == ""
        self.columns = index.catalog.columns
        if not usable.all():
            self.columns = {name: column[usable] for name, column in self.columns.items()}
        self.names = self.columns["name"]
        self._manifests: dict[tuple[str, int], BlockManifest] = {}
        self._summaries: dict[int, tuple[np.ndarray, np.ndarray]] = {}  # by block: positions, and theirs
        self._blocks_kept = _KEPT_BYTES // (DEEP_BLOCK * SUMMARY_BYTES) if repeated else 0

    def position(self, name: str) -> int | None:
        found = bisect.bisect_left(self.names, name)
        return found if found < len(self.names) and self.names[found] == name else None

    def by_block(self, positions: np.ndarray) -> list[np.ndarray]:
        """The positions, in one array for each block."""
        ordered = positions[np.argsort(self.columns["block"][positions], kind="stable")]
        return (
            np.split(ordered, np.flatnonzero(np.diff(self.columns["block"][ordered])) + 1)
            if len(ordered)
            else []
        )

    def layer(self, name: str, positions: np.ndarray) -> Sequence[np.ndarray]:
        """Of images in one block."""
        if name == SUMMARY_LAYER and name not in self.index.catalog.versions:  # the output of an older job
            return list(map(summarise, self.layer(CELL_LAYER, positions), self.layer(TOKEN_LAYER, positions)))
        group, block = self.index.store.group(name), int(self.columns["block"][positions[0]])
        if (name, block) not in self._manifests:
            self._manifests[name, block] = self.index.checked(name, block, group.manifest(block))
        return read_layer(
            group, block, self.columns["slot"][positions].tolist(), self._manifests[name, block]
        )

    def summaries(self, positions: np.ndarray) -> np.ndarray:
        """The (n, bytes) summaries of images in one block."""
        block = int(self.columns["block"][positions[0]])
        known, summaries = self._summaries.get(block, (positions[:0], np.empty(0)))
        if not np.array_equal(known, positions):
            summaries = np.reshape(self.layer(SUMMARY_LAYER, positions), (-1, SUMMARY_BYTES))
            if block in self._summaries or len(self._summaries) < self._blocks_kept:
                self._summaries[block] = positions, summaries
        return summaries

    def scenes(self, positions: np.ndarray, layers: Iterable[str]) -> list[Scene]:
        """Of images in one block."""
        grids = {name: self.layer(name, positions) for name in layers}
        return [
            Scene(self.names[p], *self.size(p), {name: each[number] for name, each in grids.items()})
            for number, p in enumerate(positions.tolist())
        ]

    def size(self, position: int) -> tuple[int, int]:
        return int(self.columns["width"][position]), int(self.columns["height"][position])

    @cached_property
    def folder(self) -> Location:
        from ctxdask.formats.listing import image_folder  # a query seldom needs it, or Pillow

        return image_folder(self.index.catalog.folder)

    def file(self, position: int) -> Location:
        from ctxdask.formats.image_set import image_file

        return image_file(self.folder, self.columns["path"][position], self.columns["stamp"][position])

    @cached_property
    def background(self) -> Fitted:
        if stored := self.index.background():
            return stored.load()
        sample = in_hash_order(self.names.tolist(), np.ones(len(self.names), bool), 0)[:SAMPLE_SUMMARIES]
        scenes = [
            s for some in self.by_block(sample[:SAMPLE_SCENES]) for s in self.scenes(some, [CELL_LAYER])
        ]
        summaries = np.concatenate([self.summaries(some) for some in self.by_block(sample)])
        return fit_background(self.index.encoder.load(), scenes, summaries)
