"""The capped sample of training images, gathered on the workers."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Step
from ctxdask.core.scene import SIGNATURE, Example, Scene, TrainingSet
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.choice import choose_labelled, in_hash_order, most_images
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.store.group import fingerprint

MOST_UNLABELLED = 1000


def usable_images(dataset: BlockedDataset) -> np.ndarray:
    usable = np.zeros(len(dataset.part.split.images.names), bool)
    for block in dataset.blocks.values():
        usable[block.positions[block.usable]] = True
    return usable


def slots_by_block(dataset: BlockedDataset, places: np.ndarray) -> dict[int, list[int]]:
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
        labels: tuple[str, ...], seed: int, *, with_detections: bool = False, with_unlabelled: bool = False,
        among: np.ndarray | bool = True,
    ) -> "Sample":  # fmt: skip
        train = datasets["train"]
        split = train.part.split
        cap = most_images(image_bytes)
        assert split.truth is not None
        places = choose_labelled(
            split.images.names, split.truth, usable_images(train) & split.covered & among, cap, seed
        )
        if not len(places):
            raise InputError("No [train] image that the truth covers could be used.")
        pool, pool_places = None, np.empty(0, int)
        if with_unlabelled and (not train.part.complete or split.partial[places].all()):
            pool = datasets.get("apply", train)
            eligible = usable_images(pool)
            same = pool.match_images(train)
            eligible[[place for place, there in same.items() if split.covered[there]]] = False
            pool_places = np.sort(
                in_hash_order(pool.part.split.images.names, eligible, seed)[: min(MOST_UNLABELLED, cap // 2)]
            )
        with_detections = with_detections and "detections" in train.manifests
        return cls(train, places, pool, pool_places, layers, with_detections, labels, seed)

    @property
    def complete(self) -> np.ndarray:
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
            self.complete[self.places],
            self.train.part.group_names(self.places),
            self.labels,
            self.seed,
        )

    def steps(self) -> list[Step]:
        """Steps whose last, "sample", gives the TrainingSet."""
        rename = self.train.part.rename if self.with_detections else None
        complete = self.complete
        loads: list[Callable[[], Sequence[Example | Scene]]] = []
        for number, slots in slots_by_block(self.train, self.places).items():
            block = self.train.blocks[number]
            places = block.positions[slots]
            whole, groups = complete[places].tolist(), self.train.part.group_names(places)
            loads.append(
                partial(_load_examples, block, slots, whole, groups, self.layers, self.labels, rename)
            )
        if self.pool:
            for number, slots in slots_by_block(self.pool, self.pool_places).items():
                loads.append(partial(self.pool.blocks[number].scenes, self.layers, slots))
        steps = [Step(f"load-{number}", load) for number, load in enumerate(loads)]
        return [
            *steps,
            Step("sample", partial(_assemble, self.labels, self.seed), tuple(s.key for s in steps)),
        ]
