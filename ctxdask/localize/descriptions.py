"""A cell as a vector, whichever features are stored. A region's vector is the sum of its cells' vectors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ctxdask.core.scene import Scene
from ctxdask.features.colour import COLOURS
from ctxdask.features.projection import CHANNELS, UNIT
from ctxdask.localize.word_sums import summed_weights, word_shares


def _cells(scene: Scene) -> np.ndarray:
    return scene.layers["words"].reshape(-1, 4)


@dataclass(frozen=True)
class Words:
    """Counts of SIFT words: the paper's one `plain` histogram, or one per scale and one of colours."""

    words: int
    plain: bool = False
    layers: ClassVar[tuple[str, ...]] = ("words",)

    @property
    def size(self) -> int:
        return self.words if self.plain else 3 * self.words + COLOURS

    @cached_property
    def _starts(self) -> tuple[int, ...]:
        """Each used plane's first feature."""
        return (0, 0, 0) if self.plain else tuple(plane * self.words for plane in range(4))

    def vectors(self, scene: Scene, groups: np.ndarray | None = None) -> Any:
        """Sparse (n, size): each cell, row by row, or the mean of each of (n, k) groups of cells."""
        columns = _cells(scene)[:, None, : len(self._starts)] + np.array(self._starts, np.int32)
        columns = columns if groups is None else columns[groups, 0]
        starts = np.arange(0, columns.size + 1, columns.shape[1] * columns.shape[2], dtype=np.int32)
        shares = np.full(columns.size, 1 / columns.shape[1], np.float32)
        return sparse.csr_array((shares, columns.ravel(), starts), (len(columns), self.size))

    def weigh(self, scene: Scene, weights: np.ndarray) -> np.ndarray:
        """(k, h, w): each cell's vector times (k, size) weights, which are fastest in Fortran order."""
        sums = summed_weights(_cells(scene), self._starts, np.ascontiguousarray(weights.T, np.float32))
        return sums.reshape(-1, *scene.layers["words"].shape[:2])

    def summary(self, scene: Scene) -> np.ndarray:
        """The whole image as a histogram that sums to 1."""
        return word_shares(_cells(scene), self._starts, self.size)

    def signature(self, scene: Scene) -> np.ndarray:
        """The whole image as a unit vector: the explicit map of the Hellinger kernel."""
        return np.sqrt(self.summary(scene))


@dataclass(frozen=True)
class Patches:
    """Whitened DINOv2 features."""

    size: ClassVar[int] = CHANNELS
    layers: ClassVar[tuple[str, ...]] = ("patches", "gist")

    def vectors(self, scene: Scene, groups: np.ndarray | None = None) -> Any:
        """Dense (n, size): each cell, row by row, or the mean of each of (n, k) groups of cells."""
        cells = scene.layers["patches"].reshape(-1, CHANNELS)
        return (cells if groups is None else cells[groups].mean(axis=1, dtype="f4")) * np.float32(1 / UNIT)

    def weigh(self, scene: Scene, weights: np.ndarray) -> np.ndarray:
        """(k, h, w): each cell's vector times (k, size) weights."""
        return (weights @ self.vectors(scene).T).reshape(-1, *scene.layers["patches"].shape[:2])

    def summary(self, scene: Scene) -> np.ndarray:
        """The class token's positive and negative parts, as a histogram that sums to 1."""
        token = scene.layers["gist"].ravel().astype(np.float32)
        parts = np.maximum(np.concatenate([token, -token]), 0)
        return parts / max(parts.sum(), np.float32(1e-9))

    def signature(self, scene: Scene) -> np.ndarray:
        """The class token as a unit vector."""
        token = scene.layers["gist"].ravel().astype(np.float32)
        return token / max(np.sqrt(np.square(token).sum()), np.float32(1e-9))


Description = Words | Patches


def describe(features: str, words: int, negatives: str) -> Description:
    """The description that a model's settings ask for."""
    return Words(words, plain=negatives == "random") if features == "sift" else Patches()


def shape_of(scene: Scene, description: Description) -> tuple[int, int]:
    """The rows and columns of a scene's grid."""
    rows, columns = scene.layers[description.layers[0]].shape[:2]
    return rows, columns
