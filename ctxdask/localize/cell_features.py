"""A feature vector per cell, from either backbone. A region's vector is the sum of its cells' vectors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ctxdask.core.jit import inlined, kernel
from ctxdask.core.scene import Scene
from ctxdask.core.simd import LANES, broadcast, masked_load, store
from ctxdask.features.colour import COLOURS
from ctxdask.features.projection import LEADING_CHANNELS, UNIT


def _cells(scene: Scene) -> np.ndarray:
    return scene.layers["words"].reshape(-1, 4)


@dataclass(frozen=True)
class BagOfWords:
    """Counts of SIFT words: one histogram per scale and one of colours or, if `plain`, the paper's single
    one.
    """

    words: int
    plain: bool = False
    layers: ClassVar[tuple[str, ...]] = ("words",)

    @property
    def size(self) -> int:
        return self.words if self.plain else 3 * self.words + COLOURS

    @cached_property
    def _starts(self) -> tuple[int, ...]:
        """The index of the first feature of each plane of words."""
        return (0, 0, 0) if self.plain else tuple(plane * self.words for plane in range(4))

    def vectors(self, scene: Scene, groups: np.ndarray | None = None) -> Any:
        """Sparse (n, size): each cell, row by row, or the mean of each of (n, k) groups of cells."""
        columns = _cells(scene)[:, None, : len(self._starts)] + np.array(self._starts, np.int32)
        columns = columns if groups is None else columns[groups, 0]
        starts = np.arange(0, columns.size + 1, columns.shape[1] * columns.shape[2], dtype=np.int32)
        shares = np.full(columns.size, 1 / columns.shape[1], np.float32)
        return sparse.csr_array((shares, columns.ravel(), starts), (len(columns), self.size))

    def project(self, scene: Scene, weights: np.ndarray) -> np.ndarray:
        """(k, h, w): each cell's vector times (k, size) weights, which are fastest in Fortran order."""
        sums = summed_weights(_cells(scene), self._starts, np.ascontiguousarray(weights.T, np.float32))
        return sums.reshape(-1, *scene.layers["words"].shape[:2])

    def histogram(self, scene: Scene) -> np.ndarray:
        """The whole image as a histogram that sums to 1."""
        return word_shares(_cells(scene), self._starts, self.size)

    def global_descriptor(self, scene: Scene) -> np.ndarray:
        """The whole image as a unit vector: the explicit map of the Hellinger kernel."""
        return np.sqrt(self.histogram(scene))


@dataclass(frozen=True)
class PatchEmbeddings:
    """Whitened DINOv2 features."""

    size: ClassVar[int] = LEADING_CHANNELS
    layers: ClassVar[tuple[str, ...]] = ("patches", "gist")

    def vectors(self, scene: Scene) -> np.ndarray:
        """Dense (n, size): each cell, row by row."""
        return scene.layers["patches"][..., : self.size].reshape(-1, self.size) * np.float32(1 / UNIT)

    def project(self, scene: Scene, weights: np.ndarray) -> np.ndarray:
        """(k, h, w): each cell's vector times (k, size) weights."""
        return (weights @ self.vectors(scene).T).reshape(-1, *scene.layers["patches"].shape[:2])

    def histogram(self, scene: Scene) -> np.ndarray:
        """The class token's positive and negative parts, as a histogram that sums to 1."""
        token = scene.layers["gist"].ravel().astype(np.float32)
        parts = np.maximum(np.concatenate([token, -token]), 0)
        return parts / max(parts.sum(), np.float32(1e-9))

    def global_descriptor(self, scene: Scene) -> np.ndarray:
        """The class token as a unit vector."""
        token = scene.layers["gist"].ravel().astype(np.float32)
        return token / max(np.sqrt(np.square(token).sum()), np.float32(1e-9))


CellFeatures = BagOfWords | PatchEmbeddings


def cell_features_for(features: str, words: int, negatives: str) -> CellFeatures:
    """The cell features that a model with these settings uses."""
    return BagOfWords(words, plain=negatives == "random") if features == "sift" else PatchEmbeddings()


def shape_of(scene: Scene, cell_features: CellFeatures) -> tuple[int, int]:
    """The rows and columns of a scene's grid."""
    rows, columns = scene.layers[cell_features.layers[0]].shape[:2]
    return rows, columns


@inlined
def _feature(words: np.ndarray, starts: tuple[int, ...], cell: int, plane: int, features: int) -> int:
    feature = starts[plane] + words[cell, plane]
    if feature >= features:
        raise IndexError("a word lies outside the model's codebook")
    return feature


@kernel
def summed_weights(words: np.ndarray, starts: tuple[int, ...], weights: np.ndarray) -> np.ndarray:
    """(k, cells): for (cells, planes) words, the sums of their rows of float32 (features, k) weights."""
    (features, count), cells = weights.shape, len(words)
    out, sums = np.empty((count, cells), np.float32), np.empty((cells, LANES), np.float32)
    for first in range(0, count, LANES):
        for cell in range(cells):
            lanes = broadcast(np.float32(0))
            for plane in range(len(starts)):
                row = _feature(words, starts, cell, plane, features)
                lanes = lanes + masked_load(weights, row * count + first, LANES)
            store(sums, cell * LANES, lanes)
        for lane in range(min(LANES, count - first)):
            target = out[first + lane]
            for cell in range(cells):
                target[cell] = sums[cell, lane]
    return out


@kernel
def word_shares(words: np.ndarray, starts: tuple[int, ...], features: int) -> np.ndarray:
    """The float32 histogram of (cells, planes) words, which sums to 1."""
    counts = np.zeros(features, np.float32)
    for cell in range(len(words)):
        for plane in range(len(starts)):
            counts[np.uint64(_feature(words, starts, cell, plane, features))] += np.float32(1)
    total = np.float32(len(words) * len(starts))
    for feature in range(features):
        counts[feature] /= total
    return counts
