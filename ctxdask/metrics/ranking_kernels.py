"""The compiled loops that score a ranking once for each draw of the bootstrap."""

import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.metrics.matching import CORRECT, FALSE

_STRETCH = 2**14  # ranks whose running weight stays in the cache


@kernel
def label_weights(image: np.ndarray, label: np.ndarray, weights: np.ndarray, n_labels: int) -> np.ndarray:
    """The total weight of each label's rows."""
    totals = np.zeros(n_labels, np.int64)
    for row in range(len(image)):
        totals[label[row]] += weights[image[row]]
    return totals


@kernel
def running_weight(
    image: np.ndarray, weights: np.ndarray, starts: np.ndarray, hits: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each hit's weight, and that of its label's detections up to and including it."""
    own, passed = np.empty(len(hits), weights.dtype), np.empty(len(hits), np.uint32)
    running = np.empty(_STRETCH, np.uint32)
    for label in range(len(starts) - 1):
        hit, total = bounds[label], 0
        for start in range(starts[label], starts[label + 1], _STRETCH):
            stretch = image[start : min(start + _STRETCH, starts[label + 1])]
            for n in range(len(stretch)):
                total += weights[np.uint32(stretch[n])]
                running[n] = total
            while hit < len(hits) and hits[hit] < start + len(stretch):
                own[hit], passed[hit] = weights[image[hits[hit]]], running[hits[hit] - start]
                hit += 1
    return own, passed


@kernel
def score_labels(
    own: np.ndarray, passed: np.ndarray, bounds: np.ndarray, outcomes: np.ndarray, wanted: np.ndarray,
    points: np.ndarray, fppi: bool, earlier: np.ndarray, later: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Each label's AP at the recalls `points`, or with `fppi` its recall at those counts of false boxes.

    For a span of a ranking, it is what the span adds. `earlier` holds each label's correct and false boxes
    before the span, and `later` its best precision after it.
    """
    values = np.full((len(points) if fppi else 1, len(wanted)), np.nan)
    found, false = np.empty((2, len(own) + 2), np.uint32)  # at the start, and at each correct detection
    for label in range(len(wanted)):
        if wanted[label] == 0:
            continue
        n, total, not_false = 0, earlier[0, label], -earlier[1, label]
        found[0] = total
        for hit in range(np.uint32(bounds[label]), np.uint32(bounds[label + 1])):  # unsigned indexes faster
            gained = own[hit] * (outcomes[hit] == CORRECT)
            not_false += own[hit] * (outcomes[hit] != FALSE)
            total += gained
            # Written always and kept if it gained: a branch on a random weight would be mispredicted.
            found[np.uint32(n + 1)], false[np.uint32(n + 1)] = total, passed[hit] - not_false
            n += gained > 0
        if fppi:
            reached = found[np.searchsorted(false[1 : n + 1], points, side="right")]
            values[:, label] = (reached - found[0]) / wanted[label]
        else:
            values[0, label] = _average_precision(found[: n + 1], false, wanted[label], points, later[label])
    return values


@kernel
def _average_precision(
    found: np.ndarray, false: np.ndarray, wanted: float, recalls: np.ndarray, precision: float
) -> float:
    """The mean, at the given recalls or else at all, of the best precision at that recall or more."""
    area = sampled = 0.0
    if not len(recalls):
        for n in range(len(found) - 1, 0, -1):
            precision = max(precision, found[n] / (found[n] + false[n]))
            area += precision * (found[n] - found[n - 1])
        return area / wanted
    stop = len(found)
    for recall in recalls[::-1]:
        least = int(recall * wanted) - 1
        while least / wanted < recall:  # the rounding of pycocotools' own comparison
            least += 1
        if not found[0] < max(least, 1) <= found[-1]:  # another span reaches this recall, or none does
            continue
        start = max(int(np.searchsorted(found, least)), 1)
        for n in range(np.uint32(start), np.uint32(stop)):
            precision = max(precision, found[n] / (found[n] + false[n]))
        sampled, stop = sampled + precision, start
    return sampled / len(recalls)
