"""The best box of one weight map."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ctxdask.core.errors import InputError
from ctxdask.core.jit import kernel
from ctxdask.localize import ess
from ctxdask.localize.box_sums import NOT_FINITE, checked, integrate, summed_score
from ctxdask.localize.kadane import best_plain_box
from ctxdask.localize.limits import LOWEST, Box, unpack
from ctxdask.localize.sweep_kernels import search


def best_box(
    box_weights: ArrayLike, ring_weights: ArrayLike | None = None, theta: float = 1 / math.sqrt(2),
    method: str = "auto",
) -> tuple[float, Box]:  # fmt: skip
    """The (score, (x0, y0, x1, y1)) of the best box of at least one cell, given one or two (h, w) maps.

    A box scores the sum of `box_weights` inside it plus the sum of `ring_weights` in its ring, which reaches
    ``floor(theta * side + 0.5)`` cells past each side and stops at the map's edge. Of boxes that tie, the
    smallest (x0, y0, x1, y1) wins. `method` "ess" is the branch and bound of Blaschko and Lampert (2009),
    "Object localization with global and local context kernels"; "auto" gives the same result sooner.

    >>> best_box([[-1, 2, 3], [-4, 1, -9]])
    (5.0, (1, 0, 3, 1))
    """
    box, ring, theta = checked(box_weights, ring_weights, theta)
    if method == "ess":
        only_map = ess.WeightMap(box, None if ring_weights is None else ring, theta)
        corners = ess.top_boxes([only_map], 1).found[0][2]
        return summed_score(box, ring, theta, *corners), corners
    if method != "auto":
        raise InputError(f"method must be 'auto' or 'ess', not {method!r}")
    found = best_plain_box(box) if ring_weights is None else _best_ringed_box(box, ring, theta)
    if math.isnan(found[0]):
        raise InputError(NOT_FINITE)
    return found


@kernel
def _best_ringed_box(box: np.ndarray, ring: np.ndarray, theta: float) -> tuple[float, Box]:
    """In one call, since each costs a tenth of a search. The score is NaN if a weight is not finite."""
    sums, signed, unit = integrate(box, ring, True)
    if unit < 0:
        return math.nan, (0, 0, 0, 0)
    nothing = np.empty((0, 4))  # no size scores, and no box to avoid
    key = search(sums, signed, unit, box.shape[1], theta, nothing, nothing, nothing, 1.0, LOWEST, False)[1]
    x0, y0, x1, y1 = unpack(key)
    return summed_score(box, ring, theta, x0, y0, x1, y1), (x0, y0, x1, y1)
