"""Compiled loops over a grid of words. Each of the first `len(starts)` planes has its own run of features."""

import numpy as np

from ctxdask.core.jit import inlined, kernel
from ctxdask.localize.lanes import LANES, load_some, spread, store


@inlined
def _feature(words: np.ndarray, starts: tuple[int, ...], cell: int, plane: int, features: int) -> int:
    feature = starts[plane] + words[cell, plane]
    if feature >= features:
        raise IndexError("a word lies outside the model's codebook")
    return feature


@kernel
def summed_weights(words: np.ndarray, starts: tuple[int, ...], weights: np.ndarray) -> np.ndarray:
    """(k, cells): for (cells, planes) words, the sums of their rows of float32 (features, k) weights."""
    (features, count), cells = weights.shape, len(words)
    out, sums = np.empty((count, cells), np.float32), np.empty((cells, LANES), np.float32)
    for first in range(0, count, LANES):
        for cell in range(cells):
            lanes = spread(np.float32(0))
            for plane in range(len(starts)):
                row = _feature(words, starts, cell, plane, features)
                lanes = lanes + load_some(weights, row * count + first, LANES)
            store(sums, cell * LANES, lanes)
        for lane in range(min(LANES, count - first)):
            target = out[first + lane]
            for cell in range(cells):
                target[cell] = sums[cell, lane]
    return out


@kernel
def word_shares(words: np.ndarray, starts: tuple[int, ...], features: int) -> np.ndarray:
    """The float32 histogram of (cells, planes) words, which sums to 1."""
    counts = np.zeros(features, np.float32)
    for cell in range(len(words)):
        for plane in range(len(starts)):
            counts[np.uint64(_feature(words, starts, cell, plane, features))] += np.float32(1)
    total = np.float32(len(words) * len(starts))
    for feature in range(features):
        counts[feature] /= total
    return counts
