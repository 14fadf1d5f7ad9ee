"""Windowed attention, whose cost is linear in the number of cells.

A cell attends to its window, a margin around it, the special tokens, and a stratified sample of all other
cells. Each sampled cell is weighted by the number that it stands for, so the softmax's sums estimate those
over the whole grid, and features stay comparable across windows. The special tokens attend to every cell.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

WHOLE_ATTENTION_CELLS = 1600  # grids up to this size need no windows
_SIDE = 16
_MARGIN = 2
_SAMPLED = 200
# Irrational steps spread the sample within its strata, differently in each layer.
_STRATUM_STEP, _LAYER_STEP = (5**0.5 - 1) / 2, 2**0.5 - 1


class Windows(NamedTuple):
    """Token numbers, in which the special tokens come before the cells."""

    queries: np.ndarray  # (windows, queries)
    keys: np.ndarray  # (layers, windows, keys)
    bias: np.ndarray  # (keys,), added to the attention logits
    order: np.ndarray  # (cells,): each cell's position in the flattened `queries`


@lru_cache(maxsize=8)
def attention_windows(shape: tuple[int, int], special: int, layers: int) -> Windows:
    """Equal windows that cover a grid. They overlap where they do not divide it."""
    cells = shape[0] * shape[1]
    queries, near = (_cells(_spans(shape[0], m), _spans(shape[1], m), shape[1]) for m in (0, _MARGIN))
    order = np.empty(cells, np.int64)
    order[queries.ravel()] = np.arange(queries.size)
    others = cells - near.shape[1]
    count = min(_SAMPLED, others)
    strata = np.arange(count)
    offsets = (strata * _STRATUM_STEP + np.arange(layers)[:, None] * _LAYER_STEP) % 1
    picks = strata if count == others else ((strata + offsets) * others / count).astype(np.int64)
    keys = np.empty((layers, len(near), special + near.shape[1] + count), np.int64)
    first_far = special + near.shape[1]
    keys[..., :special], keys[..., special:first_far] = np.arange(special), near + special
    for window, taken in enumerate(near):
        keys[:, window, first_far:] = np.delete(np.arange(cells), taken)[picks] + special
    bias = np.zeros(keys.shape[-1], np.float32)
    bias[first_far:] = np.log(max(others, 1) / max(count, 1))
    return Windows(queries + special, keys, bias, order)


def _spans(length: int, margin: int) -> np.ndarray:
    """(windows, cells) along one axis. At a border the margin moves inwards, so all have one size."""
    count = -(-length // _SIDE)
    side = -(-length // count)
    starts = np.rint(np.linspace(0, length - side, count)).astype(np.int64)
    wide = min(length, side + 2 * margin)
    return np.clip(starts - margin, 0, length - wide)[:, None] + np.arange(wide)


def _cells(rows: np.ndarray, columns: np.ndarray, width: int) -> np.ndarray:
    return (rows[:, None, :, None] * width + columns[None, :, None, :]).reshape(len(rows) * len(columns), -1)
