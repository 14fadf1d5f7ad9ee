"""Average pooling of a layer over a grid in and around each box."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ctxdask.context.sampling import read_at, sides
from ctxdask.core.jit import kernel

_STEPS = 32  # OpenCV interpolates at multiples of 1/32 of a cell


def grid_means(
    layer: np.ndarray, size: tuple[int, int], boxes: np.ndarray, across: ArrayLike, down: ArrayLike
) -> np.ndarray:
    """The float32 (n, rows, columns, c) means of an (h, w, c) layer of an image of `size` (width, height).

    `across` and `down` are the grid's lines, in box widths and heights from the box's top left corner:
    [0, 0.5, 1] halves the box, and [-1, 0, 1, 2] adds a margin. A part that is outside the image gives 0.
    """
    rows, columns, channels = layer.shape
    lines = np.asarray(across, float), np.asarray(down, float)
    crossings = _crossings(boxes[:, :2].astype(float), sides(boxes), *lines, (columns, rows), size)
    integral = cv2.integral(np.asarray(layer, np.float32), sdepth=cv2.CV_32F)
    points = crossings.reshape(len(boxes), len(lines[0]) * len(lines[1]), 2)
    sums = read_at(integral.reshape(rows + 1, columns + 1, channels), points)
    return _means(sums.reshape(*crossings.shape[:3], channels), crossings)


@kernel
def _crossings(
    corner: np.ndarray, extent: np.ndarray, across: np.ndarray, down: np.ndarray, cells: tuple[int, int],
    size: tuple[int, int],
) -> np.ndarray:  # fmt: skip
    """The (n, down, across, 2) x and y, in cells, at which each box's lines cross."""
    crossings = np.empty((len(corner), len(down), len(across), 2), np.float32)
    for box, row, column, axis in np.ndindex(crossings.shape):
        line, scale = down[row] if axis else across[column], cells[axis] / size[axis]
        place = min(max(0.0, (corner[box, axis] + extent[box, axis] * line) * scale), cells[axis])
        crossings[box, row, column, axis] = np.rint(place * _STEPS) / _STEPS
    return crossings


@kernel
def _means(sums: np.ndarray, crossings: np.ndarray) -> np.ndarray:
    """The mean between each four crossings, from the integral image's values at them."""
    means = np.empty((len(sums), sums.shape[1] - 1, sums.shape[2] - 1, sums.shape[3]), np.float32)
    for n, y, x in np.ndindex(means.shape[:3]):
        width = crossings[n, y, x + 1, 0] - crossings[n, y, x, 0]
        area = width * (crossings[n, y + 1, x, 1] - crossings[n, y, x, 1])
        scale = np.float32((area > 0) / max(area, 1 / 16))
        for c in range(means.shape[3]):
            right = sums[n, y + 1, x + 1, c] - sums[n, y, x + 1, c]
            means[n, y, x, c] = (right - (sums[n, y + 1, x, c] - sums[n, y, x, c])) * scale
    return means
