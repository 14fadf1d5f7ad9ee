"""The capped sample of training images, gathered on the workers."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Step
from ctxdask.core.random import hash_order
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.extractor import SIGNATURE
from ctxdask.store.group import fingerprint
from ctxdask.store.ragged import boxes_of_image

MOST_IMAGES = 5000
MOST_UNLABELLED = 1000
_MOST_BYTES = 900 << 20
_IMAGES_PER_LABEL = 50


def _usable(dataset: BlockedDataset) -> np.ndarray:
    usable = np.zeros(len(dataset.part.split.images.names), bool)
    for block in dataset.blocks.values():
        usable[block.positions[block.usable]] = True
    return usable


def _in_hash_order(dataset: BlockedDataset, eligible: np.ndarray, seed: int) -> np.ndarray:
    places, names = np.flatnonzero(eligible), dataset.part.split.images.names
    return places[hash_order((names[place] for place in places), seed, "training")]


def _choose_labelled(train: BlockedDataset, eligible: np.ndarray, cap: int, seed: int) -> np.ndarray:
    """A uniform sample, except that each label's first images are sure of a place."""
    order = _in_hash_order(train, eligible, seed)
    truth = train.part.split.truth
    assert truth is not None
    sure = np.zeros(len(eligible), bool)
    labels = np.unique(truth.label) if len(order) > cap else ()
    for label in labels:
        holding = order[np.isin(order, truth.image[truth.label == label])]
        sure[holding[: max(1, min(_IMAGES_PER_LABEL, cap // (2 * len(labels))))]] = True
    return np.sort(order[np.argsort(~sure[order], kind="stable")][:cap])


def _slots(dataset: BlockedDataset, places: np.ndarray) -> dict[int, list[int]]:
    chosen = np.zeros(len(dataset.part.split.images.names) + 1, bool)  # the last stands for -1
    chosen[places] = True
    slots = {
        n: np.flatnonzero(chosen[block.positions]).tolist() for n, block in sorted(dataset.blocks.items())
    }
    return {number: some for number, some in slots.items() if some}


def _load_examples(
    block: ImageBlock, slots: Sequence[int], complete: Sequence[bool], groups: Sequence[str],
    layers: Sequence[str], labels: Sequence[str], rename: Mapping[str, str] | None,
) -> list[Example]:  # fmt: skip
    truth = block.boxes("truth", labels)
    detections = Boxes.of() if rename is None else block.boxes("detections", labels, rename)
    scenes = block.scenes([*layers, SIGNATURE], slots)
    return [
        Example(scene, boxes_of_image(truth, slot), boxes_of_image(detections, slot), whole, group)
        for slot, scene, whole, group in zip(slots, scenes, complete, groups, strict=True)
    ]


def _assemble(labels: tuple[str, ...], seed: int, *loaded: Sequence[Example | Scene]) -> TrainingSet:
    items = list(itertools.chain.from_iterable(loaded))
    examples = sorted((item for item in items if isinstance(item, Example)), key=lambda e: e.scene.name)
    scenes = sorted((item for item in items if isinstance(item, Scene)), key=lambda scene: scene.name)
    return TrainingSet(tuple(examples), labels, seed, tuple(scenes))


@dataclass(frozen=True)
class Sample:
    """The images that one model is fitted on."""

    train: BlockedDataset
    places: np.ndarray
    pool: BlockedDataset | None  # where unlabelled scenes come from, when labels are partial
    pool_places: np.ndarray
    layers: Sequence[str]
    with_detections: bool
    labels: tuple[str, ...]
    seed: int

    @classmethod
    def choose(
        cls, datasets: Mapping[str, BlockedDataset], layers: Sequence[str], image_bytes: int,
        labels: tuple[str, ...], seed: int, *, for_search: bool, among: np.ndarray | bool = True,
    ) -> "Sample":  # fmt: skip
        train = datasets["train"]
        split = train.part.split
        cap = min(MOST_IMAGES, _MOST_BYTES // max(image_bytes, 1))
        places = _choose_labelled(train, _usable(train) & split.covered & among, cap, seed)
        if not len(places):
            raise InputError("No [train] image that the truth covers could be used.")
        pool, pool_places = None, np.empty(0, int)
        if for_search and (not train.part.complete or split.partial[places].all()):
            pool = datasets.get("apply", train)
            eligible = _usable(pool)
            same = pool.match_images(train)
            eligible[[place for place, there in same.items() if split.covered[there]]] = False
            pool_places = np.sort(_in_hash_order(pool, eligible, seed)[: min(MOST_UNLABELLED, cap // 2)])
        with_detections = not for_search and "detections" in train.manifests
        return cls(train, places, pool, pool_places, layers, with_detections, labels, seed)

    @property
    def _complete(self) -> np.ndarray:
        return ~self.train.part.split.partial & self.train.part.complete

    def fingerprint(self, versions: Mapping[str, str]) -> str:
        """Covers the sample's content and not its blocks. `versions` covers what workers made of it."""
        split = self.train.part.split

        def files(dataset: BlockedDataset, places: np.ndarray) -> tuple[list[str], np.ndarray]:
            return [dataset.part.split.images.names[p] for p in places], dataset.digests(places)

        def rows(boxes: Boxes | None) -> str | None:
            if boxes is None:
                return None
            boxes = boxes[np.isin(boxes.image, self.places) & (boxes.label < len(self.labels))]
            return fingerprint({**vars(boxes), "image": np.searchsorted(self.places, boxes.image)})

        return fingerprint(
            files(self.train, self.places),
            self.pool and files(self.pool, self.pool_places),
            rows(split.truth),
            self.with_detections
            and (rows(split.detections), versions.get("detections"), self.train.part.rename),
            [versions[layer] for layer in self.layers],
            self._complete[self.places],
            self.train.part.group_names(self.places),
            self.labels,
            self.seed,
        )

    def steps(self) -> list[Step]:
        """Steps whose last, "sample", gives the TrainingSet."""
        rename = self.train.part.rename if self.with_detections else None
        complete = self._complete
        loads: list[Callable[[], Sequence[Example | Scene]]] = []
        for number, slots in _slots(self.train, self.places).items():
            block = self.train.blocks[number]
            places = block.positions[slots]
            whole, groups = complete[places].tolist(), self.train.part.group_names(places)
            loads.append(
                partial(_load_examples, block, slots, whole, groups, self.layers, self.labels, rename)
            )
        if self.pool:
            for number, slots in _slots(self.pool, self.pool_places).items():
                loads.append(partial(self.pool.blocks[number].scenes, self.layers, slots))
        steps = [Step(f"load-{number}", load) for number, load in enumerate(loads)]
        return [
            *steps,
            Step("sample", partial(_assemble, self.labels, self.seed), tuple(s.key for s in steps)),
        ]
