"""The grid of cells that spans an image."""

import cv2
import numpy as np


def grid_shape(height: int, width: int, cells: int) -> tuple[int, int]:
    """Rows and columns of nearly square cells, `cells` of them on the longer side."""
    longer = max(height, width)
    return max(1, round(height * cells / longer)), max(1, round(width * cells / longer))


def resized(image: np.ndarray, shape: tuple[int, int], cell_pixels: int) -> np.ndarray:
    """The image with `cell_pixels` on each side of each cell of a grid."""
    height, width = shape[0] * cell_pixels, shape[1] * cell_pixels
    shrinking = height * width < image.shape[0] * image.shape[1]
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC)
