"""Stored grids with planted objects, made without images."""

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import run_steps
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.localize.settings import SearchSettings
from ctxdask.localize.training import training_steps
from ctxdask.metrics.settings import EvaluateSettings

LABELS = ("disc", "tile")
WORDS = 30
RULE = EvaluateSettings(protocol="voc12")


def example(name, shape=(12, 16)):
    """Cells of 10 pixels. Each half of the image may hold an object, of words and features of its own."""
    rng = keyed_rng(0, name)
    words = rng.integers(WORDS, size=(*shape, 4)).astype(np.uint16)
    patches = rng.normal(0, 20, (*shape, 128))
    boxes, labels = [], []
    for left in (0, shape[1] // 2):
        if min(shape) >= 6 and rng.random() < 0.6:
            label, (width, height) = rng.integers(2), rng.integers(3, min(shape) // 2 + 1, size=2)
            x, y = left + rng.integers(shape[1] // 2 - width + 1), rng.integers(shape[0] - height + 1)
            words[y : y + height, x : x + width] = 5 * label + rng.integers(5, size=(height, width, 4))
            patches[y : y + height, x : x + width, 8 * label : 8 * label + 8] += 30
            boxes.append(10 * np.array([x, y, x + width, y + height]))
            labels.append(label)
    gist = patches.mean(axis=(0, 1), keepdims=True).astype(np.float16)
    layers = {"words": words, "patches": patches.clip(-127, 127).astype(np.int8), "gist": gist}
    return Example(Scene(name, 10 * shape[1], 10 * shape[0], layers), Boxes.of(boxes, labels), Boxes.of())


def examples(prefix, count, shape=(12, 16)):
    return tuple(example(f"{prefix}{number:03}", shape) for number in range(count))


def train(known, unlabelled=(), eval_settings=RULE, **settings):
    steps = training_steps(SearchSettings(words=WORDS, **{"theta": 0.4} | settings), eval_settings, LABELS)
    return run_steps(steps, TrainingSet(tuple(known), LABELS, 0, tuple(unlabelled)))
