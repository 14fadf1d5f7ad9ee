"""Where objects lie relative to one another."""

from typing import Self

import numpy as np
from scipy.ndimage import gaussian_filter

from ctxdask.fusion.kde import silverman

ROWS, COLUMNS = 129, 33  # the densities' grid, over offsets from -1 to 1 image heights and widths
MAX_PAIRS = 512


class Cooccurrence:
    """For each ordered pair of labels, the kernel density of the offset from one's centre to the other's.

    Offsets are in image widths and heights. With ``dimensions=1`` the density is over vertical offsets alone.
    The 512 commonest pairs of labels are kept.
    """

    pairs_: np.ndarray  # (pairs, 2): the voting label and the label voted for, sorted
    density_: np.ndarray  # (pairs, 129, 33 or 1), per voting object; each label's highest is 1

    def __init__(self, dimensions: int = 2) -> None:
        self.dimensions = dimensions

    def fit(self, offsets: np.ndarray, labels: np.ndarray, objects: np.ndarray) -> Self:
        """Learn from (n, 2) offsets between objects of (n, 2) labels, given the number of each label."""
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

    def votes(self, offsets: np.ndarray, voters: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The (n, m) votes for n boxes of `labels` by m of the labels `voters`, at (n, m, 2) offsets."""
        if not len(self.pairs_):
            return np.zeros(offsets.shape[:2], np.float32)
        present, position = np.unique(labels, return_inverse=True)
        known, wanted = _codes(*self.pairs_.T), _codes(voters, present[:, None])
        pair = np.searchsorted(known, wanted).clip(max=len(known) - 1)
        return self.density_[pair[position], *self._cells(offsets)] * (known[pair] == wanted)[position]

    def _cells(self, offsets: np.ndarray) -> tuple[np.ndarray, ...]:
        last = ROWS - 1, COLUMNS - 1 if self.dimensions == 2 else 0
        return tuple(
            ((offsets[..., axis].clip(-1, 1) + 1) * (end / 2) + 0.5).astype(np.intp)
            for axis, end in zip((1, 0), last, strict=True)
        )

    def _smoothed_counts(self, offsets: np.ndarray) -> np.ndarray:
        counts = np.zeros(self.density_.shape[1:], np.float32)
        np.add.at(counts, self._cells(offsets), 1)
        # A few offsets say little about their spread, so their kernels stay wide.
        widths = np.maximum(silverman(offsets[:, ::-1][:, : self.dimensions]), 0.3 / len(offsets))
        return gaussian_filter(counts, widths * (np.array(counts.shape) - 1) / 2, mode="constant", truncate=3)


def _codes(voters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return voters.astype(np.int64) << 32 | labels
