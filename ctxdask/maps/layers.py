"""The maps as they are stored: uint8 (h, w, channels), with a longer side of 80."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import cv2
import numpy as np

from ctxdask.maps.geometry import classify
from ctxdask.maps.saliency import saliency_of
from ctxdask.maps.texture import texture_of
from ctxdask.maps.thumbnail import Thumbnail

VERSION = 1


class MapSpec(NamedTuple):
    make: Callable[[Thumbnail], np.ndarray]  # from 0 to 1
    channels: int
    step: int  # noisy maps are rounded to multiples of this, so that they compress
    meaning: str


MAPS = {
    "geometry": MapSpec(
        lambda thumbnail: cv2.blur(classify(thumbnail), (5, 5), borderType=cv2.BORDER_REPLICATE),
        3, 1, "255 times the probabilities of ground, vertical and sky, averaged over 5x5 cells",
    ),
    "texture": MapSpec(texture_of, 3, 5, "255 times Blobworld's anisotropy, polarity and contrast"),
    "saliency": MapSpec(saliency_of, 1, 1, "Itti's saliency, with the image's highest at 255"),
    "colour": MapSpec(
        lambda thumbnail: thumbnail.lab * np.float32(1 / 255), 3, 1, "CIELAB: 2.55 L*, a* + 128 and b* + 128"
    ),
    "edges": MapSpec(
        lambda thumbnail: thumbnail.edges, 4, 5, "fine detail across, down and along both diagonals"
    ),
}  # fmt: skip


def compute_maps(rgb: np.ndarray, names: Iterable[str]) -> dict[str, np.ndarray]:
    """Several maps of one image, as a job stores them.

    Parameters
    ----------
    rgb : ndarray of uint8, shape (height, width, 3)
        The image.
    names : iterable of str
        Any of "geometry", "texture", "saliency", "colour" and "edges".

    Returns
    -------
    dict of str to ndarray of uint8, shape (h, w, channels)
        The maps, with 80 cells on the image's longer side. [The store format](store-format.md) gives their
        scales.

    Examples
    --------
    >>> maps = compute_maps(np.zeros((300, 400, 3), np.uint8), ["geometry", "edges"])
    >>> {name: values.shape for name, values in maps.items()}
    {'geometry': (60, 80, 3), 'edges': (60, 80, 4)}
    """
    thumbnail = Thumbnail(rgb)
    return {name: _rounded(MAPS[name], thumbnail) for name in names}


def _rounded(kind: MapSpec, thumbnail: Thumbnail) -> np.ndarray:
    steps = cv2.convertScaleAbs(np.minimum(kind.make(thumbnail), 1), alpha=255 // kind.step)
    return steps.reshape(*thumbnail.shape, kind.channels) * np.uint8(kind.step)


MAP_CHANNELS = {name: kind.channels for name, kind in MAPS.items()}
MAP_MEANINGS = {name: kind.meaning for name, kind in MAPS.items()}
