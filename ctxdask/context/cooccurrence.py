"""Spatial co-occurrence: the density of the offset between objects, for each pair of labels."""

from typing import Any, Self

import numpy as np
from scipy.ndimage import gaussian_filter

from ctxdask.core.jit import inlined, kernel
from ctxdask.learners.base import Estimator
from ctxdask.learners.kde import silverman

ROWS, COLUMNS = 129, 33  # the densities' grid, over offsets from -1 to 1 image heights and widths
MAX_PAIRS = 512


class Cooccurrence(Estimator):
    """For each ordered pair of labels, the kernel density of the offset from one's centre to the other's.

    Offsets are in image widths and heights. With ``dimensions=1`` the density is over vertical offsets alone.
    The 512 commonest pairs of labels are kept.
    """

    pairs_: np.ndarray  # (pairs, 2): the voting label and the label voted for, sorted
    density_: np.ndarray  # (pairs, 129, 33 or 1), per voting object; each label's highest is 1

    def __init__(self, dimensions: int = 2) -> None:
        self.dimensions = dimensions

    def fit(self, offsets: np.ndarray, labels: np.ndarray, objects: np.ndarray) -> Self:
        """Fit on (n, 2) offsets between objects with (n, 2) labels. `objects` is the count per label."""
        codes = _codes(labels[:, 0], labels[:, 1])
        order = np.argsort(codes, kind="stable")
        _, starts, counts = np.unique(codes[order], return_index=True, return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_PAIRS])
        self.pairs_ = labels[order[starts[kept]]].astype(np.int32)
        self.density_ = np.zeros((len(kept), ROWS, COLUMNS if self.dimensions == 2 else 1), np.float32)
        for pair, (start, count) in enumerate(zip(starts[kept], counts[kept], strict=True)):
            density = self._smoothed_counts(offsets[order[start : start + count]])
            self.density_[pair] = density / (objects[self.pairs_[pair, 0]] + 1)
        for label in np.unique(self.pairs_[:, 1]):
            self.density_[self.pairs_[:, 1] == label] /= self.density_[self.pairs_[:, 1] == label].max()
        return self

    def votes(self, places: np.ndarray, labels: np.ndarray, voters: int) -> np.ndarray:
        """The (n, voters) votes for n boxes with (n, 2) centres, cast by the first `voters` of them.

        A box does not vote for itself.
        """
        known = _codes(self.pairs_[:, 0], self.pairs_[:, 1])
        return _votes(self.density_, known, places.astype(np.float32), labels, labels.argsort(), voters)

    def _smoothed_counts(self, offsets: np.ndarray) -> np.ndarray:
        counts = np.zeros(self.density_.shape[1:], np.float32)
        _count(counts, np.ascontiguousarray(offsets))
        # The spread of a few offsets is unreliable, so their bandwidth has a lower bound.
        widths = np.maximum(silverman(offsets[:, ::-1][:, : self.dimensions]), 0.3 / len(offsets))
        return gaussian_filter(counts, widths * (np.array(counts.shape) - 1) / 2, mode="constant", truncate=3)


@inlined
def _codes(voters: Any, labels: Any) -> Any:
    return np.int64(voters) << 32 | labels


@inlined
def _cell(offset: float, cells: int) -> int:
    return int((min(max(-1.0, offset), 1.0) + 1) * ((cells - 1) / 2) + 0.5)


@kernel
def _count(counts: np.ndarray, offsets: np.ndarray) -> None:
    for x, y in offsets:
        counts[_cell(y, counts.shape[0]), _cell(x, counts.shape[1])] += 1


@kernel
def _votes(
    density: np.ndarray,
    known: np.ndarray,
    places: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    voters: int,
) -> np.ndarray:
    votes, pairs = np.zeros((len(places), voters), np.float32), np.empty(voters, np.int64)
    last = -1
    for box in order:  # so that each label looks up its pairs once
        if labels[box] != last:
            last = labels[box]
            for voter in range(voters):
                wanted = _codes(labels[voter], last)
                pair = np.searchsorted(known, wanted)
                pairs[voter] = pair if pair < len(known) and known[pair] == wanted else -1
        for voter in range(voters):
            if pairs[voter] >= 0 and voter != box:
                row = _cell(places[box, 1] - places[voter, 1], density.shape[1])
                column = _cell(places[box, 0] - places[voter, 0], density.shape[2])
                votes[box, voter] = density[pairs[voter], row, column]
    return votes
