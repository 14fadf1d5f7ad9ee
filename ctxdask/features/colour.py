"""A colour word for each cell."""

import cv2
import numpy as np

from ctxdask.features.grid import resized

_LIGHTNESS_LEVELS = 6
_CHROMA_EDGES = 128 + np.array([-28, -14, -6, -2, 3, 7, 15, 29])  # finer near grey, where most cells lie
COLOURS = _LIGHTNESS_LEVELS * (len(_CHROMA_EDGES) + 1) ** 2


def colour_words(rgb: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """uint16 (h, w): the bin of each cell's mean colour in a fixed 6 x 9 x 9 division of L*a*b*."""
    lab = cv2.cvtColor(resized(rgb, shape, 1), cv2.COLOR_RGB2Lab).astype(np.intp)
    a, b = (np.searchsorted(_CHROMA_EDGES, lab[..., channel], side="right") for channel in (1, 2))
    levels = len(_CHROMA_EDGES) + 1
    return ((lab[..., 0] * _LIGHTNESS_LEVELS // 256 * levels + a) * levels + b).astype(np.uint16)
