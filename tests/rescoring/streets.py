"""Small generated training sets, whose maps are drawn directly."""

from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Fitted, Parameter, run_steps
from ctxdask.core.scene import Example, Scene, TrainingSet
from ctxdask.maps.layers import MAP_CHANNELS
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.model import Rescorer
from ctxdask.rescoring.settings import RescoreSettings
from ctxdask.rescoring.training import training_steps

LABELS = ("person", "bird")
RULE = EvaluateSettings(protocol="voc12")
WIDTH, HEIGHT = 320, 240
PROJECTION = Fitted({"axes": Parameter(("feature", "channel"), np.eye(16, dtype=np.float32), "none")})


def noise_layers(random, shape=(15, 20)):
    layers = {name: random.integers(0, 60, (*shape, n), np.uint8) for name, n in MAP_CHANNELS.items()}
    patches = random.integers(-20, 20, (*shape, 16), np.int8)
    return layers | {"patches": patches, "gist": random.normal(size=(1, 1, 8)).astype(np.float16)}


def street(number, context=True):
    """People stand below a horizon and birds fly above it. Mistakes lie anywhere, and score a little lower.

    Without `context`, objects and mistakes are placed alike and the maps are noise.
    """
    random = np.random.default_rng(number)
    horizon = random.uniform(80, 140)
    label = np.array([0, 0, 0, 1, 1] * 4)
    x, foot, height = random.uniform(10, 290, 20), random.uniform(20, 235, 20), random.uniform(12, 40, 20)
    layers = noise_layers(random)
    if context:
        foot[:3], foot[3:5] = horizon + height[:3] * 2, random.uniform(20, horizon - 10, 2)
        for name in ("geometry", "texture"):
            layers[name][round(horizon / 16) :, :, 0] += 190
            layers[name][: round(horizon / 16), :, 2] += 190
    boxes = np.column_stack([x, foot - height, x + height / 2, foot])
    scores = random.normal(size=20) + 1.2 * (np.arange(20) < 5)
    scene = Scene(f"{number:04}", WIDTH, HEIGHT, layers)
    return Example(scene, Boxes.of(boxes[:5], label[:5]), Boxes.of(boxes, label, scores))


def streets(numbers, context=True):
    return [street(number, context) for number in numbers]


def with_scores(examples, change):
    return [replace(e, detections=replace(e.detections, score=change(e.detections.score))) for e in examples]


def train(examples, labels=LABELS, **keys):
    steps = training_steps(RescoreSettings(**{"features": "none"} | keys), RULE, labels, PROJECTION)
    return run_steps(steps, TrainingSet(tuple(examples), labels))


def rescored(fitted, examples):
    model = Rescorer(fitted)
    return np.concatenate([model.rescore(e.scene, e.detections)[0] for e in examples])


def tables(examples):
    truth = Boxes.join([e.truth for e in examples], number_images=True)
    return truth, Boxes.join([e.detections for e in examples], number_images=True)


def gain(fitted, examples):
    truth, before = tables(examples)
    after = replace(before, score=rescored(fitted, examples))
    values = [evaluate(truth, boxes, len(examples), len(LABELS), RULE).mean for boxes in (before, after)]
    return values[1] - values[0]
