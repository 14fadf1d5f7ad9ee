"""The methods' inputs: an image's stored layers, and a training set."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ctxdask.core.boxes import Boxes


@dataclass(frozen=True)
class Scene:
    """An image's stored layers. A layer of shape (h, w, channels) spans the whole image in equal cells."""

    name: str
    width: int
    height: int
    layers: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Example:
    """A scene with its ground truth and, for rescoring, its detections."""

    scene: Scene
    truth: Boxes
    detections: Boxes
    complete: bool = True  # False: the image may hold unlabelled objects
    group: str = ""  # its clip or camera, if the user named one


@dataclass(frozen=True)
class TrainingSet:
    """A capped sample of the training images, in name order."""

    examples: tuple[Example, ...]
    labels: tuple[str, ...]
    seed: int = 0
    unlabelled: tuple[Scene, ...] = ()  # a sample of the collection, given when labels are partial
