"""Blobworld's texture features (Carson, Belongie, Greenspan and Malik)."""

import cv2
import numpy as np

from ctxdask.core.jit import fast_kernel
from ctxdask.maps.thumbnail import Thumbnail, blurred

SIGMAS = np.arange(8) / 2
SETTLED = 0.02
_DIRECTIONS = 8
_ANGLES = np.arange(_DIRECTIONS) * np.pi / _DIRECTIONS
_NORMALS = np.array([np.cos(_ANGLES), np.sin(_ANGLES)], np.float32)


def blobworld_texture(rgb: np.ndarray) -> np.ndarray:
    """Blobworld's three texture features (Carson, Belongie, Greenspan and Malik).

    Parameters
    ----------
    rgb : ndarray of uint8, shape (height, width, 3)
        The image.

    Returns
    -------
    ndarray of float32, shape (h, w, 3)
        Anisotropy, polarity and contrast in [0, 1], on a grid with 80 cells on the image's longer side.

    Examples
    --------
    Stripes have a high anisotropy.

    >>> stripes = np.zeros((300, 400, 3), np.uint8)
    >>> stripes[:, np.arange(400) % 40 < 20] = 255
    >>> texture = blobworld_texture(stripes)
    >>> texture.shape, bool(texture[30, 40, 0] > 0.9)
    ((60, 80, 3), True)
    """
    return texture_of(Thumbnail(rgb))


def texture_of(thumbnail: Thumbnail) -> np.ndarray:
    """The texture of L*, scaled to [0, 1].

    With l1 >= l2 the eigenvalues of the second-moment matrix in a Gaussian window, anisotropy is
    ``1 - l2/l1`` and contrast ``2 sqrt(l1 + l2)``. Polarity is ``|E+ - E-| / (E+ + E-)``, where E+ and E- sum
    the gradients on each side of the dominant direction. Each pixel takes the first sigma of 0, 0.5, ... 3.5
    at which polarity, smoothed at 2 sigma, changes by at most 0.02.
    """
    lightness = thumbnail.lab[..., 0] * np.float32(1 / 255)
    dx, dy = (
        cv2.Sobel(lightness, -1, x, 1 - x, ksize=1, scale=0.5, borderType=cv2.BORDER_REPLICATE)
        for x in (1, 0)
    )
    terms = _terms(dx, dy)
    texture = np.zeros((*dx.shape, 3), np.float32)
    unsettled = np.ones(dx.shape, bool)
    previous = np.ones_like(dx)  # a single gradient has polarity 1
    for sigma in SIGMAS[1:]:
        sums = blurred(terms, sigma)
        double_angle = cv2.phase(cv2.extractChannel(sums, 0), cv2.extractChannel(sums, 1))
        polarity = blurred(_polarity(sums, double_angle), 2 * sigma)
        _settle(texture, unsettled, sums, polarity, previous, SETTLED if sigma < SIGMAS[-1] else 2.0)
        previous = polarity
    return texture


@fast_kernel
def _terms(dx: np.ndarray, dy: np.ndarray) -> np.ndarray:
    """What is summed in each window: three second moments, the gradient, and E+ + E-. That depends on the
    direction, so it is summed for eight directions and interpolated."""
    terms = np.empty((*dx.shape, 5 + _DIRECTIONS), np.float32)
    for y in range(dx.shape[0]):
        for x in range(dx.shape[1]):
            u, v = dx[y, x], dy[y, x]
            terms[y, x, 0], terms[y, x, 1], terms[y, x, 2] = u * u - v * v, u * v + u * v, u * u + v * v
            terms[y, x, 3], terms[y, x, 4] = u, v
            for k in range(_DIRECTIONS):
                terms[y, x, 5 + k] = abs(u * _NORMALS[0, k] + v * _NORMALS[1, k])
    return terms


@fast_kernel
def _polarity(sums: np.ndarray, double_angle: np.ndarray) -> np.ndarray:
    single = np.float32
    polarity = np.empty(double_angle.shape, single)
    for y in range(sums.shape[0]):
        for x in range(sums.shape[1]):
            turn = double_angle[y, x] * single(_DIRECTIONS / (2 * np.pi))
            lower, beyond = np.int32(turn), turn - np.floor(turn)
            signed = total = single(0)
            for side in range(2):
                k, share = (lower + side) & (_DIRECTIONS - 1), beyond if side else single(1) - beyond
                signed += share * abs(sums[y, x, 3] * _NORMALS[0, k] + sums[y, x, 4] * _NORMALS[1, k])
                total += share * sums[y, x, 5 + k]
            polarity[y, x] = signed / (total + single(1e-9))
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
