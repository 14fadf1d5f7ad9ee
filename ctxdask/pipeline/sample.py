"""The capped sample of training images, gathered on the workers."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes, boxes_of_image
from ctxdask.core.errors import InputError
from ctxdask.core.fitted import Step
from ctxdask.core.random import hash_order
from ctxdask.core.scene import SIGNATURE, Example, Scene, TrainingSet
from ctxdask.execution.runner import Runner
from ctxdask.execution.sorting import Table, concatenate, take
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.choice import IMAGES_PER_LABEL, choose_labelled, most_images
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.plan import group_names
from ctxdask.pipeline.selection import Slots, first_by_hash, in_name_order, same_images, slots_by_block
from ctxdask.store import schema
from ctxdask.store.group import fingerprint, in_memory

MOST_UNLABELLED = 1000


def covered_slots(block: ImageBlock) -> list[int]:
    """The live images that the truth speaks of."""
    return np.flatnonzero(block.read("truth", ["covered"])["covered"]).tolist()


def _candidates(among: Slots | None, block: ImageBlock) -> Table:
    slots = set(covered_slots(block)).intersection(block.usable, among[block.number] if among else block.live)
    rows, truth = (
        block.rows(sorted(slots), ["name"]),
        block.read("truth", ["offset", "count", "label", "covered"]),
    )
    labels, spans = (
        truth["label"].tolist(),
        zip(truth["offset"], truth["offset"] + truth["count"], strict=True),
    )
    sets = np.fromiter((frozenset(labels[start:stop]) for start, stop in spans), object, block.slots)
    return rows | take({"labels": sets, "whole": truth["covered"] == schema.WHOLE}, rows["slot"])


def _shortlist(cap: int, seed: int, tables: list[Table]) -> Table:
    """All that `choose_labelled` could take, whatever other images there are."""
    rows, seen, kept = concatenate(tables), Counter[str](), list[int]()
    for row in hash_order(rows["name"].tolist(), seed, "training"):
        if len(kept) <= cap or any(seen[label] < IMAGES_PER_LABEL for label in rows["labels"][row]):
            kept.append(row)
            seen.update(rows["labels"][row])
    return take(rows, kept)


def _choose(runner: Runner, train: BlockedDataset, among: Slots | None, cap: int, seed: int) -> Table:
    rows = in_name_order(train.survey(runner, partial(_candidates, among), partial(_shortlist, cap, seed)))
    if not len(rows["name"]):
        raise InputError("No [train] image that the truth covers could be used.")
    number = {label: n for n, label in enumerate(sorted(frozenset().union(*rows["labels"])))}
    pairs = [(image, number[label]) for image, own in enumerate(rows.pop("labels")) for label in own]
    image, label = np.reshape(pairs, (-1, 2)).T
    truth, everyone = Boxes.of(np.zeros((len(pairs), 4)), label, 0, image), np.ones(len(rows["name"]), bool)
    return take(rows, choose_labelled(rows["name"].tolist(), truth, everyone, cap, seed))


def _contents(slots: Slots, groups: Sequence[str], labels: Sequence[str], block: ImageBlock) -> Table:
    """Hashes of the images' bytes, and of their boxes."""
    own = slots[block.number]
    hashes = [hashlib.blake2b(digest_size=8) for _ in own]
    for group in groups:
        boxes = block.boxes(group, labels)
        table = np.column_stack([boxes.box, boxes.score, boxes.label, boxes.flag])
        starts, stops = (np.searchsorted(boxes.image, own, side).tolist() for side in ("left", "right"))  # type: ignore
        for each, start, stop in zip(hashes, starts, stops, strict=True):
            each.update(group.encode() + table[start:stop].tobytes())
    rows = block.rows(own, ["name"]) | take(block.read("decoded", ["digest"]), own)
    return rows | {"boxes": np.frombuffer(b"".join(each.digest() for each in hashes), np.int64)}


def _unlabelled(labelled: Slots, block: ImageBlock) -> list[int]:
    return sorted(set(block.usable).difference(labelled.get(block.number, ())))


def _covered(block: ImageBlock) -> Table:
    return block.rows(covered_slots(block), [])


def _load_examples(
    block: ImageBlock, slots: Sequence[int], complete: bool, pattern: str | None, layers: Sequence[str],
    labels: Sequence[str], rename: Mapping[str, str] | None,
) -> list[Example]:  # fmt: skip
    with in_memory():
        truth, covered = block.boxes("truth", labels), block.read("truth", ["covered"])["covered"]
        detections = Boxes.of() if rename is None else block.boxes("detections", labels, rename)
        scenes = block.scenes([*layers, SIGNATURE], slots)
    groups = group_names(pattern, (scene.name for scene in scenes))
    return [
        Example(
            scene, boxes_of_image(truth, slot), boxes_of_image(detections, slot),
            complete and bool(covered[slot] == schema.WHOLE), group,
        )
        for slot, scene, group in zip(slots, scenes, groups, strict=True)
    ]  # fmt: skip


def _assemble(labels: tuple[str, ...], seed: int, *loaded: Sequence[Example | Scene]) -> TrainingSet:
    items = list(itertools.chain.from_iterable(loaded))
    examples = sorted((item for item in items if isinstance(item, Example)), key=lambda e: e.scene.name)
    scenes = sorted((item for item in items if isinstance(item, Scene)), key=lambda scene: scene.name)
    return TrainingSet(tuple(examples), labels, seed, tuple(scenes))


@dataclass(frozen=True)
class Sample:
    """The images that one model is fitted on."""

    train: BlockedDataset
    rows: Table  # in name order
    layers: Sequence[str]
    with_detections: bool
    labels: tuple[str, ...]
    seed: int
    cap: int
    pool: tuple[BlockedDataset, Table] | None = None  # unlabelled scenes, when labels are partial

    @classmethod
    def choose(
        cls, runner: Runner, train: BlockedDataset, layers: Sequence[str], image_bytes: int,
        labels: tuple[str, ...], seed: int, *, with_detections: bool = False, among: Slots | None = None,
    ) -> "Sample":  # fmt: skip
        rows = _choose(runner, train, among, cap := most_images(image_bytes), seed)
        with_detections = with_detections and "detections" in train.manifests
        slots, groups = (
            slots_by_block(rows),
            ["truth", *["detections"] * (with_detections and train.part.has_detections)],
        )
        contents = train.survey(runner, partial(_contents, slots, groups, labels), concatenate, slots)
        rows |= in_name_order(contents) | {"complete": rows["whole"] & train.part.complete}
        return cls(train, rows, layers, with_detections, labels, seed, cap)

    def with_unlabelled(self, runner: Runner, pool: BlockedDataset) -> "Sample":
        """With some images of `pool` that the truth says nothing of."""
        labelled = slots_by_block(self.train.survey(runner, _covered, concatenate))
        if pool is not self.train:
            covered = {(block, slot) for block, slots in labelled.items() for slot in slots}
            labelled = {
                block: [
                    s for s, *there in own[["slot", "there", "there_slot"]].values if tuple(there) in covered
                ]
                for block, own in same_images(runner, pool, self.train).items()
            }
        count = min(MOST_UNLABELLED, self.cap // 2)
        rows = first_by_hash(runner, pool, partial(_unlabelled, labelled), self.seed, "training", count, True)
        return replace(self, pool=(pool, in_name_order(rows)))

    @property
    def complete(self) -> np.ndarray:
        return self.rows["complete"]

    def fingerprint(self, versions: Mapping[str, str]) -> str:
        """Covers the sample's content and not its blocks. `versions` covers what workers made of it."""
        names = self.rows["name"].tolist()
        return fingerprint(
            names,
            [self.rows[column] for column in ("digest", "boxes", "complete")],
            self.pool and (self.pool[1]["name"].tolist(), self.pool[1]["digest"]),
            self.with_detections and (versions.get("detections"), self.train.part.rename),
            [versions[layer] for layer in self.layers],
            group_names(self.train.part.group, names),
            self.labels,
            self.seed,
        )

    def steps(self) -> list[Step]:
        """Steps whose last, "sample", gives the TrainingSet."""
        part = self.train.part
        how = (
            part.complete,
            part.group,
            self.layers,
            self.labels,
            part.rename if self.with_detections else None,
        )
        loads: list[Callable[[], Sequence[Example | Scene]]] = [
            partial(_load_examples, self.train.blocks[number], slots, *how)
            for number, slots in slots_by_block(self.rows).items()
        ]
        if self.pool:
            pool, rows = self.pool
            loads += [partial(pool.blocks[n].scenes, self.layers, s) for n, s in slots_by_block(rows).items()]
        steps = [Step(f"load-{number}", load) for number, load in enumerate(loads)]
        return [
            *steps,
            Step("sample", partial(_assemble, self.labels, self.seed), tuple(s.key for s in steps)),
        ]
