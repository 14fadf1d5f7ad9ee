"""A set of images as the client knows it: its blocks, and the manifests of their finished groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctxdask.execution.partitioned import ROWS_PER_IMAGE, Partitioned
from ctxdask.execution.runner import Manifests
from ctxdask.formats.images import ImageList
from ctxdask.formats.listing import image_folder
from ctxdask.fs import Location
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.extract.read import ImageFile, image_files
from ctxdask.pipeline.plan import SplitPlan
from ctxdask.store.group import fingerprint
from ctxdask.store.root import Store


@dataclass
class BlockedDataset:
    """The client's view of train.zarr, apply.zarr or index.zarr."""

    name: str
    store: Store
    part: SplitPlan
    blocks: dict[int, ImageBlock]  # those with a live image
    earlier: dict[int, int]  # the rows of each block that an earlier run stored
    manifests: dict[str, Manifests] = field(default_factory=dict)  # that this run has made or checked

    @property
    def counts(self) -> dict[int, int]:
        return {number: len(block.live) for number, block in self.blocks.items()}

    @property
    def n_images(self) -> int:
        return sum(self.counts.values())

    def partitions(self, work: Partitioned, groups: Sequence[str] = ()) -> list[list[ImageBlock]]:
        """The blocks, in lists whose images and boxes of `groups` one task can hold."""

        def rows(block: ImageBlock) -> int:
            boxes = sum(self.manifests[group][block.number].shape("score")[0] for group in groups)
            return max(boxes, ROWS_PER_IMAGE * block.n_live)

        return work.batches((block for _, block in sorted(self.blocks.items())), rows)

    def keys(self, groups: Sequence[str], block: int) -> list[str]:
        return [self.manifests[group][block].key for group in groups]

    def fingerprint(self, groups: Sequence[str]) -> str:
        """Covers all that a task could read from `groups`."""
        return fingerprint(
            [fingerprint(n, b.state, self.keys(groups, n)) for n, b in sorted(self.blocks.items())]
        )

    @property
    def folder(self) -> Location:
        return image_folder(str(self.part.split.folder))

    def files(self, places: Iterable[int]) -> list[ImageFile]:
        return image_files(self.part.split.images, places)

    def digests(self, places: np.ndarray) -> np.ndarray:
        """A hash of the bytes of the images at these positions; 0 where a dry run has not decoded them."""
        digests = np.zeros(len(self.part.split.images), np.int64)
        wanted = np.zeros(len(digests) + 1, bool)  # the last stands for -1
        wanted[places] = True
        for number, block in self.blocks.items():
            manifest = self.manifests["decoded"][number]
            if manifest.variables and wanted[block.positions].any():
                stored = self.store.group("decoded").read(number, ["digest"], manifest)["digest"]
                digests[block.positions[block.live]] = stored[block.live]
        return digests[places]

    def match_images(self, other: "BlockedDataset") -> dict[int, int]:
        """For each of our images that is the very same file as one of `other`'s, its position there."""
        ours, theirs = self.part.split, other.part.split

        def files(folder: str | None, images: ImageList) -> Any:
            return (
                hash((f"{folder}/{path}", stamp))
                for path, stamp in zip(images.paths, images.stamps, strict=True)
            )

        there = {file: place for place, file in enumerate(files(theirs.folder, theirs.images))}
        return {place: there[f] for place, f in enumerate(files(ours.folder, ours.images)) if f in there}
