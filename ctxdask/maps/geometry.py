"""Surface layout (ground, vertical and sky) from a small perceptron, in place of Hoiem, Efros and Hebert's.

The weights were trained by benchmarks/train_geometry.py on the Stanford Background data set
(Gould, Fulton and Koller, "Decomposing a Scene into Geometric and Semantically Consistent Regions", 2009).
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import cv2
import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.maps.thumbnail import Thumbnail, blurred, resized

WEIGHTS_FILE = "geometry.npz"
_COLOUR_SCALES = (np.arange(-128, 128)[None, :, None] / [128, 24, 24]).astype(np.float32)


def cell_features(thumbnail: Thumbnail) -> np.ndarray:
    """The (features, h/2, w/2) description of each 2x2 cells: colour and edges there, in three wider
    neighbourhoods, along the row, above, below and in the whole image; and the position."""
    shape = tuple((side + 1) // 2 for side in thumbnail.shape)
    colour = cv2.LUT(thumbnail.lab, _COLOUR_SCALES)
    lightness = cv2.extractChannel(colour, 0)
    coarse_edges = [
        np.sqrt(np.abs(cv2.Sobel(lightness, cv2.CV_32F, x, 1 - x, borderType=cv2.BORDER_REPLICATE)) / 4)
        for x in (1, 0)
    ]
    local = cv2.merge([resized(part, shape) for part in (colour, thumbnail.edges, *coarse_edges)])
    near = blurred(local, 1.0)
    return _described(local, near, cv2.blur(near, (7, 7), borderType=cv2.BORDER_REPLICATE))


@kernel
def _described(local: np.ndarray, near: np.ndarray, wide: np.ndarray) -> np.ndarray:
    single, (rows, columns, n) = np.float32, near.shape
    out = np.empty((7 * n + 2, rows, columns), single)
    for c in range(n):
        above, below, whole = np.zeros(columns, single), np.zeros(columns, single), single(0)
        for y in range(rows):
            along_row, up, share = single(0), rows - 1 - y, single(1 / (y + 1))
            for x in range(columns):
                out[c, y, x], out[n + c, y, x], out[2 * n + c, y, x] = (
                    local[y, x, c],
                    near[y, x, c],
                    wide[y, x, c],
                )
                above[x] += near[y, x, c]
                below[x] += near[up, x, c]
                out[3 * n + c, y, x], out[4 * n + c, up, x] = above[x] * share, below[x] * share
                along_row += near[y, x, c]
            out[5 * n + c, y] = along_row / columns
            whole += along_row
        out[6 * n + c] = whole / (rows * columns)
    for y, x in np.ndindex(rows, columns):
        out[-2, y, x], out[-1, y, x] = (2 * y + 1) / rows - 1, abs((2 * x + 1) / columns - 1)
    return out


def classify(thumbnail: Thumbnail, weights: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
    """The (h, w, 3) probabilities that a perceptron gives; by default, the shipped one."""
    weights = weights or _shipped_weights()
    features = cell_features(thumbnail)
    values = features.reshape(len(features), -1)
    for layer in range(len(weights) // 2):
        if layer:
            np.maximum(values, 0, out=values)
        values = weights[f"weights{layer}"] @ values
        values += weights[f"bias{layer}"][:, None]
    odds = np.exp(values - values.max(axis=0))
    probabilities = (odds / odds.sum(axis=0)).reshape(3, *features.shape[1:])
    return resized(blurred(cv2.merge(list(probabilities)), 0.7), thumbnail.shape)


def surface_layout(rgb: np.ndarray) -> np.ndarray:
    """The probability that each part of an image is ground, a vertical surface or sky.

    The classifier was trained on upright outdoor scenes.

    Parameters
    ----------
    rgb : ndarray of uint8, shape (height, width, 3)
        The image.

    Returns
    -------
    ndarray of float32, shape (h, w, 3)
        The probabilities of ground, vertical and sky, on a grid with 80 cells on the image's longer side.

    Raises
    ------
    InputError
        If the image has another type or shape.

    Examples
    --------
    >>> layout = surface_layout(np.zeros((300, 400, 3), np.uint8))
    >>> layout.shape, np.allclose(layout.sum(axis=2), 1)
    ((60, 80, 3), True)
    """
    return classify(Thumbnail(rgb))


@cache
def _shipped_weights() -> dict[str, np.ndarray]:
    with (files("ctxdask.maps") / WEIGHTS_FILE).open("rb") as file, np.load(file) as arrays:
        return dict(arrays)
