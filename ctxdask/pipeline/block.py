"""One block of a collection. The client knows which slots are live, and a task reads the rest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Scene
from ctxdask.execution.sorting import Table, take
from ctxdask.pipeline.extract.read import ImageFile
from ctxdask.store.group import BlockManifest, Group
from ctxdask.store.ragged import read_layer, stored_boxes
from ctxdask.store.root import Store

SCENES_AT_ONCE = 256


@dataclass(frozen=True)
class ImageBlock:
    store: Store
    number: int
    identity: str  # a fingerprint of the files in its slots, which never change
    slots: int
    dead: bytes = b""  # a bit for each slot that is not live; empty if all are
    errors: Mapping[int, str] = field(default_factory=dict)  # by slot, for live images that failed
    readable: frozenset[str] | None = None  # the groups that a stage declared; None for any
    index: Store | None = None  # the index whose block of this number has these images
    indexed: frozenset[str] = frozenset()  # the groups that are read from there

    @classmethod
    def of(cls, store: Store, number: int, identity: str, live: np.ndarray) -> Self:
        return cls(store, number, identity, len(live), b"" if live.all() else np.packbits(~live).tobytes())

    @property
    def is_live(self) -> np.ndarray:
        dead = np.frombuffer(self.dead, np.uint8)
        return np.unpackbits(dead, count=self.slots) == 0 if self.dead else np.ones(self.slots, bool)

    @property
    def live(self) -> list[int]:
        return np.flatnonzero(self.is_live).tolist()

    @property
    def n_live(self) -> int:
        return self.slots - int.from_bytes(self.dead).bit_count()

    @property
    def usable(self) -> list[int]:
        return [slot for slot in self.live if slot not in self.errors]

    @property
    def state(self) -> tuple[str, str, list[int]]:
        """What the key of anything made from this block's scenes must cover."""
        return self.identity, self.dead.hex(), sorted(self.errors)

    def decoded_as(self, decoded: BlockManifest) -> Self:
        """With the failures that decoding recorded."""
        live, errors = self.is_live, decoded.notes["errors"]
        return replace(self, errors={int(slot): error for slot, error in errors.items() if live[int(slot)]})

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "names"}

    def _group(self, name: str) -> Group:
        assert self.readable is None or name in self.readable, f"the stage does not declare {name!r}"
        return (self.index if self.index and name in self.indexed else self.store).group(name)

    def read(self, group: str, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
        return self._group(group).read(self.number, names)

    @cached_property
    def names(self) -> list[str]:
        """By slot, in name order."""
        return self.read("images", ["name"])["name"].tolist()

    def rows(self, slots: Sequence[int], names: Sequence[str] = ImageFile._fields) -> Table:
        """Columns of the image table, and each image's `block` and `slot`."""
        slot = np.array(slots, np.int32)
        return take(self.read("images", names), slot) | {
            "block": np.full_like(slot, self.number),
            "slot": slot,
        }

    def files(self, slots: Sequence[int]) -> list[ImageFile]:
        return files_of(self.rows(slots))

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
        return boxes[self.is_live[boxes.image]] if self.dead else boxes


def files_of(rows: Table) -> list[ImageFile]:
    return list(map(ImageFile, *(rows[name].tolist() for name in ImageFile._fields)))


def in_batches(slots: Sequence[int]) -> list[Sequence[int]]:
    """As many as have their scenes in memory together."""
    return [slots[start : start + SCENES_AT_ONCE] for start in range(0, len(slots), SCENES_AT_ONCE)]
