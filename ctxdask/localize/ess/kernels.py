"""The compiled branch and bound. A set of boxes is stored as the lowest and highest of each coordinate."""

import heapq

import numpy as np

from ctxdask.core.jit import borrowed, inlined, kernel
from ctxdask.core.simd import LANES, load, store
from ctxdask.localize.maxbox.constraints import LOWEST, NOTHING, Box, exceeds_iou, leaves, pack, unpack
from ctxdask.localize.maxbox.integral import ORIGIN, ring_reach

_TERMS = 4  # integral images, interleaved: for the largest and smallest box, and the same for the outer box


@kernel
def bound_tables(sums: np.ndarray, w: int, sizes: np.ndarray) -> np.ndarray:
    """One map's integral images for the bound, then a binary tree in each direction of its size scores."""
    layers, rows, stride = sums.shape
    tall, wide = tree_shape(sizes)
    start = rows * (w + 1) * _TERMS
    tables = np.zeros(start + 4 * tall * wide)
    cells = np.zeros((2, stride))
    for y in range(1, rows):
        for layer in range(layers):
            for x in range(0, w, LANES):
                at = (layer * rows + y) * stride + ORIGIN + x
                right, left = load(sums, at + 1) - load(sums, at + 1 - stride), load(sums, at)
                store(cells, layer * stride + x, right - (left - load(sums, at - stride)))
        above, row = tables[((y - 1) * (w + 1) + 1) * _TERMS :], tables[(y * (w + 1) + 1) * _TERMS :]
        box_max = box_min = outer_max = outer_min = 0.0
        for x in range(w):
            box, ring = cells[0, x] + cells[1, x], cells[1, x]
            box_max += max(box, 0.0) - min(ring, 0.0)
            box_min += min(box, 0.0) - max(ring, 0.0)
            outer_max += max(ring, 0.0)
            outer_min += min(ring, 0.0)
            for term, total in enumerate((box_max, box_min, outer_max, outer_min)):
                row[x * _TERMS + term] = above[x * _TERMS + term] + total
    tree = tables[start:].reshape(2 * tall, 2 * wide)
    for y in range(tall):
        for x in range(wide):
            tree[tall + y, wide + x] = sizes[y + 1, x + 1] if y + 1 < rows and x < w else -np.inf
        for x in range(wide - 1, 0, -1):
            tree[tall + y, x] = max(tree[tall + y, 2 * x], tree[tall + y, 2 * x + 1])
    for y in range(tall - 1, 0, -1):
        for x in range(2 * wide):
            tree[y, x] = max(tree[2 * y, x], tree[2 * y + 1, x])
    return tables


@inlined
def tree_shape(sizes: np.ndarray) -> tuple[int, int]:
    """How many leaves the size tree has for heights and for widths."""
    return (leaves(sizes.shape[0] - 1), leaves(sizes.shape[1] - 1)) if sizes.size else (0, 0)


@inlined
def _sum(tables: np.ndarray, start: int, columns: int, x0: int, y0: int, x1: int, y1: int) -> float:
    if x0 >= x1 or y0 >= y1:
        return 0.0
    top, bottom = np.uint64(start + y0 * columns * _TERMS), np.uint64(start + y1 * columns * _TERMS)
    left, right = np.uint64(x0 * _TERMS), np.uint64(x1 * _TERMS)
    return (tables[bottom + right] - tables[top + right]) - (tables[bottom + left] - tables[top + left])


@inlined
def _best_size(tables: np.ndarray, start: int, tall: int, wide: int, least: tuple, most: tuple) -> float:
    """At least the best score of the (height, width) from `least` to `most`; exact if these are equal."""
    y0, y1, x0, x1 = tall + least[0] - 1, tall + most[0] - 1, wide + least[1] - 1, wide + most[1] - 1
    while y1 - y0 > 1:
        y0, y1 = y0 >> 1, y1 >> 1
    while x1 - x0 > 1:
        x0, x1 = x0 >> 1, x1 >> 1
    top, bottom = start + y0 * 2 * wide, start + y1 * 2 * wide
    return max(tables[top + x0], tables[top + x1], tables[bottom + x0], tables[bottom + x1])


@inlined
def _bound(tables: np.ndarray, layout: np.ndarray, image: int, theta: float, low: Box, high: Box) -> float:
    """The paper's bound. With B the box weights, R the ring's, and + and - their signed parts, it is

    B+(box_max) + B-(box_min) + R+(outer_max) - R+(box_min) + R-(outer_min) - R-(box_max).
    """
    h, w, start = layout[image, 0], layout[image, 1], layout[image, 2]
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
    tall, wide = layout[image, 5], layout[image, 6]
    if tall:
        total += _best_size(tables, start + (h + 1) * (w + 1) * _TERMS, tall, wide, least, most)
    return total


@inlined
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

    A row of `layout` is a map's height, width, start in `tables`, first and last row in `avoid`, and
    `tree_shape`. A row of `numbers` is its theta, offset and largest IoU. After each box, its map is searched
    afresh.
    """
    tables, avoid, layout, numbers = borrowed(tables), borrowed(avoid), borrowed(layout), borrowed(numbers)
    count = len(layout)
    taken, split = np.zeros(count, np.int64), np.zeros(count, np.bool_)
    best, best_key = np.full(count, LOWEST), np.full(count, NOTHING)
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
        theta, offset, max_iou = numbers[image, 0], numbers[image, 1], numbers[image, 2]
        first, last = layout[image, 3], layout[image, 4] + turn
        if turn < taken[image] or -loss < floor or (cost, low) > (-best[image], best_key[image]):
            pass
        elif low == high == best_key[image]:
            found.append((-loss, image, low))
            avoid[last, 0], avoid[last, 1], avoid[last, 2], avoid[last, 3] = unpack(low)
            taken[image], best[image], best_key[image] = turn + 1, LOWEST, NOTHING
            if turn + 1 < per_image:
                heapq.heappush(queue, _root(tables, layout, numbers, image, turn + 1))
        else:
            split[image] = True
            deep, depth = len(queue) >= max_queue, len(stack)
            for part_low, part_high in _halves(low, high) if low < high else ((low, high), (low, high)):
                least, most = unpack(part_low), unpack(part_high)
                bound = _bound(tables, layout, image, theta, least, most)
                if offset + bound < floor or (-bound, part_low) >= (-best[image], best_key[image]):
                    continue
                core, hull = (most[0], most[1], least[2], least[3]), (least[0], least[1], most[2], most[3])
                if first < last and exceeds_iou(avoid, first, last, max_iou, core, hull):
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


@inlined
def _root(tables: np.ndarray, layout: np.ndarray, numbers: np.ndarray, image: int, turn: int) -> tuple:
    """The queue's entry for all boxes of a map."""
    h, w = layout[image, 0], layout[image, 1]
    low, high = (0, 0, 1, 1), (w - 1, h - 1, w, h)
    bound = _bound(tables, layout, image, numbers[image, 0], low, high)
    return -(numbers[image, 1] + bound), image, -bound, pack(*low), pack(*high), turn
