"""The best box of one weight map."""

import math

from numpy.typing import ArrayLike

from ctxdask.core.errors import InputError
from ctxdask.localize import ess
from ctxdask.localize.maxbox.constraints import Box
from ctxdask.localize.maxbox.integral import NOT_FINITE, check_maps, summed_score
from ctxdask.localize.maxbox.kadane import best_plain_box
from ctxdask.localize.sweep.kernels import best_ringed_box


def best_box(
    box_weights: ArrayLike, ring_weights: ArrayLike | None = None, theta: float = 1 / math.sqrt(2),
    method: str = "auto",
) -> tuple[float, Box]:  # fmt: skip
    """The highest-scoring box of a weight map, found exactly.

    A box is at least one whole cell. It scores the sum of `box_weights` inside it plus the sum of
    `ring_weights` in the ring around it.

    Parameters
    ----------
    box_weights : array_like of shape (h, w)
        Finite numbers, at most 32,767 cells a side.
    ring_weights : array_like of shape (h, w), optional
        By default there is no ring.
    theta : float
        The ring reaches ``floor(theta * side + 0.5)`` cells past each side, and stops at the map's edge.
    method : {"auto", "ess"}
        "ess" is the branch and bound of Blaschko and Lampert (2009), "Object localization with global and
        local context kernels". "auto" gives the same result sooner.

    Returns
    -------
    score : float
        The box's score.
    box : tuple of int
        ``x0, y0, x1, y1`` in cells, with the far edges excluded. Of boxes that tie, the smallest tuple wins.

    Raises
    ------
    InputError
        If a weight is not finite, the shapes are wrong, `theta` is negative or `method` is unknown.

    Examples
    --------
    >>> best_box([[-1, 2, 3], [-4, 1, -9]])
    (5.0, (1, 0, 3, 1))
    """
    box, ring, theta = check_maps(box_weights, ring_weights, theta)
    if method == "ess":
        only_map = ess.WeightMap(box, None if ring_weights is None else ring, theta)
        corners = ess.top_boxes([only_map], 1).found[0][2]
        return summed_score(box, ring, theta, *corners), corners
    if method != "auto":
        raise InputError(f"method must be 'auto' or 'ess', not {method!r}")
    found = best_plain_box(box) if ring_weights is None else best_ringed_box(box, ring, theta)
    if math.isnan(found[0]):
        raise InputError(NOT_FINITE)
    return found
