"""How many images go into a block."""

import math

DEEP_BLOCK = 256
_CLASSICAL_BLOCK = 1536  # whose maps and words take at most 150 MB
_FULL_BLOCK_CELLS = 64  # where a deep block's features take 200 MB
_FEWEST_BLOCKS = 32
_SMALLEST_BLOCK = 16
_SMALLEST_ADDITION = 128  # to a large collection, so that many nights leave few files


def largest_block(deep_cells: int | None) -> int:
    """What fits in memory. `deep_cells` is None for classical features, and 0 for a grid yet to be chosen."""
    if deep_cells is None:
        return _CLASSICAL_BLOCK
    return DEEP_BLOCK * _FULL_BLOCK_CELLS**2 // max(deep_cells, _FULL_BLOCK_CELLS) ** 2


def block_size(new: int, total: int, deep_cells: int | None) -> int:
    """Enough blocks to share a few `new` images among workers."""
    least = max(_SMALLEST_BLOCK, min(_SMALLEST_ADDITION, total // _FEWEST_BLOCKS))
    return min(largest_block(deep_cells), max(least, math.ceil(new / _FEWEST_BLOCKS)))
