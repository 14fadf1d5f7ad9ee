"""A cell as a vector, whichever features are stored. A region's vector is the sum of its cells' vectors."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from ctxdask.core.scene import Scene
from ctxdask.features.colour import COLOURS
from ctxdask.features.projection import CHANNELS, UNIT


@dataclass(frozen=True)
class Words:
    """Counts of SIFT words. `plain` is the paper's one histogram; otherwise scales and colours count apart."""

    words: int
    plain: bool = False
    layers: ClassVar[tuple[str, ...]] = ("words",)

    @property
    def size(self) -> int:
        return self.words if self.plain else 3 * self.words + COLOURS

    def _columns(self, scene: Scene) -> np.ndarray:
        stored = scene.layers["words"].astype(np.int32)
        return stored[..., :3] if self.plain else stored + np.arange(4, dtype=np.int32) * self.words

    def vectors(self, scene: Scene) -> Any:
        """Sparse (cells, size), row by row."""
        columns = self._columns(scene)
        starts = np.arange(0, columns.size + 1, columns.shape[2], dtype=np.int32)
        ones = np.ones(columns.size, np.float32)
        return sparse.csr_array((ones, columns.ravel(), starts), (len(starts) - 1, self.size))

    def weigh(self, scene: Scene, weights: np.ndarray) -> np.ndarray:
        """(k, h, w): each cell's vector times (k, size) weights."""
        stored = np.moveaxis(scene.layers["words"], 2, 0)
        if self.plain:
            return np.add.reduce([weights.take(plane, axis=1) for plane in stored[:3]])
        return np.add.reduce([weights[:, i * self.words :].take(p, axis=1) for i, p in enumerate(stored)])

    def summary(self, scene: Scene) -> np.ndarray:
        """The whole image as a histogram that sums to 1."""
        columns = self._columns(scene).ravel()
        return (np.bincount(columns, minlength=self.size) / len(columns)).astype(np.float32)


@dataclass(frozen=True)
class Patches:
    """Whitened DINOv2 features."""

    size: ClassVar[int] = CHANNELS
    layers: ClassVar[tuple[str, ...]] = ("patches", "gist")

    def vectors(self, scene: Scene) -> Any:
        """Dense (cells, size), row by row."""
        return scene.layers["patches"].reshape(-1, CHANNELS) * np.float32(1 / UNIT)

    def weigh(self, scene: Scene, weights: np.ndarray) -> np.ndarray:
        """(k, h, w): each cell's vector times (k, size) weights."""
        return (weights @ self.vectors(scene).T).reshape(-1, *scene.layers["patches"].shape[:2])

    def summary(self, scene: Scene) -> np.ndarray:
        """The class token's positive and negative parts, as a histogram that sums to 1."""
        token = scene.layers["gist"].ravel().astype(np.float32)
        parts = np.maximum(np.concatenate([token, -token]), 0)
        return parts / max(parts.sum(), np.float32(1e-9))


Description = Words | Patches


def describe(features: str, words: int, negatives: str) -> Description:
    """The description that a model's settings ask for."""
    return Words(words, plain=negatives == "random") if features == "sift" else Patches()


def shape_of(scene: Scene, description: Description) -> tuple[int, int]:
    """The rows and columns of a scene's grid."""
    rows, columns = scene.layers[description.layers[0]].shape[:2]
    return rows, columns
