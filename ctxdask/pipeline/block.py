"""One block of a collection, as a task sees it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Scene
from ctxdask.store.group import Group
from ctxdask.store.ragged import read_layer, stored_boxes
from ctxdask.store.root import Store


@dataclass(frozen=True)
class ImageBlock:
    store: Store
    number: int
    identity: str  # a fingerprint of the files in its slots, which never change
    names: Sequence[str]  # by slot, in name order
    positions: np.ndarray  # by slot: the image's position in the job's name order, or -1 if it is not live
    errors: Mapping[int, str] = field(default_factory=dict)  # by slot, for live images that failed
    readable: frozenset[str] | None = None  # the groups that a stage declared; None for any
    index: Store | None = None  # the index whose block of this number has these images
    indexed: frozenset[str] = frozenset()  # the groups that are read from there

    @property
    def live(self) -> list[int]:
        return np.flatnonzero(self.positions >= 0).tolist()

    @property
    def n_live(self) -> int:
        return len(self.live)

    @property
    def usable(self) -> list[int]:
        return [slot for slot in self.live if slot not in self.errors]

    @property
    def state(self) -> tuple[str, list[int], list[int]]:
        """What the key of anything made from this block's scenes must cover."""
        return self.identity, self.live, sorted(self.errors)

    def _group(self, name: str) -> Group:
        assert self.readable is None or name in self.readable, f"the stage does not declare {name!r}"
        return (self.index if self.index and name in self.indexed else self.store).group(name)

    def read(self, group: str, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        return self._group(group).read(self.number, names)

    def layer(self, name: str, slots: Sequence[int]) -> Sequence[np.ndarray]:
        return read_layer(self._group(name), self.number, slots)

    def scenes(self, layers: Iterable[str], slots: Sequence[int]) -> list[Scene]:
        sizes = self.read("decoded", ("width", "height"))
        grids = {layer: self.layer(layer, slots) for layer in layers}
        return [
            Scene(
                self.names[slot], int(sizes["width"][slot]), int(sizes["height"][slot]),
                {layer: each[number] for layer, each in grids.items()},
            )
            for number, slot in enumerate(slots)
        ]  # fmt: skip

    def boxes(self, group: str, labels: Sequence[str], rename: Mapping[str, str] | None = None) -> Boxes:
        """The live images' boxes, with their slots as `image`."""
        boxes = stored_boxes(self.read(group), labels, rename)
        return boxes[self.positions[boxes.image] >= 0]

    def to_global(self, boxes: Boxes) -> Boxes:
        """Boxes by slot, renumbered by their images' positions in the job."""
        return replace(boxes, image=self.positions[boxes.image].astype(np.int32))

    def to_local(self, boxes: Boxes) -> Boxes:
        """This block's rows of a table that is sorted by position in the job, renumbered by slot."""
        wanted = self.positions.astype(np.int32)
        starts = np.searchsorted(boxes.image, wanted)
        counts = np.searchsorted(boxes.image, wanted, side="right") - starts
        rows = np.arange(counts.sum()) + np.repeat(starts - (np.cumsum(counts) - counts), counts)
        return replace(boxes[rows], image=np.repeat(np.arange(len(counts), dtype=np.int32), counts))
