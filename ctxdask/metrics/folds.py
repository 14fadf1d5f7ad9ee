"""Splits of images that keep near-duplicates, and the images of one named group, together."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctxdask.core.random import hash_order, stable_hash
from ctxdask.core.scene import Example
from ctxdask.maps.duplicates import SIGNATURE_SHAPE, duplicate_groups

_RUNS = 10
_FEW_GROUPS = 10


class Units(NamedTuple):
    """The sets of images that are held out, or drawn, as one."""

    first: np.ndarray  # of each image, the position of its unit's first image
    cut: bool  # whether groups had to be cut into runs

    @property
    def total(self) -> int:
        return len(np.unique(self.first))

    @property
    def note(self) -> str | None:
        """What a figure from these units means, where that is not the usual."""
        if self.cut:
            return (
                "Half or more of the images are of one scene or group, so runs of images in name order "
                "stand in for separate scenes. The figures hold for more images of the same scenes, and say "
                "nothing of others."
            )
        if self.total < min(_FEW_GROUPS, len(self.first)):
            return (
                f"The {len(self.first):,} images are of only {self.total} scenes or groups, "
                "so the figures are less sure than their intervals say."
            )
        return None


def units_of(groups: np.ndarray) -> Units:
    """The units of images in name order, given any number for each one's group.

    They are the groups, unless one holds half of the images, as with a fixed camera. Holding that one out
    would leave little to learn from, so then every large group is cut into runs of a tenth of the images.
    """
    _, starts, group, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    first, longest = starts[group], -(-len(groups) // _RUNS)
    cut = bool(sizes.max(initial=0) >= max(len(groups) / 2, 2))
    for large in np.flatnonzero(sizes > longest) if cut else ():
        for run in np.array_split(np.flatnonzero(group == large), -(-sizes[large] // longest)):
            first[run] = run[0]
    return Units(first, cut)


def example_units(examples: Sequence[Example]) -> Units:
    """The units of training images. One without a signature is the duplicate of none."""
    unknown = np.zeros(SIGNATURE_SHAPE, np.uint8)
    signatures = np.array([example.scene.layers.get("signature", unknown) for example in examples])
    named = [example.group for example in examples]
    return units_of(duplicate_groups(signatures.reshape(-1, *SIGNATURE_SHAPE), named))


def deal(first: np.ndarray, order: Sequence[int], n_folds: int) -> np.ndarray:
    """Each image's fold. Units go to the smallest fold: the largest first, and equal ones in `order`."""
    sizes, ordered = np.bincount(first, minlength=len(first)), np.array(order, int)
    fold, filled = np.zeros(len(first), int), [0] * n_folds
    for unit in ordered[np.argsort(-sizes[ordered], kind="stable")][: np.count_nonzero(sizes)]:
        fold[unit] = smallest = filled.index(min(filled))
        filled[smallest] += int(sizes[unit])
    return fold[first]


def halves(names: Sequence[str], groups: np.ndarray, seed: int) -> np.ndarray:
    """0 or 1 for each image, in name order. One with no duplicate keeps its half as images are added."""
    first = units_of(groups).first
    half = np.array([stable_hash(seed, "half", name) % 2 for name in names], int)
    grouped = np.bincount(first)[first] > 1
    if grouped.any():
        half[grouped] = deal(first, hash_order(names, seed, "half"), 2)[grouped]
    return half
