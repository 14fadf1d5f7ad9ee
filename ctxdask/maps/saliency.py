"""Bottom-up saliency (Itti, Koch and Niebur), with the parameters of Walther's toolbox."""

import math
from functools import lru_cache

import cv2
import numpy as np

from ctxdask.core.scene import MAP_SIDE
from ctxdask.maps.thumbnail import Thumbnail, blurred, resized

_FIRST_SIDE = 128  # the pyramid starts at level 3 of an image of 512 px
_CENTRES = range(3)  # levels 3 to 5
_SURROUNDS = (3, 4)


def itti_saliency(rgb: np.ndarray) -> np.ndarray:
    """Bottom-up saliency (Itti, Koch and Niebur).

    Parameters
    ----------
    rgb : ndarray of uint8, shape (height, width, 3)
        The image.

    Returns
    -------
    ndarray of float32, shape (h, w)
        Saliency from 0 to 1, on a grid with 80 cells on the image's longer side.

    Examples
    --------
    >>> rgb = np.full((300, 400, 3), 128, np.uint8)
    >>> rgb[80:120, 280:320] = 255, 0, 0
    >>> saliency = itti_saliency(rgb)
    >>> saliency.shape, bool(saliency[20, 60] > 0.9), bool(saliency[45, 15] < 0.1)
    ((60, 80), True, True)
    """
    return saliency_of(Thumbnail(rgb))


def saliency_of(thumbnail: Thumbnail) -> np.ndarray:
    """Centre-surround differences of intensity, two colour opponencies and four Gabor angles, each
    normalised, summed by kind and normalised again. Maps compete at level 5, 32 cells wide."""
    first = tuple(math.ceil(side * _FIRST_SIDE / MAP_SIDE) for side in thumbnail.shape)
    pyramid = [resized(thumbnail.medium, first) * np.float32(1 / 255)]
    for _ in range(max(_CENTRES) + max(_SURROUNDS)):
        pyramid.append(_halved(blurred(pyramid[-1], 0.9)))
    shape = pyramid[2].shape[:2]
    levels = [_brought_to(_channels(level), shape) for level in pyramid]
    contrasts = np.stack([abs(levels[c] - levels[c + up]) for c in _CENTRES for up in _SURROUNDS])
    features = normalise(normalise(contrasts.transpose(0, 3, 1, 2) * _border_fade(*shape)).sum(axis=0))
    conspicuity = normalise(np.stack([features[0], features[1:3].sum(axis=0), features[3:].sum(axis=0)]))
    saliency = resized(normalise(conspicuity.sum(axis=0)), thumbnail.shape)
    return saliency / max(saliency.max(), 1e-9)


def normalise(maps: np.ndarray) -> np.ndarray:
    """Itti's iterative normalisation of (..., h, w) maps, which favours those with few peaks.

    Each map is rescaled to [0, 10], and then updated three times by ``M = max(0, M + excitation - inhibition
    - 0.02 max M)``. Excitation and inhibition are Gaussian blurs of 2% and 25% of the longer side, times 0.5
    squared and 1.5 squared.
    """
    rows, columns = maps.shape[-2:]
    side = max(rows, columns)
    each = np.ascontiguousarray(maps, np.float32).reshape(-1, rows, columns)
    each = each - each.min(axis=(1, 2), keepdims=True)
    span = each.max(axis=(1, 2), keepdims=True)
    each *= np.where(span > 1e-4, 10 / np.maximum(span, 1e-4), 0)  # rounding noise is not a peak
    for _ in range(3):
        change = _blur(each, 0.02 * side, 0.5)
        change -= _blur(each, 0.25 * side, 1.5)
        change -= 0.02 * each.max(axis=(1, 2), keepdims=True)
        each += change
        np.maximum(each, 0, out=each)
    return each.reshape(maps.shape)


def _blur(maps: np.ndarray, sigma: float, gain: float) -> np.ndarray:
    """``gain ** 2`` times a Gaussian blur of (n, h, w) maps. On maps this small, BLAS beats OpenCV."""
    rows, columns = maps.shape[1:]
    across = maps.reshape(-1, columns) @ _gaussian(columns, sigma, gain).T
    return _gaussian(rows, sigma, gain) @ across.reshape(maps.shape)


@lru_cache(maxsize=512)
def _gaussian(size: int, sigma: float, gain: float) -> np.ndarray:
    """A blur along one axis as a matrix, renormalised at the border."""
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(size), np.arange(size)) / sigma) ** 2)
    weights[weights < 1e-6] = 0  # subnormal numbers are slow
    return (gain * weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _halved(image: np.ndarray) -> np.ndarray:
    return resized(image, ((image.shape[0] + 1) // 2, (image.shape[1] + 1) // 2))


def _border_fade(rows: int, columns: int) -> np.ndarray:
    """Weights that attenuate the border, where cells get half the inhibition and would otherwise win."""
    width = max(rows, columns) / 20 + 1
    down, across = (
        np.minimum(np.minimum(np.arange(n) + 1, n - np.arange(n)) / width, 1) for n in (rows, columns)
    )
    return np.outer(down, across).astype(np.float32)


def _brought_to(level: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    while level.shape[0] > 2 * shape[0] or level.shape[1] > 2 * shape[1]:
        level = _halved(level)
    return resized(level, shape)


def _channels(rgb: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(rgb)
    intensity = (red + green + blue) / 3
    brightest = np.maximum(np.maximum(red, green), blue)
    scale = (brightest >= 0.1) / np.maximum(brightest, 0.1)
    opponents = (red - green) * scale, (blue - np.minimum(red, green)) * scale
    return cv2.merge([intensity, *opponents, *_gabor_energies(intensity)])


def _gabor_energies(image: np.ndarray) -> list[np.ndarray]:
    """|even| + |odd| response at 0, 90, 45 and 135 degrees: 9x9, period 7, sigma 2.33, blind to the mean.

    The envelope is round, so each filter is a sum of products of one-dimensional ones.
    """

    def filtered(across: np.ndarray, down: np.ndarray) -> np.ndarray:
        return cv2.sepFilter2D(image, -1, across, down, borderType=cv2.BORDER_REPLICATE)

    envelope, cos, sin, slow_cos, slow_sin = _TAPS
    mean = filtered(envelope, envelope)
    straight, slanted = np.float32(cos.sum()) * mean, np.float32(slow_cos.sum() ** 2) * mean
    cos_cos, sin_sin = filtered(slow_cos, slow_cos) - slanted, filtered(slow_sin, slow_sin)
    sin_cos, cos_sin = filtered(slow_sin, slow_cos), filtered(slow_cos, slow_sin)
    return [
        abs(filtered(cos, envelope) - straight) + abs(filtered(sin, envelope)),
        abs(filtered(envelope, cos) - straight) + abs(filtered(envelope, sin)),
        abs(cos_cos - sin_sin) + abs(sin_cos + cos_sin),
        abs(cos_cos + sin_sin) + abs(sin_cos - cos_sin),
    ]


def _taps() -> np.ndarray:
    offsets = np.arange(-4, 5)
    envelope = cv2.getGaussianKernel(9, 2.33).ravel()
    phase = 2 * np.pi * offsets / 7
    waves = [np.ones(9), np.cos(phase), np.sin(phase), np.cos(phase / 2**0.5), np.sin(phase / 2**0.5)]
    return (envelope * np.array(waves)).astype(np.float32)


_TAPS = _taps()
