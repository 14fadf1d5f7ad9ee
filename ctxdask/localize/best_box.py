"""The best box of one weight map."""

import math

from numpy.typing import ArrayLike

from ctxdask.core.errors import InputError
from ctxdask.localize import ess
from ctxdask.localize.box_sums import NOT_FINITE, checked, prepared, summed_score
from ctxdask.localize.kadane import best_plain_box
from ctxdask.localize.limits import LOWEST, NO_BOXES, NO_TABLE, Box, unpack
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
    elif method != "auto":
        raise InputError(f"method must be 'auto' or 'ess', not {method!r}")
    elif ring_weights is None:
        found = best_plain_box(box)
        if math.isnan(found[0]):
            raise InputError(NOT_FINITE)
        return found
    else:
        tables = prepared(box, ring, bounds=True)
        corners = unpack(
            search(*tables, box.shape[1], theta, NO_TABLE, NO_TABLE, NO_BOXES, 1.0, LOWEST, False)[1]
        )
    return summed_score(box, ring, theta, *corners), corners
