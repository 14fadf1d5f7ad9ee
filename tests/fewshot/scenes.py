"""Stored features without a network: each label's objects are noisy copies of one vector."""

from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes, intersections
from ctxdask.core.fitted import Fitted, Parameter, run_steps
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.fewshot.training import training_steps

LABELS = ("ant", "bee", "moth")
CHANNELS, CELL = 48, 10
PROJECTION = Fitted(
    {
        "mean": Parameter(("feature",), np.zeros(CHANNELS, np.float32), ""),
        "axes": Parameter(("feature", "component"), np.eye(CHANNELS, dtype=np.float32), ""),
    }
)
LOOKS = keyed_rng(0, "looks").normal(0, 20, (len(LABELS) + 8, CHANNELS))


def make_example(name, shape=(14, 18), objects=3, looks=LOOKS):
    """Objects are whole cells, and do not touch."""
    rng = keyed_rng(0, name)
    cells = looks[len(LABELS) + rng.integers(8)] + rng.normal(0, 8, (*shape, CHANNELS))
    boxes, labels = np.empty((0, 4), int), []
    for _ in range(objects):
        size = np.minimum(rng.integers(3, 6, 2), shape[::-1])
        corner = rng.integers(shape[::-1] - size + 1)
        x0, y0, x1, y1 = box = np.append(corner, corner + size)
        if not intersections(box[None] + (-1, -1, 1, 1), boxes).any():
            labels.append(rng.integers(len(LABELS)))
            own = looks[labels[-1]] + rng.normal(0, 6, CHANNELS)
            cells[y0:y1, x0:x1] = own + rng.normal(0, 8, (*size[::-1], CHANNELS))
            boxes = np.vstack([boxes, box])
    layers = {
        "patches": np.clip(cells, -127, 127).astype(np.int8),
        "gist": cells.mean(axis=(0, 1), keepdims=True).astype(np.float16),
    }
    scene = Scene(name, shape[1] * CELL, shape[0] * CELL, layers)
    return Example(scene, Boxes.of(boxes * CELL, labels), Boxes.of())


def make_examples(prefix, count, **options):
    return [make_example(f"{prefix}{number:03}", **options) for number in range(count)]


def first_boxes(examples, label, count):
    """Partly labelled examples, with one box each."""
    chosen = [replace(e, truth=e.truth[e.truth.label == label][:1], complete=False) for e in examples]
    return [example for example in chosen if len(example.truth)][:count]


def fit(examples, collection, settings=None, rule=None):
    training = TrainingSet(tuple(examples), LABELS, unlabelled=tuple(e.scene for e in collection))
    return run_steps(training_steps(settings, rule, LABELS, PROJECTION), training)


def truth_of(examples):
    return Boxes.join([example.truth for example in examples], number_images=True)


def detect_all(searcher, examples, **options):
    return Boxes.join([searcher.detect(e.scene, **options) for e in examples], number_images=True)


def assert_same_boxes(first, second):
    for name, column in vars(first).items():
        np.testing.assert_array_equal(column, getattr(second, name))
