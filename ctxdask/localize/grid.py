"""Boxes and rings on a grid of cells."""

import numpy as np

from ctxdask.core.scene import Scene


def in_cells(boxes: np.ndarray, scene: Scene, shape: tuple[int, int]) -> np.ndarray:
    """(n, 4) boxes in pixels as fractional cells, cut at the image's edge."""
    grid = shape[::-1] * 2
    return np.clip(boxes * grid / ((scene.width, scene.height) * 2), 0, grid)


def in_pixels(boxes: np.ndarray, scene: Scene, shape: tuple[int, int]) -> np.ndarray:
    """(n, 4) boxes in cells as pixels."""
    return boxes * ((scene.width, scene.height) * 2) / (shape[::-1] * 2)


def snapped(boxes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """The nearest boxes of whole cells, at least one, within the grid."""
    grid = np.array(shape[::-1])
    near = np.clip(np.rint(boxes[:, :2]), 0, grid - 1)
    return np.hstack([near, np.clip(np.rint(boxes[:, 2:]), near + 1, grid)]).astype(np.int64)


def with_ring(boxes: np.ndarray, theta: float, shape: tuple[int, int]) -> np.ndarray:
    """Boxes grown by ``floor(theta * side + 0.5)`` cells past each side, up to the grid's edge."""
    reach = np.floor(theta * (boxes[:, 2:] - boxes[:, :2]) + 0.5).astype(np.int64)
    return np.hstack([np.maximum(boxes[:, :2] - reach, 0), np.minimum(boxes[:, 2:] + reach, shape[::-1])])


def coverage(boxes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """float32 (n, h, w): the share of each cell that each box covers."""

    def along(axis: int) -> np.ndarray:
        starts = np.arange(shape[1 - axis])
        shared = np.minimum(boxes[:, axis + 2, None], starts + 1) - np.maximum(boxes[:, axis, None], starts)
        return np.maximum(shared, 0).astype(np.float32)

    return along(1)[:, :, None] * along(0)[:, None, :]


def random_boxes(count: int, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Boxes of whole cells, each as likely as any other."""
    spans = []
    for cells in shape[::-1]:
        first = rng.integers(cells + 1, size=count)
        second = (first + rng.integers(1, cells + 1, size=count)) % (cells + 1)
        spans.append(np.sort([first, second], axis=0))
    return np.stack(spans, axis=1).reshape(4, count).T
