"""The methods' inputs: an image's stored layers, and a training set."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError

MAP_SIDE = 80  # cells on the longer side of a map

SIGNATURE = "signature"  # the layer by which near-duplicates are known


def as_rgb(image: ArrayLike) -> np.ndarray:
    """A user's image as a contiguous array, if it is of the right kind."""
    pixels = np.asarray(image)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise InputError(f"An image is a uint8 (H, W, 3) RGB array, not {pixels.dtype} {pixels.shape}.")
    return np.ascontiguousarray(pixels)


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


def grid_shape(height: int, width: int, cells: int) -> tuple[int, int]:
    """Rows and columns of nearly square cells, `cells` of them on the longer side."""
    longer = max(height, width)
    return max(1, round(height * cells / longer)), max(1, round(width * cells / longer))
