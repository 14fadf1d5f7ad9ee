"""A layer's means over a grid that is laid on and around each box."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ctxdask.context.sampling import read_at, sides

_STEPS = 32  # OpenCV interpolates at multiples of 1/32 of a cell


def grid_means(
    layer: np.ndarray, size: tuple[int, int], boxes: np.ndarray, across: ArrayLike, down: ArrayLike
) -> np.ndarray:
    """The float32 (n, rows, columns, c) means of an (h, w, c) layer of an image of `size` (width, height).

    `across` and `down` are the grid's lines, in box widths and heights from the box's top left corner:
    [0, 0.5, 1] halves the box, and [-1, 0, 1, 2] adds a margin. A part that is outside the image gives 0.
    """
    cells = np.array(layer.shape[1::-1])
    corner, extent = boxes[:, :2] * cells / size, sides(boxes) * cells / size
    x, y = (
        np.round((corner[:, [axis]] + extent[:, [axis]] * np.asarray(lines)).clip(0, cells[axis]) * _STEPS)
        / _STEPS
        for axis, lines in enumerate((across, down))
    )
    integral = cv2.integral(np.asarray(layer, np.float32), sdepth=cv2.CV_32F).reshape(*cells[::-1] + 1, -1)
    corners = read_at(integral, np.tile(x, y.shape[1]), y.repeat(x.shape[1], axis=1))
    corners = corners.reshape(len(boxes), y.shape[1], x.shape[1], layer.shape[2])
    sums = np.diff(np.diff(corners, axis=1), axis=2)
    areas = np.diff(y)[:, :, None] * np.diff(x)[:, None]
    sums *= ((areas > 0) / np.maximum(areas, 1 / 16)).astype(np.float32)[..., None]
    return sums
