"""Which boxes a search may return, and what their size adds to their score."""

from dataclasses import dataclass

import numpy as np

from ctxdask.core.errors import InputError

Box = tuple[int, int, int, int]


@dataclass(frozen=True, eq=False)
class Limits:
    """Rules for the boxes of one (h, w) map, all in cells."""

    min_height: int = 1
    max_height: int | None = None
    min_width: int = 1
    max_width: int | None = None
    size_scores: np.ndarray | None = None  # (h + 1, w + 1), added at [height, width]; -inf forbids a size
    avoid: np.ndarray | None = None  # (n, 4) boxes, which need not be whole cells
    max_iou: float = 0.5  # a box is allowed if its IoU with each box to avoid is at most this

    def size_table(self, height: int, width: int) -> np.ndarray:
        """What each [height, width] adds to a box's score, with -inf at every size that is not allowed."""
        table = np.full((height + 1, width + 1), -np.inf)
        rows = slice(max(self.min_height, 1), None if self.max_height is None else self.max_height + 1)
        columns = slice(max(self.min_width, 1), None if self.max_width is None else self.max_width + 1)
        if self.size_scores is None:
            table[rows, columns] = 0
            return table
        if self.size_scores.shape != table.shape:
            raise InputError(f"size_scores must have shape {table.shape}, not {self.size_scores.shape}")
        table[rows, columns] = self.size_scores[rows, columns]
        if not table.max() < np.inf:
            raise InputError("size_scores must hold finite numbers or -inf")
        return table

    def avoided(self) -> np.ndarray:
        """The boxes to avoid, as a new float64 (n, 4) array."""
        return np.array(() if self.avoid is None else self.avoid, np.float64, order="C").reshape(-1, 4)


NO_LIMITS = Limits()
