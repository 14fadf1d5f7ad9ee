"""The maps as they are stored: uint8 (h, w, channels), with a longer side of 80."""

from collections.abc import Callable, Iterable
from functools import partial

import cv2
import numpy as np

from ctxdask.maps.geometry import classify
from ctxdask.maps.saliency import saliency_of
from ctxdask.maps.texture import texture_of
from ctxdask.maps.thumbnail import Thumbnail

_MAKERS: dict[str, Callable[[Thumbnail], np.ndarray]] = {
    "geometry": lambda thumbnail: cv2.blur(classify(thumbnail), (5, 5), borderType=cv2.BORDER_REPLICATE),
    "texture": texture_of,
    "saliency": saliency_of,
    "colour": lambda thumbnail: thumbnail.lab * np.float32(1 / 255),
    "edges": lambda thumbnail: thumbnail.edges,
}
MAP_CHANNELS = {"geometry": 3, "texture": 3, "saliency": 1, "colour": 3, "edges": 4}
MAP_MEANINGS = {
    "geometry": "255 times the probabilities of ground, vertical and sky, averaged over 5x5 cells",
    "texture": "255 times Blobworld's anisotropy, polarity and contrast",
    "saliency": "Itti's saliency, with the image's highest at 255",
    "colour": "CIELAB: 2.55 L*, a* + 128 and b* + 128",
    "edges": "the strength of fine detail across, down and along both diagonals",
}


def compute_maps(rgb: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
    """The named maps of one uint8 (H, W, 3) image."""
    thumbnail = Thumbnail(rgb)
    return {
        name: cv2.convertScaleAbs(_MAKERS[name](thumbnail), alpha=255).reshape(*thumbnail.shape, -1)
        for name in names
    }


def _one_map(name: str, rgb: np.ndarray) -> np.ndarray:
    return compute_maps(rgb, [name])[name]


MAPS: dict[str, Callable[[np.ndarray], np.ndarray]] = {name: partial(_one_map, name) for name in _MAKERS}
