"""The downscaled copies of an image from which every map is computed."""

from functools import cached_property

import cv2
import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.core.scene import MAP_SIDE


def map_shape(height: int, width: int) -> tuple[int, int]:
    """The rows and columns of an image's maps: the longer side has 80 cells.

    `grid_shape` rounds a few sizes, such as 928x725, the other way, and stored maps have this shape.
    """
    scale = MAP_SIDE / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def resized(image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Bilinear resampling to (rows, columns). Halving averages 2x2 pixels."""
    return cv2.resize(image, (shape[1], shape[0]), interpolation=cv2.INTER_LINEAR)


def blurred(image: np.ndarray, sigma: float) -> np.ndarray:
    """A Gaussian blur, cut at 2.5 sigma, with the edge repeated."""
    side = 2 * int(2.5 * sigma + 0.5) + 1
    return cv2.GaussianBlur(image, (side, side), sigma, borderType=cv2.BORDER_REPLICATE)


class Thumbnail:
    """An image at 4, 2 and 1 times the size of its maps."""

    def __init__(self, rgb: np.ndarray) -> None:
        rgb = np.asarray(rgb)
        if rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
            raise InputError(f"an image must be uint8 (height, width, 3), not {rgb.dtype} {rgb.shape}")
        self.shape = rows, columns = map_shape(*rgb.shape[:2])
        # Halving repeatedly averages every pixel, at a fraction of the cost of area resampling.
        while max(rgb.shape[:2]) > 8 * MAP_SIDE:
            rgb = resized(rgb, (max(1, rgb.shape[0] // 2), max(1, rgb.shape[1] // 2)))
        self.large = resized(rgb, (4 * rows, 4 * columns))
        self.medium = resized(self.large, (2 * rows, 2 * columns))

    @cached_property
    def lab(self) -> np.ndarray:
        """uint8 CIELAB at the maps' size: L* times 2.55, a* + 128, b* + 128."""
        return cv2.cvtColor(resized(self.medium, self.shape), cv2.COLOR_RGB2Lab)

    @cached_property
    def edges(self) -> np.ndarray:
        """Fine detail in each cell, from 0 to about 1: the root of the mean absolute difference between
        neighbouring pixels of the large copy, across, down and along both diagonals."""
        grey = cv2.cvtColor(self.large, cv2.COLOR_RGB2GRAY)
        padded = cv2.copyMakeBorder(grey, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
        neighbours = padded[1:-1, 2:], padded[2:, 1:-1], padded[2:, 2:], padded[2:, :-2]
        steps = cv2.merge([cv2.absdiff(grey, neighbour) for neighbour in neighbours])
        means = resized(resized(steps, self.medium.shape).astype(np.float32), self.shape)
        return np.sqrt(means * np.float32(1 / 96))
