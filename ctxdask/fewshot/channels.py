"""The network's inputs, each (rows, columns, channels). A change here needs a newly trained network."""

import numpy as np

from ctxdask.fewshot.cells import normalise
from ctxdask.fewshot.evidence import Evidence

ACROSS_CHANNELS, DOWN_CHANNELS = [2, 8], [3, 9]  # of `label_channels`: they change sign in a mirror
_NEAR = ((0, 1), (1, 0), (1, 1), (1, -1))
_MOST_COMPARED = 1024  # cells that are all compared with each other, which is quadratic


def label_channels(cells: np.ndarray, evidence: Evidence) -> np.ndarray:
    """The label's maps on unit cells, and then its prior at every cell."""
    flat = cells.reshape(-1, cells.shape[-1])
    linear = flat @ evidence.filters[:-1] + evidence.filters[-1]
    cosine = linear[:, 0]
    likeness = evidence.parts @ flat.T
    nearest = likeness.max(axis=0)
    attention = np.exp(12 * (likeness - nearest))
    votes = attention.T @ evidence.votes / attention.sum(axis=0)[:, None]
    channels = np.column_stack([
        3 * cosine, 2 * np.tanh(linear[:, 1] / 6), 2 * linear[:, 2:8], 2 * votes, 3 * nearest - 1,
        cosine / evidence.prior[1], cosine / max(cosine.max(), 0.1),
        np.broadcast_to(evidence.prior, (len(flat), 7)),
    ])  # fmt: skip
    return channels.reshape(*cells.shape[:2], -1)


def image_channels(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How like its neighbours each unit cell is, on the grid and at a half and a quarter of its size."""
    half = _halved(cells)
    return (
        _affinities(cells, (*_NEAR, (0, 2), (2, 0))),
        np.dstack([_affinities(half, _NEAR), _extents(half)]),
        _affinities(_halved(half), _NEAR),
    )


def _halved(cells: np.ndarray) -> np.ndarray:
    rows = cells[::2].copy()
    rows[: len(cells) // 2] += cells[1::2]
    sums = rows[:, ::2].copy()
    sums[:, : cells.shape[1] // 2] += rows[:, 1::2]
    return normalise(sums)


def _affinities(cells: np.ndarray, steps: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Cosines to the cells each step ahead and behind, scaled; off the grid, as if unlike."""
    rows, columns = cells.shape[:2]
    cosines = np.zeros((2 * len(steps), rows, columns), np.float32)
    for n, (down, across) in enumerate(steps):
        here = slice(0, max(rows - down, 0)), slice(max(-across, 0), max(columns - max(across, 0), 0))
        there = slice(down, rows), slice(max(across, 0), max(columns + min(across, 0), 0))
        cosines[2 * n][here] = cosines[2 * n + 1][there] = np.einsum("ijk,ijk->ij", cells[here], cells[there])
    return (3 * cosines - 1.8).transpose(1, 2, 0)


def _extents(cells: np.ndarray) -> np.ndarray:
    """The mean offset and the log variance, across and down, of the cells that are like each cell."""
    flat = cells.reshape(-1, cells.shape[-1])
    places = np.indices(cells.shape[:2], np.float32)[::-1].reshape(2, -1).T
    moments = np.column_stack([places, places**2, np.ones(len(flat), np.float32)])
    others = slice(None, None, -(-len(flat) // _MOST_COMPARED))
    weights = np.maximum(flat @ flat[others].T - 0.3, 0)
    sums = (weights * weights) @ moments[others] + 1e-3 * moments
    means = sums[:, :4] / sums[:, 4:]
    variances = np.maximum(means[:, 2:] - means[:, :2] ** 2, 0)
    extents = np.hstack([np.arcsinh(means[:, :2] - places), 0.5 * np.log(variances + 0.1)])
    return extents.reshape(*cells.shape[:2], 4)
