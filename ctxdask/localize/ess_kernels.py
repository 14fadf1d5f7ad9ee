"""The compiled branch and bound. A set of boxes is two boxes: the least and the most of each coordinate."""

import heapq

import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.localize.box_sums import PAD, pack, ring_reach, too_close, unpack
from ctxdask.localize.limits import Box

_TERMS = 4  # integral images, interleaved: for the largest and smallest box, and the same for the outer box
_LOWEST = -np.finfo(np.float64).max


@kernel
def _leaves(side: int) -> int:
    """The power of two that holds the lengths 0 to `side`."""
    count = 2
    while count <= side:
        count *= 2
    return count


@kernel
def bound_tables(sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """One map's integral images for the bound, then a binary tree in each direction of its size scores."""
    rows, columns = sizes.shape
    tall, wide = _leaves(rows - 1), _leaves(columns - 1)
    start = rows * columns * _TERMS
    tables = np.zeros(start + 4 * tall * wide)
    for y in range(1, rows):
        box_max = box_min = outer_max = outer_min = 0.0
        for x in range(1, columns):
            ring = _cell(sums, 1, y, PAD + x) if len(sums) == 2 else 0.0
            box = _cell(sums, 0, y, PAD + x) + ring
            box_max += max(box, 0.0) - min(ring, 0.0)
            box_min += min(box, 0.0) - max(ring, 0.0)
            outer_max += max(ring, 0.0)
            outer_min += min(ring, 0.0)
            for term, total in enumerate((box_max, box_min, outer_max, outer_min)):
                at = (y * columns + x) * _TERMS + term
                tables[at] = tables[at - columns * _TERMS] + total
    tree = tables[start:].reshape(2 * tall, 2 * wide)
    for y in range(tall):
        for x in range(wide):
            tree[tall + y, wide + x] = sizes[y, x] if y < rows and x < columns else -np.inf
        for x in range(wide - 1, 0, -1):
            tree[tall + y, x] = max(tree[tall + y, 2 * x], tree[tall + y, 2 * x + 1])
    for y in range(tall - 1, 0, -1):
        for x in range(2 * wide):
            tree[y, x] = max(tree[2 * y, x], tree[2 * y + 1, x])
    return tables


@kernel
def _cell(sums: np.ndarray, layer: int, y: int, x: int) -> float:
    return (sums[layer, y, x] - sums[layer, y - 1, x]) - (sums[layer, y, x - 1] - sums[layer, y - 1, x - 1])


@kernel
def _sum(tables: np.ndarray, start: int, columns: int, x0: int, y0: int, x1: int, y1: int) -> float:
    if x0 >= x1 or y0 >= y1:
        return 0.0
    top, bottom = start + y0 * columns * _TERMS, start + y1 * columns * _TERMS
    left, right = x0 * _TERMS, x1 * _TERMS
    return (tables[bottom + right] - tables[top + right]) - (tables[bottom + left] - tables[top + left])


@kernel
def _best_size(tables: np.ndarray, start: int, h: int, w: int, least: tuple, most: tuple) -> float:
    """At least the best score of the (height, width) from `least` to `most`; exact if these are equal."""
    tall, wide = _leaves(h), _leaves(w)
    y0, y1, x0, x1 = tall + least[0], tall + most[0], wide + least[1], wide + most[1]
    while y1 - y0 > 1:
        y0, y1 = y0 >> 1, y1 >> 1
    while x1 - x0 > 1:
        x0, x1 = x0 >> 1, x1 >> 1
    top, bottom = start + y0 * 2 * wide, start + y1 * 2 * wide
    return max(tables[top + x0], tables[top + x1], tables[bottom + x0], tables[bottom + x1])


@kernel
def _bound(tables: np.ndarray, start: int, h: int, w: int, theta: float, low: Box, high: Box) -> float:
    """The paper's bound. With B the box weights, R the ring's, and + and - their signed parts, it is

    B+(box_max) + B-(box_min) + R+(outer_max) - R+(box_min) + R-(outer_min) - R-(box_max).
    """
    most = high[3] - low[1], high[2] - low[0]
    if most[0] < 1 or most[1] < 1:
        return -np.inf
    least = max(low[3] - high[1], 1), max(low[2] - high[0], 1)
    total = _sum(tables, start, w + 1, low[0], low[1], high[2], high[3])
    total += _sum(tables, start + 1, w + 1, high[0], high[1], low[2], low[3])
    down, across = ring_reach(theta, most[0]), ring_reach(theta, most[1])
    x0, y0 = max(low[0] - across, 0), max(low[1] - down, 0)
    total += _sum(tables, start + 2, w + 1, x0, y0, min(high[2] + across, w), min(high[3] + down, h))
    down, across = ring_reach(theta, least[0]), ring_reach(theta, least[1])
    x0, y0 = max(high[0] - across, 0), max(high[1] - down, 0)
    total += _sum(tables, start + 3, w + 1, x0, y0, min(low[2] + across, w), min(low[3] + down, h))
    return total + _best_size(tables, start + (h + 1) * (w + 1) * _TERMS, h, w, least, most)


@kernel
def _halves(low: int, high: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Split a packed set in the middle of its longest interval."""
    longest = shift = 0
    for place in (48, 32, 16, 0):
        length = (high - low) >> place & 0xFFFF
        if length > longest:
            longest, shift = length, place
    half = longest // 2
    return (low, high - (longest - half << shift)), (low + (half + 1 << shift), high)


@kernel
def search(
    tables: np.ndarray, avoid: np.ndarray, layout: np.ndarray, numbers: np.ndarray, top: int,
    per_image: int, floor: float, max_queue: int,
) -> tuple[list[tuple[float, int, int]], int]:  # fmt: skip
    """The best (offset + score, map, packed box), and how many maps were never split.

    A row of `layout` is a map's height, width, start in `tables`, and first and last row in `avoid`. A row
    of `numbers` is its theta, offset and largest IoU. After each box, its map is searched afresh.
    """
    count = len(layout)
    taken, split = np.zeros(count, np.int64), np.zeros(count, np.bool_)
    best, best_key = np.full(count, _LOWEST), np.full(count, 2**63 - 1)
    found = [(0.0, 0, 0) for _ in range(0)]
    # Entries are (-total, map, -bound, low, high, boxes taken before), so the least comes first.
    queue = [(0.0, 0, 0.0, 0, 0, 0) for _ in range(0)]
    stack = queue.copy()
    for image in range(count if per_image > 0 else 0):
        queue.append(_root(tables, layout, numbers, image, 0))
    heapq.heapify(queue)
    improved = False
    while len(found) < top and (stack or queue):
        loss, image, cost, low, high, turn = stack.pop() if stack else heapq.heappop(queue)
        h, w, start, first = layout[image, 0], layout[image, 1], layout[image, 2], layout[image, 3]
        theta, offset, max_iou = numbers[image, 0], numbers[image, 1], numbers[image, 2]
        last = layout[image, 4] + turn
        if turn < taken[image] or -loss < floor or (cost, low) > (-best[image], best_key[image]):
            pass
        elif low == high == best_key[image]:
            found.append((-loss, image, low))
            avoid[last, 0], avoid[last, 1], avoid[last, 2], avoid[last, 3] = unpack(low)
            taken[image], best[image], best_key[image] = turn + 1, _LOWEST, 2**63 - 1
            if turn + 1 < per_image:
                heapq.heappush(queue, _root(tables, layout, numbers, image, turn + 1))
        else:
            split[image] = True
            deep, depth = len(queue) >= max_queue, len(stack)
            for part_low, part_high in _halves(low, high) if low < high else ((low, high), (low, high)):
                least, most = unpack(part_low), unpack(part_high)
                bound = _bound(tables, start, h, w, theta, least, most)
                if offset + bound < floor or (-bound, part_low) >= (-best[image], best_key[image]):
                    continue
                core, hull = (most[0], most[1], least[2], least[3]), (least[0], least[1], most[2], most[3])
                if first < last and too_close(avoid, first, last, max_iou, core, hull):
                    continue
                entry = (-(offset + bound), image, -bound, part_low, part_high, turn)
                if part_low == part_high:
                    best[image], best_key[image], improved = bound, part_low, True
                elif deep:
                    stack.append(entry)
                else:
                    heapq.heappush(queue, entry)
            if len(stack) == depth + 2 and stack[-2][2] <= stack[-1][2]:
                stack[-2], stack[-1] = stack[-1], stack[-2]
        if improved and not stack:
            key, improved = best_key[image], False
            heapq.heappush(queue, (-(offset + best[image]), image, -best[image], key, key, turn))
    return found, count - split.sum()


@kernel
def _root(tables: np.ndarray, layout: np.ndarray, numbers: np.ndarray, image: int, turn: int) -> tuple:
    """The queue's entry for all boxes of a map."""
    h, w = layout[image, 0], layout[image, 1]
    low, high = (0, 0, 1, 1), (w - 1, h - 1, w, h)
    bound = _bound(tables, layout[image, 2], h, w, numbers[image, 0], low, high)
    return -(numbers[image, 1] + bound), image, -bound, pack(*low), pack(*high), turn
