"""The best box of one weight map."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.core.errors import InputError
from ctxdask.localize import ess, sweep
from ctxdask.localize.limits import Box


def best_box(
    box_weights: ArrayLike, ring_weights: ArrayLike | None = None, theta: float = 1 / math.sqrt(2),
    method: str = "auto",
) -> tuple[float, Box]:  # fmt: skip
    """The (score, (x0, y0, x1, y1)) of the best box of at least one cell in two (h, w) arrays."""
    if method not in ("auto", "ess"):
        raise InputError(f"method must be 'auto' or 'ess', not {method!r}")
    box = np.asarray(box_weights)
    ring = None if ring_weights is None else np.asarray(ring_weights)
    return (ess if method == "ess" else sweep).best_above(box, ring, theta)
