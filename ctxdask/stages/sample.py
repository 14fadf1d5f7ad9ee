"""The capped sample of training images, gathered on the workers."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Step
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.core.seeds import shuffled
from ctxdask.stages.block import ImageBlock
from ctxdask.stages.imaging import SIGNATURE
from ctxdask.stages.inventory import Collection
from ctxdask.store.group import fingerprint
from ctxdask.store.tables import boxes_of_image

MOST_IMAGES = 5000
MOST_UNLABELLED = 1000
_MOST_BYTES = 500 << 20
_IMAGES_PER_LABEL = 50


def _usable(collection: Collection) -> np.ndarray:
    usable = np.zeros(len(collection.part.split.images.names), bool)
    for block in collection.blocks.values():
        usable[block.positions[block.usable]] = True
    return usable


def _in_hash_order(collection: Collection, eligible: np.ndarray, seed: int) -> np.ndarray:
    places, names = np.flatnonzero(eligible), collection.part.split.images.names
    return places[shuffled((names[place] for place in places), seed, "training")]


def _choose_labelled(train: Collection, eligible: np.ndarray, cap: int, seed: int) -> np.ndarray:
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


def _slots(collection: Collection, places: np.ndarray) -> dict[int, list[int]]:
    chosen = np.zeros(len(collection.part.split.images.names) + 1, bool)  # the last stands for -1
    chosen[places] = True
    slots = {
        n: np.flatnonzero(chosen[block.positions]).tolist() for n, block in sorted(collection.blocks.items())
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

    train: Collection
    places: np.ndarray
    pool: Collection | None  # where unlabelled scenes come from, when labels are partial
    pool_places: np.ndarray
    layers: Sequence[str]
    with_detections: bool
    labels: tuple[str, ...]
    seed: int

    @classmethod
    def choose(
        cls, collections: Mapping[str, Collection], layers: Sequence[str], image_bytes: int,
        labels: tuple[str, ...], seed: int, *, for_search: bool, among: np.ndarray | bool = True,
    ) -> "Sample":  # fmt: skip
        train = collections["train"]
        split = train.part.split
        cap = min(MOST_IMAGES, _MOST_BYTES // max(image_bytes, 1))
        places = _choose_labelled(train, _usable(train) & split.covered & among, cap, seed)
        if not len(places):
            raise InputError("No [train] image that the truth covers could be used.")
        pool, pool_places = None, np.empty(0, int)
        if for_search and (not train.part.complete or split.partial[places].all()):
            pool = collections.get("apply", train)
            eligible = _usable(pool)
            same = pool.places_of(train)
            eligible[[place for place, there in same.items() if split.covered[there]]] = False
            pool_places = np.sort(_in_hash_order(pool, eligible, seed)[: min(MOST_UNLABELLED, cap // 2)])
        with_detections = not for_search and "detections" in train.marks
        return cls(train, places, pool, pool_places, layers, with_detections, labels, seed)

    @property
    def _complete(self) -> np.ndarray:
        return ~self.train.part.split.partial & self.train.part.complete

    def fingerprint(self, versions: Mapping[str, str]) -> str:
        """Covers the sample's content and not its blocks. `versions` covers what workers made of it."""
        split = self.train.part.split

        def files(collection: Collection, places: np.ndarray) -> tuple[list[str], np.ndarray]:
            return [collection.part.split.images.names[p] for p in places], collection.digests(places)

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
