"""What a label's boxes say about any cell: how like theirs it is, and where in how large a box it lies.

These maps are all that the shipped network knows of a label. A change here needs a newly trained network.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.scene import Example
from ctxdask.fewshot.cells import CELL_LAYER, Space, cells_per_pixel, normalise
from ctxdask.fewshot.linear import fit_logistic, fit_ridge, sigmoid

PARTS = 64
_POSITIVES, _NEGATIVES = 2400, 4800  # cells, at most about


class Evidence(NamedTuple):
    """One label's models of a cell, in float32."""

    filters: np.ndarray  # (channels + 1, 8): the prototype; inside or not; x, y, |x|, |y|; log width, height
    parts: np.ndarray  # (PARTS, channels): cells of the examples
    votes: np.ndarray  # (PARTS, 4): their x, y, |x| and |y|, from -1 to 1 across the box
    prior: (
        np.ndarray
    )  # (7,): log count, the examples' own cosine, size known, log side, aspect, their spreads


def fit_evidence(examples: Sequence[Example], label: int, space: Space, background: np.ndarray) -> Evidence:
    """Fit on examples that hold at least one counted box of the label.

    `background` is unit vectors from the collection. Like the cells around a box in a partly labelled image,
    they may be the label, and so count as negatives only as far as they differ from it.
    """
    count = sum(((e.truth.label == label) & (e.truth.flag == Flag.COUNTED)).sum() for e in examples)
    per_box = int(np.clip(_POSITIVES // count, 4, 48))
    per_image = int(np.clip(_NEGATIVES // len(examples), 4, 64))
    samples = [_sample(example, label, per_box, per_image, turn) for turn, example in enumerate(examples)]
    inside, places, sizes, known, outside, sure = (
        np.concatenate(column) for column in zip(*samples, strict=True)
    )
    inside = space.unit(inside)
    prototype = normalise(normalise(inside.reshape(count, per_box, -1).mean(axis=1)).mean(axis=0))
    level = max(float(inside.mean(axis=0) @ prototype), 0.05)

    outside = np.vstack([space.unit(outside), background])
    sure = np.append(sure, np.zeros(len(background), bool))
    weights = np.where(sure, 1, sigmoid((0.6 * level - outside @ prototype) / 0.04))
    classifier = fit_logistic(
        np.vstack([inside, outside]),
        np.arange(len(inside) + len(outside)) < len(inside),
        np.append(np.full(len(inside), 1 / len(inside)), 3 * weights / max(weights.sum(), 1)),
        0.004 / count**0.6,
    )

    places = np.hstack([places, abs(places) - 0.5])
    shapes = np.column_stack([sizes.mean(axis=1), sizes[:, 0] - sizes[:, 1]])
    sides = shapes[known, 0] if known.any() else np.array([1.5])
    relative = (sizes - sizes[known].mean(axis=0)) * known[:, None] if known.any() else 0 * sizes
    geometry = fit_ridge(inside, np.hstack([places, relative]), 0.02 / count**0.6)

    likely = np.argsort(-(inside @ classifier[:-1]), kind="stable")[: max(len(inside) * 3 // 4, 1)]
    parts = np.sort(likely)[np.linspace(0, len(likely) - 1, PARTS).round().astype(int)]
    prior = (
        np.log(min(count, 200)) / 3, level, known.any(), sides.mean() - 1.5, shapes[:, 1].mean(),
        sides.std(), shapes[:, 1].std(),
    )  # fmt: skip
    filters = np.column_stack([np.append(prototype, 0), classifier, geometry])
    return Evidence(*(np.asarray(a, np.float32) for a in (filters, inside[parts], places[parts], prior)))


def shows_size(boxes: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Which boxes, in cells, do not fill their grid. One that does is a crop, and its scale is unknown."""
    return (boxes[:, 2:] - boxes[:, :2] < 0.98 * np.array(shape[1::-1])).any(axis=1)


def _sample(example: Example, label: int, per_box: int, per_image: int, turn: int) -> tuple[np.ndarray, ...]:
    """Positive cells, their places, their boxes' sizes and which are known; negatives, and which are sure."""
    stored, truth = example.scene.layers[CELL_LAYER], example.truth
    grid = np.array(stored.shape[1::-1])
    boxes = truth.box * cells_per_pixel(example.scene)
    mine, rejected = truth.label == label, truth.flag == Flag.REJECTED
    own = boxes[mine & (truth.flag == Flag.COUNTED)]

    def cells_at(chosen: np.ndarray, shares: np.ndarray) -> np.ndarray:
        points = chosen[:, :2] + shares * (chosen[:, 2:] - chosen[:, :2])
        return np.clip(points, 0, grid - 1).astype(int)

    each = np.repeat(own, per_box, axis=0)
    inside = cells_at(each, _central(_even_points(len(each), turn)))
    sides = np.maximum(each[:, 2:] - each[:, :2], 0.1)
    places = np.clip((2 * inside + 1 - each[:, :2] - each[:, 2:]) / sides, -1.5, 1.5)

    points = _even_points(per_image, turn)
    wrong = boxes[np.where(mine, rejected, truth.flag == Flag.COUNTED)]
    negatives, sure = [], []
    for chosen, shares, certain in (
        (wrong, _central(points), True),
        (own, 2 * points - 0.5, example.complete),
        (np.array([[0, 0, *grid]] * (example.complete or len(own) > 0)), points, example.complete),
    ):
        if len(chosen):
            negatives.append(cells_at(chosen[np.arange(turn, turn + per_image) % len(chosen)], shares))
            sure.append(np.full(per_image, certain))
    outside = np.vstack([np.empty((0, 2), int), *negatives])
    taken = boxes[mine & ~rejected]
    free = ~((outside[:, None] + 0.75 > taken[:, :2]) & (outside[:, None] + 0.25 < taken[:, 2:])).all(2).any(
        1
    )
    return (
        stored[inside[:, 1], inside[:, 0]], places, np.log(sides), shows_size(each, stored.shape),
        stored[outside[free, 1], outside[free, 0]], np.concatenate([np.empty(0, bool), *sure])[free],
    )  # fmt: skip


def _even_points(count: int, turn: int) -> np.ndarray:
    """Points that fill the unit square evenly (Roberts's R2 sequence), different ones for each turn."""
    return (
        0.5 + np.arange(turn * 97, turn * 97 + count)[:, None] * np.array([0.7548776662, 0.5698402910])
    ) % 1


def _central(points: np.ndarray) -> np.ndarray:
    """Even points, moved so that their density is a parabola along each axis."""
    return 0.5 - np.sin(np.arcsin(1 - 2 * points) / 3)
