"""The search cue's classifier, which scores a box's pooled deep features for every label at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxdask.context.sampling import sides
from ctxdask.core.boxes import Flag, areas, intersections, pairwise_iou
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Scene
from ctxdask.cues.base import TrainingImage
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.candidates import describe_boxes
from ctxdask.fewshot.cells import CELL_LAYER, cells_per_pixel
from ctxdask.learners.kernel_ridge import fit_kernel_ridge

_SAMPLES = 36_000
_PER_IMAGE = 8, 120
_ANCHORS = 1500
_WRONG_IOU, _RIGHT_IOU = 0.3, 0.7


class BoxSamples(NamedTuple):
    """Training boxes in a random order."""

    image: np.ndarray
    vectors: np.ndarray
    targets: np.ndarray  # (n, labels): rising from 0 to 1 with the IoU to an object of the label
    is_object: np.ndarray


def in_cells(scene: Scene, boxes: np.ndarray) -> np.ndarray:
    """Boxes in pixels as float32 boxes on the grid of deep features."""
    grid = scene.layers[CELL_LAYER].shape[1::-1]
    return np.clip(boxes * cells_per_pixel(scene), 0, grid * 2).astype(np.float32)


def sample_boxes(
    examples: Sequence[TrainingImage], n_labels: int, background: Background, seed: int
) -> BoxSamples:
    """Objects, displaced copies of them, the best detections and random boxes."""
    count = int(np.clip(_SAMPLES // len(examples), *_PER_IMAGE))
    rows = []
    for number, example in enumerate(examples):
        scene, objects = example.view.scene, example.objects
        random = keyed_rng(seed, "box classifier", scene.name)
        own = random.permutation(objects.box)[:count]
        boxes = np.vstack([own, _other_boxes(example, own, count, random)])
        targets = np.zeros((len(boxes), n_labels), np.float32)
        ramp = (pairwise_iou(objects.box, boxes) - _WRONG_IOU) / (_RIGHT_IOU - _WRONG_IOU)
        np.maximum.at(targets.T, objects.label, np.minimum(ramp, 1).astype(np.float32))
        known = np.flatnonzero((targets.max(axis=1) > 0.5) | _known_to_be_wrong(example, boxes))
        vectors = describe_boxes(scene.layers[CELL_LAYER], in_cells(scene, boxes[known]), background)
        priority = random.random(len(boxes))[known]
        rows.append((priority, np.full(len(known), number), vectors, targets[known], known < len(own)))
    priority, *columns = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(priority, kind="stable")
    return BoxSamples(*(column[order] for column in columns))


def _other_boxes(
    example: TrainingImage, objects: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    view = example.view
    displaced = objects[np.arange(min(count // 5, 3 * len(objects))) % max(len(objects), 1)]
    displaced = displaced + np.tile(sides(displaced), 2) * random.normal(0, 0.3, displaced.shape)
    if len(objects):
        extent = sides(objects)[random.integers(len(objects), size=count // 5)]
    else:
        extent = random.uniform(0.05, 0.5, (count // 5, 2)) * view.size
    centre = random.random(extent.shape) * view.size
    boxes = np.vstack([
        view.detections.box[example.outcome == 0][: count // 2], displaced,
        np.hstack([centre - extent / 2, centre + extent / 2]),
    ])  # fmt: skip
    return boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]


def _known_to_be_wrong(example: TrainingImage, boxes: np.ndarray) -> np.ndarray:
    truth = example.truth
    if not example.complete:
        return pairwise_iou(boxes, truth.box[truth.flag == Flag.REJECTED]).max(axis=1, initial=0) > _RIGHT_IOU
    ignored = truth.box[np.isin(truth.flag, [Flag.IGNORED, Flag.CROWD])]
    return intersections(boxes, ignored).max(axis=1, initial=0) <= _WRONG_IOU * areas(boxes)


def fit_classifier(samples: BoxSamples, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The anchors and their coefficients. Half are objects, shared evenly among the labels."""
    rows = np.flatnonzero(images[samples.image])
    objects, others = rows[samples.is_object[rows]], rows[~samples.is_object[rows]]
    label = samples.targets[objects].argmax(axis=1)
    place = np.empty(len(objects))
    for own in np.unique(label):
        count = np.count_nonzero(label == own)
        place[label == own] = np.arange(count) / np.sqrt(count)
    chosen = np.concatenate([objects[np.argsort(place, kind="stable")][: _ANCHORS // 2], others])[:_ANCHORS]
    anchors = samples.vectors[chosen]
    return anchors, fit_kernel_ridge(samples.vectors[rows], samples.targets[rows], anchors)
