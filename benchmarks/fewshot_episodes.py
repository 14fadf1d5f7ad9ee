"""Episodes that train the search's network: a label's evidence from some images, and another to search."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, areas
from ctxdask.core.fitted import Fitted
from ctxdask.core.scene import Example
from ctxdask.fewshot.background import Background, fit_background
from ctxdask.fewshot.cells import CELL_LAYER, Space, cells_per_pixel
from ctxdask.fewshot.channels import ACROSS_CHANNELS, DOWN_CHANNELS, image_channels, label_channels
from ctxdask.fewshot.evidence import Evidence, fit_evidence

GENERIC_PARITY = np.repeat([0, 1, 2], [20, 6, 6])  # the first layer's outputs: even, odd across, odd down


@dataclass
class Collection:
    """Images that share a projection, as those of one index do."""

    space: Space
    background: np.ndarray

    @classmethod
    def of(cls, projection: Fitted, examples: Sequence[Example]) -> "Collection":
        background = Background(fit_background(projection, [example.scene for example in examples]))
        return cls(background.cells, background.region_cells)


@dataclass
class Item:
    """An image, and for each label the evidence with which it may be searched."""

    example: Example
    collection: Collection
    queries: dict[int, list[tuple[Evidence, frozenset[str]]]] = field(default_factory=dict)


def draw_query(
    rng: np.random.Generator, examples: Sequence[Example], label: int, count: int, collection: Collection
) -> tuple[Evidence, frozenset[str]] | None:
    """Evidence from `count` boxes, with or without other labels and complete labelling; and its images."""
    pairs = [
        (n, row)
        for n, example in enumerate(examples)
        for row in np.flatnonzero((example.truth.label == label) & (example.truth.flag == Flag.COUNTED))
    ]
    if not pairs:
        return None
    rows = defaultdict(list)
    for place in rng.permutation(len(pairs))[:count]:
        rows[pairs[place][0]].append(pairs[place][1])
    others = rng.permutation(len(examples))[: 3 * count + 10]
    if count >= 30 and rng.random() < 0.7:
        chosen = [examples[n] for n in sorted({*rows, *others})]
    else:
        chosen = [replace(examples[n], truth=examples[n].truth[r], complete=False) for n, r in rows.items()]
        if rng.random() < 0.25:
            rivals = [examples[n] for n in others]
            chosen += [replace(e, truth=e.truth[e.truth.label != label], complete=False) for e in rivals]
    background = collection.background[rng.permutation(len(collection.background))[:800]]
    evidence = fit_evidence(chosen, label, collection.space, background)
    return evidence, frozenset(examples[n].scene.name for n in rows)


def cell_targets(shape: tuple[int, int], truth: Boxes, label: int) -> np.ndarray:
    """What `loss_terms` takes, for boxes in cells. A cell belongs to the label's objects before any other."""
    centres = np.indices(shape, np.float32)[::-1].reshape(2, -1).T + 0.5
    targets = np.zeros((len(centres), 8), np.float32)
    targets[:, 5:7] = 0.04, 0.015
    if len(truth):
        box, mine, counted = truth.box.astype(np.float32), truth.label == label, truth.flag == Flag.COUNTED
        middles, halves = (box[:, :2] + box[:, 2:]) / 2, np.maximum((box[:, 2:] - box[:, :2]) / 2, 0.7)
        across, down = (((centres[:, n, None] - middles[:, n]) / halves[:, n]) ** 2 for n in range(2))
        cost = across + down + 0.15 * np.log(halves.prod(axis=1)) + 10 * ~mine + 4 * ~counted
        cost[np.maximum(across, down) >= 1] = np.inf
        rows = np.flatnonzero(np.isfinite(cost.min(axis=1)))
        owner = cost[rows].argmin(axis=1)
        weight = (1 - 0.8 * across[rows, owner]) * (1 - 0.8 * down[rows, owner])
        weight *= counted[owner] / np.bincount(owner, weight)[owner] ** 0.65
        own = np.where(mine[owner], weight, 0.35 * weight)
        distances = np.hstack([centres[rows] - box[owner, :2], box[owner, 2:] - centres[rows]])
        match = np.where(mine[owner], weight, np.maximum(0.5 * weight, 0.04))
        targets[rows] = np.column_stack([distances, own, match, own, mine[owner]])
    return targets.reshape(*shape, 8)


def episode(rng: np.random.Generator, item: Item, shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """A window of the image, mirrored at random: the network's inputs and the targets."""
    scene, truth = item.example.scene, item.example.truth
    present = truth.label[truth.flag == Flag.COUNTED]
    present = [n for n in item.queries if n in present]
    labels = present if present and rng.random() < 0.88 else list(item.queries)
    label = labels[rng.integers(len(labels))]
    for _ in range(20):
        evidence, sources = item.queries[label][rng.integers(len(item.queries[label]))]
        if scene.name not in sources:
            break
    if rng.random() < 0.15:
        evidence = _without_size(evidence)

    stored = scene.layers[CELL_LAYER]
    top, left = (rng.integers(whole - part + 1) for whole, part in zip(stored.shape, shape, strict=False))
    stored = stored[top : top + shape[0], left : left + shape[1]]
    whole = truth.box * cells_per_pixel(scene) - [left, top] * 2
    box = np.clip(whole, 0, shape[::-1] * 2)
    poor = (areas(box) < 0.4 * areas(whole)) | (areas(box) < 0.25)
    mirrored = rng.random(2) < (0.5, 0.15)
    for axis in np.flatnonzero(mirrored):
        stored = np.flip(stored, 1 - axis)
        box[:, [axis, axis + 2]] = shape[1 - axis] - box[:, [axis + 2, axis]]
    truth = Boxes.of(box, truth.label, flag=np.where(poor, Flag.IGNORED, truth.flag))[areas(box) > 0]

    stored = stored.astype(np.float32)
    cells = item.collection.space.unit(stored)
    channels = label_channels(cells, evidence)
    signs = np.ones(len(GENERIC_PARITY), np.float32)
    for axis in np.flatnonzero(mirrored):
        channels[..., (ACROSS_CHANNELS, DOWN_CHANNELS)[axis]] *= -1
        signs[axis + 1 == GENERIC_PARITY] *= -1
    signs *= rng.random() > 0.2  # so that the network does not lean on what the photos' objects look like
    return (
        stored, signs, channels, cells, *image_channels(cells),
        cell_targets(shape, truth, label),
    )  # fmt: skip


def _without_size(evidence: Evidence) -> Evidence:
    """As crops would give."""
    return evidence._replace(
        filters=evidence.filters * (np.arange(8) < 6),
        prior=evidence.prior * np.float32([1, 1, 0, 0, 1, 0, 1]),
    )


def batches(
    rng: np.random.Generator, pools: Sequence[Sequence[Item]], shares: Sequence[float], cells: int
) -> Iterator[list[list[np.ndarray]]]:
    """Without end: for each pool, stacked episodes of one shape, with about its share of `cells` cells."""
    shapes = [np.array([item.example.scene.layers[CELL_LAYER].shape[:2] for item in pool]) for pool in pools]
    while True:
        parts = []
        for pool, sizes, share in zip(pools, shapes, shares, strict=True):
            shape = sizes[rng.integers(len(pool))]
            fitting = np.flatnonzero(((sizes >= shape) & (sizes <= 1.25 * shape)).all(axis=1))
            chosen = rng.choice(fitting, min(max(1, round(share * cells / shape.prod())), len(fitting)))
            episodes = [episode(rng, pool[n], tuple(shape)) for n in chosen]
            parts.append([np.stack(column) for column in zip(*episodes, strict=True)])
        yield parts
