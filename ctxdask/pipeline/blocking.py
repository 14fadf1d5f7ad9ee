"""How many images go into a block."""

import math

DEEP_BLOCK = 256  # any block may hold so many, as in format 1
_CLASSICAL_BLOCK = 1536
# The grids at which a block's features take 200 MB, and the finest that a job chooses itself.
_DEEP_CELLS, _CLASSICAL_CELLS = 64, 96
_FEWEST_BLOCKS = 32
_SMALLEST_BLOCK = 16
_SMALLEST_ADDITION = 128  # to a large collection, so that many nights leave few files


def largest_block(deep: bool, cells: int | None) -> int:
    """What fits in a worker's memory."""
    images, full = (DEEP_BLOCK, _DEEP_CELLS) if deep else (_CLASSICAL_BLOCK, _CLASSICAL_CELLS)
    return images * full**2 // max(cells or 0, full) ** 2


def block_size(new: int, total: int, largest: int) -> int:
    """Enough blocks to share a few `new` images among workers."""
    least = max(_SMALLEST_BLOCK, min(_SMALLEST_ADDITION, total // _FEWEST_BLOCKS))
    return min(largest, max(least, math.ceil(new / _FEWEST_BLOCKS)))
