"""Integral images in which every sum is exact, so that every search method gives a box the same score."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.core.errors import InputError
from ctxdask.core.jit import inlined, kernel
from ctxdask.core.simd import (
    LANES,
    SHORT_LANES,
    broadcast,
    load,
    masked_load,
    padded,
    prefix_sum,
    reduce_add,
    store,
    store_truncated,
)
from ctxdask.localize.maxbox.constraints import MAX_SIDE, NO_TABLE

ORIGIN = SHORT_LANES - 1  # the column of x = 0; edge values repeat on both sides, so loads may overrun
_UNITS = 32_000  # the total weight in quantised units, so that the bounds' sums fit in int16
_MAX_MASS = 1e290
NOT_FINITE = f"weights must be finite, with no NaN, and their magnitudes must sum to less than {_MAX_MASS:g}"


def check_maps(
    box_weights: ArrayLike, ring_weights: ArrayLike | None, theta: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Validate the arguments and convert them for the kernels. A missing ring becomes an empty map."""
    box = _as_map(box_weights, "box_weights")
    ring = NO_TABLE if ring_weights is None else _as_map(ring_weights, "ring_weights")
    if ring_weights is not None and ring.shape != box.shape:
        raise InputError(f"ring_weights has shape {ring.shape}, but box_weights has {box.shape}")
    if not theta >= 0:
        raise InputError(f"theta must be 0 or more, not {theta}")
    return box, ring, float(theta)


def _as_map(weights: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.ascontiguousarray(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an (h, w) array of numbers: {error}") from None
    shape = array.shape
    if len(shape) != 2 or not (0 < shape[0] <= MAX_SIDE and 0 < shape[1] <= MAX_SIDE):
        raise InputError(f"{name} must be an (h, w) array, 1 to {MAX_SIDE} a side, not {np.shape(weights)}")
    return array if array.flags.writeable else array.copy()  # numba compiles again for read-only arrays


def integral_images(
    box: np.ndarray, ring: np.ndarray, *, bounds: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """The result of `integrate_kernel`. Raises InputError if a weight is not finite."""
    tables = integrate_kernel(box, ring, bounds)
    if tables[2] < 0:
        raise InputError(NOT_FINITE)
    return tables


@kernel
def integrate_kernel(box: np.ndarray, ring: np.ndarray, bounds: bool) -> tuple[np.ndarray, np.ndarray, float]:
    """Integral images `sums` and `signed`, and the latter's `unit`, which is -1 if a weight is not finite.

    ``sums[0]`` integrates box minus ring weights and ``sums[1]``, if there is a ring, the ring weights: a
    box scores the first over itself plus the second over its outer box. Weights are first rounded to 50 bits
    below the power of two that exceeds their mass, the sum of ``|box| + 2 |ring|``.

    With `bounds`, `signed` splits each of those into its positive and negative weights, in whole units.
    """
    (h, w), layers = box.shape, 2 if ring.size else 1
    end = SHORT_LANES + padded(w, LANES)
    stride = padded(w + 2 * SHORT_LANES, SHORT_LANES)
    sums, gains_above = np.empty((layers, h + 1, stride)), np.empty((1, 1, stride))
    signed = np.empty((2 * layers * bounds, h + 1, stride), np.int16)
    mass = _magnitude(box) + 2 * _magnitude(ring)
    if not mass < _MAX_MASS:
        return sums, signed, -1.0
    plane, least = (h + 1) * stride, max(mass, 1 / _MAX_MASS)
    zero, per_unit = broadcast(0.0), broadcast(_UNITS / least)
    rounder = broadcast(math.ldexp(6.0, math.frexp(least)[1]))  # adding it drops a weight's lower bits
    for layer in range(layers):
        for x in range(0, stride, LANES):
            store(sums, layer * plane + x, zero)
            store(gains_above, x, zero)
        weights, less_ring = ring if layer else box, layer + 1 < layers
        for y in range(h):
            row, across, gains, last = layer * plane + (y + 1) * stride, zero, zero, zero
            for x in range(SHORT_LANES, end, LANES):
                at, left = y * w + x - SHORT_LANES, w + SHORT_LANES - x
                values = masked_load(weights, at, left) + rounder
                values = values - (masked_load(ring, at, left) + rounder if less_ring else rounder)
                across = prefix_sum(values, across)
                last = load(sums, row + x - stride) + across
                store(sums, row + x, last)
                if bounds:
                    gains = prefix_sum(max(values, zero), gains)
                    positive = load(gains_above, x) + gains
                    store(gains_above, x, positive)
                    store_truncated(signed, row + x + layer * plane, positive * per_unit)
                    store_truncated(signed, row + x + layer * plane + plane, (last - positive) * per_unit)
            store(sums, row + LANES, zero)
            store(sums, row + end, prefix_sum(zero, last))
    _fill_edges(signed, end)
    return sums, signed, least / _UNITS if mass else 0.0


@inlined
def _magnitude(weights: np.ndarray) -> float:
    zero = first = second = broadcast(0.0)
    for at in range(0, weights.size - LANES + 1, LANES):
        first, second = second + _absolute(load(weights, at)), first
    rest = weights.size % LANES
    last = masked_load(weights, weights.size - rest, rest) if rest else zero
    return reduce_add(first + second + _absolute(last))


@inlined
def _absolute(lanes: Any) -> Any:
    return max(broadcast(0.0) - lanes, lanes)


@inlined
def _fill_edges(signed: np.ndarray, end: int) -> None:
    layers, rows, stride = signed.shape
    for layer in range(layers):
        for x in range(0, stride, SHORT_LANES):
            store(signed, layer * rows * stride + x, broadcast(np.int16(0)))
        for y in range(1, rows):
            store(signed, (layer * rows + y) * stride, broadcast(np.int16(0)))
            store(signed, (layer * rows + y) * stride + end, broadcast(signed[layer, y, end - 1]))


@inlined
def ring_reach(theta: float, side: int) -> int:
    """How many cells the ring reaches past a side of this length."""
    return int(min(theta * side + 0.5, MAX_SIDE))


@kernel
def summed_score(
    box: np.ndarray, ring: np.ndarray, theta: float, x0: int, y0: int, x1: int, y1: int
) -> float:
    """One box's score, summed from the unrounded weights so that a small score keeps its precision."""
    (h, w), across, down = box.shape, ring_reach(theta, x1 - x0), ring_reach(theta, y1 - y0)
    left, right, lanes = max(x0 - across, 0), min(x1 + across, w), broadcast(0.0)
    for y in range(y0, y1):
        lanes = lanes + _run(box, y * w + x0, y * w + x1)
    for y in range(max(y0 - down, 0), min(y1 + down, h) if ring.size else 0):
        gap = x1 - x0 if y0 <= y < y1 else 0
        lanes = lanes + (_run(ring, y * w + left, y * w + x0) + _run(ring, y * w + x0 + gap, y * w + right))
    return reduce_add(lanes)


@inlined
def _run(weights: np.ndarray, start: int, stop: int) -> Any:
    lanes = broadcast(0.0)
    for at in range(start, stop, LANES):
        lanes = lanes + masked_load(weights, at, stop - at)
    return lanes
