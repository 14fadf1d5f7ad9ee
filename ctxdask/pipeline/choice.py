"""Which images a model learns from. Jobs and searches of an index choose alike, by a hash of the names."""

from collections.abc import Sequence

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.random import hash_order

MOST_IMAGES = 5000
_MOST_BYTES = 900 << 20
IMAGES_PER_LABEL = 50
_FEWEST_FOR_BACKGROUND = 24


def most_images(image_bytes: int) -> int:
    return min(MOST_IMAGES, _MOST_BYTES // max(image_bytes, 1))


def in_hash_order(names: Sequence[str], eligible: np.ndarray, seed: int) -> np.ndarray:
    """The positions of the eligible images, shuffled."""
    positions = np.flatnonzero(eligible)
    return positions[hash_order((names[position] for position in positions.tolist()), seed, "training")]


def choose_labelled(
    names: Sequence[str], truth: Boxes, eligible: np.ndarray, cap: int, seed: int
) -> np.ndarray:
    """A uniform sample of at most `cap` images, but sure to have each label's first images."""
    order = in_hash_order(names, eligible, seed)
    sure = np.zeros(len(eligible), bool)
    labels = np.unique(truth.label) if len(order) > cap else ()
    for label in labels:
        holding = order[np.isin(order, truth.image[truth.label == label])]
        sure[holding[: max(1, min(IMAGES_PER_LABEL, cap // (2 * len(labels))))]] = True
    return np.sort(order[np.argsort(~sure[order], kind="stable")][:cap])


def represent_collection(complete: np.ndarray) -> bool:
    """Whether the deep search can take its background from training images that are or are not `complete`."""
    return bool(np.count_nonzero(complete) >= _FEWEST_FOR_BACKGROUND)
