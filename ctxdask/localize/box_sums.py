"""Integral images in which every sum is exact, so that every method gives a box the very same score."""

import math

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.core.jit import kernel
from ctxdask.localize.lanes import LANES, load, spread, store
from ctxdask.localize.limits import Box

PAD = LANES  # columns that repeat each edge of an integral image, so that lanes may run past it
MAX_SIDE = 2**15 - 1  # so that a box fits in one integer
_MAX_MASS = 1e300
_NO_RING = np.empty((0, 0))


class BoxSums:
    """A box map and a ring map, prepared for any number of searches.

    ``sums[0]`` integrates box minus ring weights and ``sums[1]``, if there is a ring, the ring weights: a
    box scores the first over itself plus the second over its outer box. Weights are rounded to multiples
    of ``scale / 2**50``, where `scale` is the power of two above the sum of their magnitudes.
    """

    def __init__(self, box_weights: np.ndarray, ring_weights: np.ndarray | None, theta: float) -> None:
        self.box_weights = np.ascontiguousarray(box_weights, np.float64)
        self.ring_weights = _NO_RING
        shape = self.box_weights.shape
        if len(shape) != 2 or not (0 < shape[0] <= MAX_SIDE and 0 < shape[1] <= MAX_SIDE):
            raise InputError(f"box_weights must be an (h, w) array of 1 to {MAX_SIDE} a side, not {shape}")
        if ring_weights is not None:
            self.ring_weights = np.ascontiguousarray(ring_weights, np.float64)
            if self.ring_weights.shape != shape:
                raise InputError(f"ring_weights has shape {self.ring_weights.shape}, box_weights {shape}")
        if not theta >= 0:
            raise InputError(f"theta must be 0 or more, not {theta}")
        self.height, self.width = shape
        self.theta = float(theta)
        self.sums = np.empty((1 if ring_weights is None else 2, self.height + 1, self.width + 1 + 2 * PAD))
        self.scale = integrate(self.box_weights, self.ring_weights, self.sums)
        if not self.scale:
            raise InputError(f"weights must be finite, without NaN, and sum to less than {_MAX_MASS:g}")


@kernel
def _mass(weights: np.ndarray) -> float:
    """The sum of magnitudes, in an order that is the same on every machine."""
    flat = weights.ravel()
    whole = flat.size - flat.size % LANES
    zero = lanes = spread(0.0)
    for position in range(0, whole, LANES):
        values = load(flat, position)
        lanes = lanes + max(zero - values, values)
    parts = np.empty(LANES)
    store(parts, 0, lanes)
    total = 0.0
    for lane in range(LANES):
        total += parts[lane]
    for position in range(whole, flat.size):
        total += abs(flat[position])
    return total


@kernel
def integrate(box_weights: np.ndarray, ring_weights: np.ndarray, sums: np.ndarray) -> float:
    """Fill `sums` and return the scale, or 0 if the weights are not finite."""
    mass = _mass(box_weights) + 2 * _mass(ring_weights)
    if not mass < _MAX_MASS:
        return 0.0
    scale = math.ldexp(1.0, math.frexp(max(mass, 1 / _MAX_MASS))[1])
    rounder = 6 * scale  # its last bit is scale / 2**50
    height, width = box_weights.shape
    for layer in range(len(sums)):
        for x in range(sums.shape[2]):
            sums[layer, 0, x] = 0
        for y in range(height):
            total = 0.0
            for x in range(width):
                if len(sums) == 1:
                    total += (box_weights[y, x] + rounder) - rounder
                elif layer == 0:
                    total += (box_weights[y, x] + rounder) - (ring_weights[y, x] + rounder)
                else:
                    total += (ring_weights[y, x] + rounder) - rounder
                sums[layer, y + 1, PAD + 1 + x] = sums[layer, y, PAD + 1 + x] + total
            row = (layer * (height + 1) + y + 1) * sums.shape[2]
            sums[layer, y + 1, PAD] = 0
            store(sums, row, spread(0.0))
            store(sums, row + PAD + 1 + width, spread(sums[layer, y + 1, PAD + width]))
    return scale


@kernel
def ring_reach(theta: float, side: int) -> int:
    """How many cells the ring reaches past a side of this length."""
    return int(min(theta * side + 0.5, MAX_SIDE))


@kernel
def pack(x0: int, y0: int, x1: int, y1: int) -> int:
    """One integer that sorts as the box does."""
    return x0 << 48 | y0 << 32 | x1 << 16 | y1


@kernel
def unpack(key: int) -> Box:
    """The box that `pack` took."""
    return key >> 48, key >> 32 & 0xFFFF, key >> 16 & 0xFFFF, key & 0xFFFF


@kernel
def too_close(avoid: np.ndarray, first: int, last: int, max_iou: float, core: Box, hull: Box) -> bool:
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
