"""The fastest exact search of one map: bounds on strips of columns, and a vectorised sweep of the rest."""

import math

import numpy as np

from ctxdask.localize import sweep_kernels
from ctxdask.localize.box_sums import BoxSums, unpack
from ctxdask.localize.limits import NO_LIMITS, Box, Limits

__all__ = ["Limits", "Sweep", "best_above", "upper_bound"]


class Sweep:
    """One map under one set of limits. Its sums and bounds are worked out once, for any number of calls."""

    def __init__(
        self, box_weights: np.ndarray, ring_weights: np.ndarray | None, theta: float,
        limits: Limits = NO_LIMITS,
    ) -> None:  # fmt: skip
        self._map = BoxSums(box_weights, ring_weights, theta)
        self._limits = limits
        self._sizes = limits.size_table(self._map.height, self._map.width)

    def upper_bound(self) -> float:
        """A score that no allowed box exceeds."""
        found = self.best(1)
        return found[0][0] if found else -math.inf

    def best(self, count: int = 1, floor: float = -math.inf, offset: float = 0.0) -> list[tuple[float, Box]]:
        """Up to `count` of (offset + score, box) that reach `floor`, best first.

        Each is the best box whose IoU with every earlier one is at most the limits' `max_iou`.
        """
        found: list[tuple[float, Box]] = []
        avoid = self._limits.avoided()
        own_floor = floor - offset - 1e-15 * (abs(floor) + abs(offset))
        while len(found) < count:
            score, key = sweep_kernels.search(
                self._map.sums, self._map.theta, self._sizes, avoid, float(self._limits.max_iou), own_floor
            )
            if key == 2**63 - 1 or offset + score < floor:
                break
            found.append((offset + score, unpack(key)))
            avoid = np.vstack([avoid, found[-1][1]])
        return found


def best_above(
    box_weights: np.ndarray, ring_weights: np.ndarray | None, theta: float, floor: float = -math.inf,
    limits: Limits = NO_LIMITS,
) -> tuple[float, Box] | None:  # fmt: skip
    """The best allowed (score, box), or None if none scores at least `floor`."""
    found = Sweep(box_weights, ring_weights, theta, limits).best(1, floor)
    return found[0] if found else None


def upper_bound(
    box_weights: np.ndarray, ring_weights: np.ndarray | None, theta: float, limits: Limits = NO_LIMITS
) -> float:
    """A score that no allowed box exceeds. To search the map afterwards, keep a `Sweep` instead."""
    return Sweep(box_weights, ring_weights, theta, limits).upper_bound()
