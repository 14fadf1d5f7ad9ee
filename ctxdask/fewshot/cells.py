"""Stored cells as unit vectors, and the means of boxes and rings of them."""

from typing import NamedTuple

import numpy as np

from ctxdask.core.scene import Scene

CELL_LAYER, TOKEN_LAYER = "patches", "gist"


def normalise(vectors: np.ndarray) -> np.ndarray:
    """Vectors of length 1 along the last axis. Zeros stay zeros."""
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors) + 1e-12)[..., None]


class Space(NamedTuple):
    """Axes along which stored cells, or means of them, are compared."""

    mean: np.ndarray  # (channels,) of stored cells
    axes: np.ndarray  # (channels, components)

    def project(self, stored: np.ndarray) -> np.ndarray:
        """Stored cells as float32 components."""
        flat = stored.reshape(-1, len(self.mean)).astype(np.float32, copy=False)
        return (flat @ self.axes - self.mean @ self.axes).reshape(*stored.shape[:-1], self.axes.shape[1])

    def unit(self, stored: np.ndarray) -> np.ndarray:
        """Stored cells as vectors whose dot products are cosines."""
        return normalise(self.project(stored))


def whitening(covariance: np.ndarray, power: float, floor: float) -> np.ndarray:
    """Principal axes as columns, by falling variance, each divided by its variance to a power.

    `floor` times the mean variance is added to each, since a small sample spans few directions.
    """
    variances, directions = np.linalg.eigh(covariance.astype(np.float64))
    variances = np.maximum(variances, 0) / max(variances.mean(), 1e-30)
    return (directions / (variances + floor) ** power)[:, ::-1].astype(np.float32)


def cells_per_pixel(scene: Scene) -> np.ndarray:
    """What turns x0, y0, x1, y1 in pixels into cells."""
    rows, columns = scene.layers[CELL_LAYER].shape[:2]
    return np.array([columns / scene.width, rows / scene.height] * 2)


def pool_boxes(cells: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The (n, channels) means of a grid over boxes in cells, under a parabola that peaks at each centre."""
    across, down = (np.diff(t * t * (3 - 2 * t)) for t in _edge_positions(cells, boxes))
    return _weighted_sums(cells, down[:, :, None] * across[:, None])


def pool_rings(cells: np.ndarray, boxes: np.ndarray, theta: float) -> np.ndarray:
    """The means over rings that reach `theta` of a side past each side. Off the grid, cells count as 0."""
    reach = theta * (boxes[:, 2:] - boxes[:, :2])
    inner, outer = (
        np.diff(down)[:, :, None] * np.diff(across)[:, None]
        for across, down in (_edge_positions(cells, b) for b in (boxes, boxes + np.hstack([-reach, reach])))
    )
    growth = (1 + 2 * theta) ** 2
    return _weighted_sums(cells, (outer * growth - inner) / (growth - 1))


def _edge_positions(cells: np.ndarray, boxes: np.ndarray) -> list[np.ndarray]:
    """Where the columns' and the rows' edges lie in each box, from 0 to 1."""
    positions = []
    for axis in range(2):
        low, high = boxes[:, axis, None], boxes[:, axis + 2, None]
        edges = np.arange(cells.shape[1 - axis] + 1)
        positions.append(np.clip((edges - low) / np.maximum(high - low, 1e-6), 0, 1).astype(np.float32))
    return positions


def _weighted_sums(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    count = cells.shape[0] * cells.shape[1]
    return weights.reshape(-1, count) @ cells.reshape(count, -1)
