"""The network's input channels: the cell classifiers' maps at several scales, normalised across labels."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ctxdask.core.scene import Scene
from ctxdask.localize.cell_features import BagOfWords, CellFeatures
from ctxdask.localize.scorers.cell_classifiers import CellClassifiers
from ctxdask.localize.scorers.filters import differences, normalized_blur
from ctxdask.localize.scorers.word_channels import label_channels, shared_channels


class SharedChannels(NamedTuple):
    """The part of an image's input that is the same for every label."""

    scene: Scene
    fold: int
    global_descriptor: np.ndarray
    channels: np.ndarray
    layout: np.ndarray  # (2, h, w): each cell's x and y within its object, of any label
    odds: np.ndarray | float  # (h, w): every label's odds of being inside, summed; 0 with words


class NetworkInput(NamedTuple):
    """The network's input for one label and image, scaled to about -1 to 1."""

    channels: np.ndarray  # (channels, h, w); the first says whether a cell is inside, and the last is 1
    context: np.ndarray  # features of the whole image: 1, its classifier's score, the peak cell score, ...
    extent: np.ndarray  # the label's usual width and height, in cells


def scale_of(extent: np.ndarray, shape: tuple[int, ...]) -> float:
    """The side of the label's usual box, in cells."""
    return max(math.sqrt(extent[0] * extent[1]) * max(shape), 2.0)


def shared_inputs(
    features: CellFeatures, objectness: CellClassifiers, scene: Scene, fold: int
) -> SharedChannels:
    """Channels of objectness, of the similarity of neighbouring cells, and of each cell's position."""
    maps = objectness.maps(features, scene, fold)
    rows, columns = maps.shape[1:]
    odds = np.exp(_smooth_log_odds(maps[7:])).sum(axis=0) if len(maps) > 7 else 0.0
    if isinstance(features, BagOfWords):
        stacked = shared_channels(maps, scale_of(objectness.extent, (rows, columns)), _places(rows, columns))
    else:
        vectors = features.vectors(scene).reshape(rows, columns, -1)
        vectors /= np.sqrt(np.einsum("yxk,yxk->yx", vectors, vectors))[..., None] + np.float32(1e-6)
        similarity = [_neighbour_similarity(vectors), _neighbour_similarity(vectors.transpose(1, 0, 2)).T]
        channels = [2 * expit(maps[0]) - 1, *similarity, *(2 * maps[1:7] * expit(maps[0]))]
        stacked = np.concatenate([channels, _places(rows, columns)], dtype=np.float32)
    return SharedChannels(scene, fold, features.global_descriptor(scene), stacked, maps[1:3], odds)


def label_inputs(
    features: CellFeatures, classifiers: CellClassifiers, shared_maps: SharedChannels
) -> NetworkInput:
    """One label's channels, followed by the shared ones, and its features of the whole image."""
    maps = classifiers.maps(features, shared_maps.scene, shared_maps.fold)
    shape = maps.shape[1:]
    scale = scale_of(classifiers.extent, shape)
    context: Sequence[float]
    if isinstance(features, BagOfWords):
        channels, context = label_channels(maps, scale, shared_maps.channels)
    else:
        own, context = _from_patches(maps, scale, shared_maps)
        channels = np.concatenate([own, shared_maps.channels], dtype=np.float32)
    presence = min(max(classifiers.presence(shared_maps.global_descriptor, shared_maps.fold), -9), 9) / 3
    return NetworkInput(
        channels,
        np.array([1, presence, *context], np.float32),
        np.maximum(classifiers.extent * max(shape), 1),
    )


def _from_patches(
    maps: np.ndarray, scale: float, shared_maps: SharedChannels
) -> tuple[list[np.ndarray], list[float]]:
    """The channels for deep features, whose maps are sharp enough to show boundaries between objects."""
    down, across = differences(maps.shape[1]), differences(maps.shape[2]).T
    inside = expit(maps[0])
    fine, middle, coarse = (normalized_blur(inside, sigma) for sigma in (0.8, 2.0, 0.35 * scale))
    peak, (x, y) = fine.max(), normalized_blur(maps[1:3] + shared_maps.layout, 0.7) / 2
    own = _smooth_log_odds(maps[0])
    lead = np.maximum(
        own - np.log(np.maximum(shared_maps.odds - np.exp(own), np.exp(own - 3))), -6
    )  # over other labels
    channels = [
        2 * inside * (1 / (peak + 0.05) - 1.5 * expit(1 - 2 * lead)) - 1,
        2 * inside * expit(1 - 2 * lead),
        *(2 * each - 1 for each in (inside, fine, coarse)),
        np.clip(maps[0], -8, 8) / 4,
        3 * down @ fine,
        3 * fine @ across,
        6 * (fine - middle),
        *(2 * maps[1:] * inside),
        4 * inside * (x @ across),
        4 * inside * (down @ y),
    ]
    sure = np.square(inside)
    sides = (maps[5:] * sure).sum(axis=(1, 2)) / (sure.sum() + 0.1)
    mean_lead = (lead * sure).sum() / (sure.sum() + 1e-9) - 3
    return channels, [
        own.max() / 3 + 0.7 * mean_lead,
        mean_lead / 2,
        2 * peak - 1,
        np.log(inside.mean() + 0.003) / 2 + 1,
        *sides,
    ]


def _smooth_log_odds(maps: np.ndarray) -> np.ndarray:
    return np.clip(normalized_blur(maps, 0.8), -30, 30).astype(np.float64)


def _neighbour_similarity(vectors: np.ndarray) -> np.ndarray:
    """The cosine similarity of each unit vector with those above and below it, rescaled."""
    cosines = np.zeros((vectors.shape[0] + 1, vectors.shape[1]), np.float32)
    cosines[1:-1] = np.einsum("yxk,yxk->yx", vectors[1:], vectors[:-1]) - 0.7
    return 3 * (cosines[1:] + cosines[:-1])


@lru_cache(maxsize=256)
def _places(rows: int, columns: int) -> np.ndarray:
    y, x = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in (rows, columns)), indexing="ij")
    return np.array([y, 2 * np.abs(y) - 1, 2 * np.abs(x) - 1, np.ones_like(y)], np.float32)
