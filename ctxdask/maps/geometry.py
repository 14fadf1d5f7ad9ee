"""Ground, vertical and sky, in place of the program of Hoiem, Efros and Hebert.

The weights were trained by benchmarks/train_geometry.py on the Stanford Background data set
(Gould, Fulton and Koller, "Decomposing a Scene into Geometric and Semantically Consistent Regions", 2009).
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

import cv2
import numpy as np

from ctxdask.maps.thumbnail import Thumbnail, blurred, resized

WEIGHTS_FILE = "geometry.npz"


def cell_features(thumbnail: Thumbnail) -> np.ndarray:
    """The (features, h/2, w/2) description of each 2x2 cells: colour and edges there, in three wider
    neighbourhoods, along the row, above, below and in the whole image; and the position."""
    shape = rows, columns = tuple((side + 1) // 2 for side in thumbnail.shape)
    colour = (thumbnail.lab.astype(np.float32) - 128) * np.array([1 / 128, 1 / 24, 1 / 24], np.float32)
    lightness = colour[..., 0].copy()
    coarse_edges = [
        np.sqrt(np.abs(cv2.Sobel(lightness, cv2.CV_32F, x, 1 - x, borderType=cv2.BORDER_REPLICATE)) / 4)
        for x in (1, 0)
    ]
    local = resized(cv2.merge([colour, thumbnail.edges, *coarse_edges]), shape)
    near = blurred(local, 1.0)
    wide = cv2.blur(near, (7, 7), borderType=cv2.BORDER_REPLICATE)
    counts = np.arange(1, rows + 1, dtype=np.float32)[:, None, None]
    above = np.cumsum(near, axis=0) / counts
    below = (np.cumsum(near[::-1], axis=0) / counts)[::-1]
    along_row = cv2.reduce(near, 1, cv2.REDUCE_AVG)
    y = (counts - 0.5) / rows * 2 - 1
    x = np.abs((np.arange(columns, dtype=np.float32)[:, None] + 0.5) / columns * 2 - 1)
    groups = local, near, wide, above, below, along_row, along_row.mean(axis=0), y, x
    return np.concatenate(
        [np.broadcast_to(group, (*shape, group.shape[-1])).transpose(2, 0, 1) for group in groups]
    )


def classify(thumbnail: Thumbnail, weights: Mapping[str, np.ndarray] | None = None) -> np.ndarray:
    """The (h, w, 3) probabilities that a perceptron gives; by default, the shipped one."""
    weights = weights or _shipped_weights()
    features = cell_features(thumbnail)
    values = features.reshape(len(features), -1)
    for layer in range(len(weights) // 2):
        values = np.maximum(values, 0) if layer else values
        values = weights[f"weights{layer}"] @ values + weights[f"bias{layer}"][:, None]
    odds = np.exp(values - values.max(axis=0))
    probabilities = (odds / odds.sum(axis=0)).reshape(3, *features.shape[1:])
    return resized(blurred(cv2.merge(list(probabilities)), 0.7), thumbnail.shape)


def surface_layout(rgb: np.ndarray) -> np.ndarray:
    """The probabilities of ground, vertical and sky: float32 (h, w, 3), with a longer side of 80.

    >>> surface_layout(np.zeros((300, 400, 3), np.uint8)).shape
    (60, 80, 3)
    """
    return classify(Thumbnail(rgb))


@cache
def _shipped_weights() -> dict[str, np.ndarray]:
    with (files("ctxdask.maps") / WEIGHTS_FILE).open("rb") as file, np.load(file) as arrays:
        return dict(arrays)
