"""Upper bounds on sets of boxes, sixteen left edges at a time, in int16.

A `Strips` is the boxes with sixteen neighbouring left edges and a range of widths. Their top and bottom edges
come in blocks of four: tops ``4 * block + (0 to 3)`` with bottoms ``4 * (block + gap) + (1 to 4)``.
"""

from typing import Any

import numpy as np

from ctxdask.core.jit import inlined, kernel
from ctxdask.core.simd import SHORT_LANES, broadcast, load, reduce_max, store
from ctxdask.localize.maxbox.constraints import leaves
from ctxdask.localize.maxbox.integral import ORIGIN, ring_reach

Strips = tuple[int, int, int]  # the first left edge, the least width, and the greatest
Rows = tuple[int, int, int, int]  # outer top, top, bottom, outer bottom

BLOCK = 4
SLACK = 9  # units by which the rounding of sixteen corners can lower a bound
LEAST, MOST = -(2**15), 2**15 - 1
_CAPS = np.repeat(np.array([MOST, LEAST], np.int16), SHORT_LANES)
_ROW = SHORT_LANES


@kernel
def size_tree(sizes: np.ndarray) -> np.ndarray:
    """For each gap, a binary tree over widths whose nodes hold the highest size score below them."""
    h, w = sizes.shape[0] - 1, sizes.shape[1] - 1
    count = leaves(w)
    tree = np.empty(((h + BLOCK - 1) // BLOCK, 2 * count))
    for gap in range(len(tree)):
        best = tree[gap, count:]
        for x in range(count):
            best[x] = -np.inf
        for height in range(max(BLOCK * gap - 2, 1), min(BLOCK * gap + BLOCK, h) + 1):
            row = sizes[height, 1:]
            for x in range(w):
                best[x] = max(best[x], row[x])
        for node in range(count - 1, 0, -1):
            tree[gap, node] = max(tree[gap, 2 * node], tree[gap, 2 * node + 1])
    return tree


@inlined
def _edges(signed: np.ndarray, table: int, w: int, theta: float, x: int, width: int) -> tuple[int, int]:
    """Where in the top row of ``signed[table]`` these strips, or their outer strips, begin and end."""
    start, reach = table * signed.shape[1] * signed.shape[2] + ORIGIN, table // 2 * ring_reach(theta, width)
    return start + max(x - reach, -ORIGIN), start + min(x + width + reach, w)


@inlined
def gains_bound(signed: np.ndarray, w: int, theta: float, strips: Strips) -> int:
    """A loose bound, in quantised units, that needs no `profile`: the sum of all positive weights."""
    last_row, gains = (signed.shape[1] - 1) * signed.shape[2], broadcast(np.int16(0))
    for table in range(0, len(signed), 2):
        left, right = _edges(signed, table, w, theta, strips[0], strips[2])
        gains = gains + (load(signed, last_row + right) - load(signed, last_row + left))
    return reduce_max(gains) + SLACK


@inlined
def profile(signed: np.ndarray, w: int, theta: float, strips: Strips, work: np.ndarray) -> None:
    """Sum the strips from the top down, and keep the extremes of each four rows at ``h + last row``.

    A row counts its positive weights in the widest strip and its negative ones in the narrowest. `work`
    starts as zeros. Its five parts take the most and the least of the inner sums, the same of the outer sums,
    and, for a single width, both sums themselves.
    """
    x, narrow, wide = strips
    layers, rows, stride = signed.shape
    part = work.shape[1] * _ROW
    for layer in range(layers // 2):
        far_left, far_right = _edges(signed, 2 * layer, w, theta, x, wide)
        near_left, near_right = _edges(signed, 2 * layer + 1, w, theta, x, narrow)
        out = 2 * layer * part + (rows - 1) * _ROW
        total = last = high_1 = high_2 = low_1 = low_2 = broadcast(np.int16(0))
        for y in range(1, rows + BLOCK - 1):
            if y < rows:
                at = y * stride
                total = load(signed, at + far_right) - load(signed, at + far_left)
                total = total + (load(signed, at + near_right) - load(signed, at + near_left))
            if narrow == wide:
                store(work, 4 * part + (layer * (rows + BLOCK) + y) * _ROW, total)
            high, low = max(total, last), min(total, last)
            store(work, out + y * _ROW, max(high, high_2))
            store(work, out + part + y * _ROW, min(low, low_2))
            last, high_2, high_1, low_2, low_1 = total, high_1, high, low_1, low
        for y in range(layer * min(ring_reach(theta, rows + BLOCK), rows)):  # the ring stops at the edge
            store(work, out + (rows + BLOCK - 1 + y) * _ROW, total)


@inlined
def reaches(theta: float, h: int, gap: int) -> tuple[int, int]:
    """The least and the most rows that the ring reaches at this gap."""
    least, most = ring_reach(theta, max(BLOCK * gap - 2, 1)), ring_reach(theta, BLOCK * gap + BLOCK)
    return min(least, h), min(most, h)


@inlined
def _pair_bound(work: np.ndarray, top: int, bottom: int, near: int, far: int) -> Any:
    """The bound for the four tops and four bottoms that end at these rows of `work`."""
    part, play = work.shape[1] * _ROW, (far - near) * _ROW
    above, below = 3 * part + (top - near) * _ROW, 2 * part + (bottom + far) * _ROW
    high = max(load(work, below), load(work, below - play))
    low = min(load(work, above), load(work, above - play))
    back = BLOCK * _ROW
    while back < play:
        high, low = max(high, load(work, below - back)), min(low, load(work, above - back))
        back += BLOCK * _ROW
    return (load(work, bottom * _ROW) - load(work, part + top * _ROW)) + (high - low)


@inlined
def block_bound(work: np.ndarray, h: int, block: int, gap: int, near: int, far: int) -> Any:
    """In each lane, the bound on one block of tops and one of bottoms, given their `reaches`."""
    top = h + BLOCK * block
    if gap:
        return _pair_bound(work, top + BLOCK - 1, top + BLOCK * gap + BLOCK, near, far)
    # Top by top, or boxes that end above their tops would count, and score well on negative weights.
    most = broadcast(np.int16(LEAST))
    for row in range(top, min(top + BLOCK, 2 * h)):
        most = max(most, _pair_bound(work, row, row + BLOCK, near, far))
    return most


@inlined
def rough_scores(work: np.ndarray, h: int, rows: Rows) -> Any:
    """In each lane of a single width, one box's score to within SLACK units."""
    inner = 4 * work.shape[1]
    outer = inner + h + 1 + BLOCK
    box = load(work, (inner + rows[2]) * _ROW) - load(work, (inner + rows[1]) * _ROW)
    return box + (load(work, (outer + rows[3]) * _ROW) - load(work, (outer + rows[0]) * _ROW))


@inlined
def inside(bounds: Any, w: int, strips: Strips) -> Any:
    """The bounds, with LEAST in the lanes whose strips do not fit in the map."""
    return min(bounds, load(_CAPS, max(SHORT_LANES - (w + 1 - strips[0] - strips[1]), 0)))


@inlined
def gap_bound(work: np.ndarray, h: int, w: int, theta: float, strips: Strips, gap: int) -> int:
    """The bound, in units, on all blocks with this gap."""
    near, far = reaches(theta, h, gap)
    most = broadcast(np.int16(LEAST))
    for block in range((h + BLOCK - 1) // BLOCK - gap):
        most = max(most, block_bound(work, h, block, gap, near, far))
    return reduce_max(inside(most, w, strips)) + SLACK
