"""The grid of cells that spans an image."""

import cv2
import numpy as np

from ctxdask.core.jit import kernel

_MUCH_SMALLER = 3


def resized(image: np.ndarray, shape: tuple[int, int], cell_pixels: int) -> np.ndarray:
    """The image with `cell_pixels` on each side of each cell of a grid."""
    height, width = shape[0] * cell_pixels, shape[1] * cell_pixels
    if image.dtype == np.uint8 and image.shape[0] >= _MUCH_SMALLER * height and image.shape[1] >= width:
        # Averaging whole rows first vectorises, and is 3 to 8 times as fast as INTER_AREA alone.
        rows = _row_means(np.ascontiguousarray(image).reshape(len(image), -1), height)
        means = cv2.resize(
            rows.reshape(height, *image.shape[1:]), (width, height), interpolation=cv2.INTER_AREA
        )
        return cv2.convertScaleAbs(means)
    shrinking = height * width < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)


@kernel
def _row_means(rows: np.ndarray, count: int) -> np.ndarray:
    """The means of `count` equal bands. A row on a border is shared."""
    means, depth = np.zeros((count, rows.shape[1]), np.float32), len(rows) / count
    for band in range(count):
        top, bottom = band * depth, min((band + 1) * depth, len(rows))
        for y in range(int(top), int(np.ceil(bottom))):
            share = np.float32((min(y + 1, bottom) - max(y, top)) / depth)
            for x in range(rows.shape[1]):
                means[band, x] += share * np.float32(rows[y, x])
    return means
