"""Blobworld's texture features (Carson, Belongie, Greenspan and Malik)."""

import cv2
import numpy as np

from ctxdask.core.jit import fast_kernel
from ctxdask.maps.thumbnail import Thumbnail, blurred, gradients

SIGMAS = np.arange(8) / 2
SETTLED = 0.02
_DIRECTIONS = 8
_ANGLES = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
_NORMALS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


def blobworld_texture(rgb: np.ndarray) -> np.ndarray:
    """Anisotropy, polarity and contrast: float32 (h, w, 3) in [0, 1], with a longer side of 80."""
    return texture_of(Thumbnail(rgb))


def texture_of(thumbnail: Thumbnail) -> np.ndarray:
    """The texture of L*, scaled to [0, 1].

    With l1 >= l2 the eigenvalues of the second-moment matrix in a Gaussian window, anisotropy is
    ``1 - l2/l1`` and contrast ``2 sqrt(l1 + l2)``. Polarity is ``|E+ - E-| / (E+ + E-)``, where E+ and E- sum
    the gradients on each side of the dominant direction. Each pixel takes the first sigma of 0, 0.5, ... 3.5
    at which polarity, smoothed at 2 sigma, changes by at most 0.02.
    """
    dx, dy = gradients(thumbnail.lab[..., 0] * np.float32(1 / 255))
    gradient = cv2.merge([dx, dy])
    # E+ + E- depends on the direction, so it is summed for eight directions and interpolated.
    terms = cv2.merge([dx * dx - dy * dy, 2 * dx * dy, dx * dx + dy * dy, gradient, abs(gradient @ _NORMALS)])
    texture = np.zeros((*dx.shape, 3), np.float32)
    unsettled = np.ones(dx.shape, bool)
    previous = np.ones_like(dx)  # a single gradient has polarity 1
    for sigma in SIGMAS[1:]:
        sums = blurred(terms, sigma)
        polarity = blurred(_polarity(sums, cv2.phase(sums[..., 0], sums[..., 1])), 2 * sigma)
        _settle(texture, unsettled, sums, polarity, previous, SETTLED if sigma < SIGMAS[-1] else 2.0)
        previous = polarity
    return texture


@fast_kernel
def _polarity(sums: np.ndarray, double_angle: np.ndarray) -> np.ndarray:
    polarity = np.empty(double_angle.shape, np.float32)
    for y in range(sums.shape[0]):
        for x in range(sums.shape[1]):
            turn = double_angle[y, x] * (_DIRECTIONS / (2 * np.pi))
            signed = total = 0.0
            for direction in range(int(turn), int(turn) + 2):
                k, share = direction % _DIRECTIONS, 1 - abs(turn - direction)
                signed += share * abs(sums[y, x, 3] * _NORMALS[0, k] + sums[y, x, 4] * _NORMALS[1, k])
                total += share * sums[y, x, 5 + k]
            polarity[y, x] = signed / (total + 1e-9)
    return polarity


@fast_kernel
def _settle(
    texture: np.ndarray, unsettled: np.ndarray, sums: np.ndarray, polarity: np.ndarray, previous: np.ndarray,
    tolerance: float,
) -> None:  # fmt: skip
    for y in range(sums.shape[0]):
        for x in range(sums.shape[1]):
            if unsettled[y, x] and abs(polarity[y, x] - previous[y, x]) <= tolerance:
                unsettled[y, x] = False
                difference, trace = np.sqrt(sums[y, x, 0] ** 2 + sums[y, x, 1] ** 2), sums[y, x, 2]
                texture[y, x, 0] = min(2 * difference / (trace + difference + 1e-12), 1.0)
                texture[y, x, 1] = min(polarity[y, x], 1.0)
                texture[y, x, 2] = min(2 * np.sqrt(trace), 1.0)
