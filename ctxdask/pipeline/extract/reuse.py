"""An image that one store of a job has decoded is copied into the other, and not decoded again."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ctxdask.detectors.loader import stored_detections
from ctxdask.execution.runner import Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.extractor import ImageFeatures
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.selection import same_images


@dataclass(frozen=True)
class CachedRows:
    """Images that the job's other store has already decoded."""

    block: ImageBlock
    slots: Mapping[int, int]  # there, by the slot here

    def copy(self, groups: Sequence[str]) -> Iterator[tuple[int, tuple[int, ImageFeatures]]]:
        decoded = self.block.read("decoded")
        boxes = self.block.read("detections") if "detections" in groups else None
        names = [group for group in groups if group not in ("decoded", "detections")]
        grids = {name: self.block.layer(name, list(self.slots.values())) for name in names}
        for number, (slot, there) in enumerate(self.slots.items()):
            detections = None if boxes is None else stored_detections(boxes, there)
            layers = {name: each[number] for name, each in grids.items()}
            seen = ImageFeatures(decoded["width"][there], decoded["height"][there], layers, detections)
            yield slot, (decoded["digest"][there], seen)


class DecodedCache:
    """Finds a block's images in the other collection, wherever that has every group that is needed."""

    def __init__(
        self, runner: Runner, ours: BlockedDataset, other: BlockedDataset | None, extraction: ExtractionSpec
    ) -> None:
        self._other, self._extraction = other, extraction
        has_any = other and other.store.group("decoded").manifests()
        self._pairs = same_images(runner, ours, other) if other and has_any else {}
        if other and self._pairs:
            self._manifests = {group: other.store.group(group).manifests() for group in extraction.versions}

    def _has(self, block: ImageBlock, slot: int, groups: Sequence[str]) -> bool:
        manifests = [self._manifests[group].get(block.number) for group in groups]
        return all(
            manifest
            and manifest.key == self._extraction.key(group, block)
            and str(slot) not in manifest.notes.get("errors", ())
            for group, manifest in zip(groups, manifests, strict=True)
        )

    def lookup(self, block: ImageBlock, groups: Sequence[str]) -> list[CachedRows]:
        if self._other is None or block.number not in self._pairs:
            return []
        slots: dict[int, dict[int, int]] = defaultdict(dict)
        for slot, number, there in self._pairs[block.number][["slot", "there", "there_slot"]].values.tolist():
            if self._has(self._other.blocks[number], there, groups):
                slots[number][slot] = there
        return [CachedRows(self._other.blocks[number], pairs) for number, pairs in slots.items()]
