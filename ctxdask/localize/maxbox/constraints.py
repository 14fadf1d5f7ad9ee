"""Constraints on the boxes that a search may return, their size scores, and the order that breaks ties."""

from dataclasses import dataclass

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.core.jit import inlined

Box = tuple[int, int, int, int]
Best = tuple[float, int]  # a score and a packed box

MAX_SIDE = 2**15 - 1  # so that a box packs into one integer
NOTHING = 2**63 - 1  # sorts after every packed box
LOWEST = -float(np.finfo(np.float64).max)  # the floor that only forbidden boxes miss
NO_TABLE = np.empty((0, 0))
NO_BOXES = np.empty((0, 4))


@dataclass(frozen=True, eq=False)
class Limits:
    """Constraints on the boxes of one (h, w) map. All lengths are in cells.

    Parameters
    ----------
    min_height, max_height, min_width, max_width : int
        The sizes allowed, ends included. By default every size is.
    size_scores : ndarray of shape (h + 1, w + 1), optional
        Added to a box's score at ``[height, width]``. ``-inf`` forbids a size.
    avoid : ndarray of shape (n, 4), optional
        Boxes ``x0, y0, x1, y1`` to keep away from. They need not be whole cells.
    max_iou : float
        The largest IoU allowed with each box to avoid, and with each better box found in the map.

    Examples
    --------
    >>> Sweep([[-1, 2, 3], [-4, 1, -9]], None, 0, Limits(min_height=2)).best()
    [(3.0, (1, 0, 2, 2))]
    """

    min_height: int = 1
    max_height: int | None = None
    min_width: int = 1
    max_width: int | None = None
    size_scores: np.ndarray | None = None
    avoid: np.ndarray | None = None
    max_iou: float = 0.5

    def size_table(self, height: int, width: int) -> np.ndarray:
        """What each [height, width] adds to a score, -inf if it is not allowed; empty if nothing does."""
        most_height = height if self.max_height is None else max(self.max_height, 0)
        most_width = width if self.max_width is None else max(self.max_width, 0)
        free = self.min_height <= 1 >= self.min_width and most_height >= height and most_width >= width
        if free and self.size_scores is None:
            return NO_TABLE
        shape = height + 1, width + 1
        table = np.zeros(shape) if self.size_scores is None else np.array(self.size_scores, float, order="C")
        if table.shape != shape or not table.max() < np.inf:
            raise InputError(f"size_scores must have shape {shape}, and hold finite numbers or -inf")
        if not free:
            table[: max(self.min_height, 0)] = table[most_height + 1 :] = -np.inf
            table[:, : max(self.min_width, 0)] = table[:, most_width + 1 :] = -np.inf
        return table

    def avoided(self) -> np.ndarray:
        """The boxes to avoid, as a float64 (n, 4) array."""
        if not self.max_iou >= 0:
            raise InputError(f"max_iou must be 0 or more, not {self.max_iou}")
        return NO_BOXES if self.avoid is None else np.array(self.avoid, float, order="C").reshape(-1, 4)


NO_LIMITS = Limits()


@inlined
def initial_best(floor: float) -> Best:
    """The starting value of a search, which any allowed box that reaches `floor` beats."""
    return max(floor, LOWEST), NOTHING


@inlined
def pack(x0: int, y0: int, x1: int, y1: int) -> int:
    """One integer that sorts as the box does. Of boxes with equal scores, the first in this order wins."""
    return x0 << 48 | y0 << 32 | x1 << 16 | y1


@inlined
def unpack(key: int) -> Box:
    """The inverse of `pack`."""
    return key >> 48, key >> 32 & 0xFFFF, key >> 16 & 0xFFFF, key & 0xFFFF


@inlined
def exceeds_iou(avoid: np.ndarray, first: int, last: int, max_iou: float, core: Box, hull: Box) -> bool:
    """Whether every box that holds `core` and lies in `hull` overlaps one of avoid[first:last] too much."""
    for row in range(first, last):
        x0, y0, x1, y1 = avoid[row, 0], avoid[row, 1], avoid[row, 2], avoid[row, 3]
        across, down = min(x1, core[2]) - max(x0, core[0]), min(y1, core[3]) - max(y0, core[1])
        if across > 0 and down > 0:
            shared = across * down
            union = (hull[2] - hull[0]) * (hull[3] - hull[1]) + (x1 - x0) * (y1 - y0) - shared
            if shared / union > max_iou:
                return True
    return False


@inlined
def leaves(longest: int) -> int:
    """How many leaves a full binary tree needs for the lengths 1 to `longest`."""
    count = 2
    while count < longest:
        count *= 2
    return count
