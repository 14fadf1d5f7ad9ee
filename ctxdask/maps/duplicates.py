"""Near-duplicate images, such as the frames of one clip, found from a tiny picture of each."""

from collections.abc import Sequence

import cv2
import numpy as np

from ctxdask.core.jit import fast_kernel, kernel
from ctxdask.core.random import keyed_rng
from ctxdask.maps.layers import compute_maps
from ctxdask.maps.thumbnail import blurred

_SIDE = 16
SIGNATURE_SHAPE = (_SIDE, _SIDE, 1)

_LENGTH = 400  # of a pattern, whose values are int8
_WORTH_ALIGNING, _ALIKE = 0.5, 0.9  # correlations, before and after allowing for a shift
_ORDERS, _BITS = 16, 32
_PAIRS, _FEWEST_NEIGHBOURS = 8_000_000, 8
_CHUNK = 2**14


def image_signature(rgb: np.ndarray) -> np.ndarray:
    """The uint8 `SIGNATURE_SHAPE` signature of a uint8 (H, W, 3) image."""
    return signature_of_colour(compute_maps(rgb, ["colour"])["colour"])


def signature_of_colour(colour_map: np.ndarray) -> np.ndarray:
    """The signature from a `colour` map: its smoothed lightness, from 1 to 255. Zeros stand for no image."""
    square = cv2.resize(colour_map[..., 0].astype(np.float32), (5 * _SIDE, 5 * _SIDE))
    cells = blurred(square, 3.0)[2::5, 2::5, None]
    return np.rint(cells).clip(1, 255).astype(np.uint8)


def duplicate_groups(signatures: np.ndarray, named: Sequence[str] | None = None) -> np.ndarray:
    """For each image, the position of the first image of its group.

    Images are joined if their signatures are alike, or if they have the same non-empty string in `named`.
    Each is compared with its neighbours in several orders by random hyperplanes (Charikar 2002), so the
    time is linear. Up to 1,000 images, every pair is compared.
    """
    first_named: dict[str, int] = {}
    parent = np.arange(len(signatures))
    for position, name in enumerate(() if named is None else named):
        if name:
            parent[position] = first_named.setdefault(name, position)
    known = np.flatnonzero(signatures.any(axis=(1, 2, 3)))
    patterns = np.zeros((len(signatures), _SIDE * _SIDE), np.int8)
    keys = np.zeros((len(signatures), _ORDERS), np.uint32)
    planes = _hyperplanes()
    for start in range(0, len(known), _CHUNK):
        rows = known[start : start + _CHUNK]
        patterns[rows] = some = _patterns(signatures[rows, :, :, 0])
        keys[rows] = np.packbits(some.astype(np.float32) @ planes > 0, axis=1).view(">u4")
    neighbours = max(_PAIRS // (_ORDERS * max(len(known), 1)), _FEWEST_NEIGHBOURS)
    if len(known) <= 1000:
        _join_neighbours(patterns, known, len(known), parent)
    else:
        for key in keys.T:
            _join_neighbours(patterns, known[np.argsort(key[known], kind="stable")], neighbours, parent)
    while not np.array_equal(parent, above := parent[parent]):
        parent = above
    return parent


def _smoothed(cells: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.subtract.outer(np.arange(_SIDE), np.arange(_SIDE)) / sigma) ** 2)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return weights @ cells @ weights.T


def _patterns(lightness: np.ndarray) -> np.ndarray:
    """Normalised int8 detail, without the lighting and the row and column means that many images share."""
    detail = lightness.astype(np.float32)
    detail -= _smoothed(detail, 2.0)
    for axis in (1, 2):
        detail -= detail.mean(axis=axis, keepdims=True)
    flat = detail.reshape(len(detail), -1)
    flat *= _LENGTH / np.maximum(np.linalg.norm(flat, axis=1, keepdims=True), 1)
    return np.rint(flat).clip(-127, 127).astype(np.int8)


def _hyperplanes() -> np.ndarray:
    """Smooth random hyperplanes, so that a small shift of an image seldom changes its hash."""
    noise = keyed_rng(0, "duplicates").standard_normal((_ORDERS * _BITS, _SIDE, _SIDE), np.float32)
    return _smoothed(noise, 1.2).reshape(len(noise), -1).T


@kernel
def _root(parent: np.ndarray, image: int) -> int:
    while parent[image] != image:
        parent[image] = parent[parent[image]]
        image = parent[image]
    return image


@kernel
def _join_neighbours(patterns: np.ndarray, order: np.ndarray, neighbours: int, parent: np.ndarray) -> None:
    for place in range(len(order)):
        one = order[place]
        for other in order[place + 1 : place + 1 + neighbours]:
            product = np.int32(0)
            for cell in range(patterns.shape[1]):
                product = np.int32(product + np.int32(patterns[one, cell]) * np.int32(patterns[other, cell]))
            if product >= _WORTH_ALIGNING * _LENGTH**2:
                first, second = _root(parent, one), _root(parent, other)
                if first != second and _aligned_correlation(patterns[one], patterns[other]) >= _ALIKE:
                    parent[max(first, second)] = min(first, second)


@fast_kernel
def _aligned_correlation(one: np.ndarray, other: np.ndarray) -> float:
    """The correlation away from the border, less the difference that a shift explains (Lucas and Kanade)."""
    energy = difference = xx = xy = yy = xd = yd = 0.0
    for row in range(1, _SIDE - 1):
        for at in range(row * _SIDE + 1, (row + 1) * _SIDE - 1):
            a, b = float(one[at]), float(other[at])
            x = float(one[at + 1]) + other[at + 1] - one[at - 1] - other[at - 1]
            y = float(one[at + _SIDE]) + other[at + _SIDE] - one[at - _SIDE] - other[at - _SIDE]
            energy, difference = energy + a * a + b * b, difference + (a - b) ** 2
            xx, xy, yy, xd, yd = xx + x * x, xy + x * y, yy + y * y, xd + x * (a - b), yd + y * (a - b)
    explained = (yy * xd * xd - 2 * xy * xd * yd + xx * yd * yd) / (xx * yy - xy * xy + 1)
    return 1 - (difference - explained) / (energy + 1e-9)
