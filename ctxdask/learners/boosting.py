"""Gradient-boosted trees, with each prediction split into a contribution per feature.

scikit-learn's histogram boosting cannot start from given log odds or attribute a prediction, and its trees
are not plain arrays.
"""

from typing import NamedTuple

import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.learners.losses import Loss, log_loss

DEPTH = 4
RATE = 0.06
_BINS = 32
_RIDGE = 20.0
_MIN_CHILD_HESSIAN = 2.0
_COLUMN_SHARE = 0.4


class Trees(NamedTuple):
    """Complete binary trees. Node i has the children 2i + 1 (at or below its threshold) and 2i + 2."""

    column: np.ndarray  # int32 (trees, inner nodes); -1 where a branch ends
    threshold: np.ndarray  # float32 (trees, inner nodes)
    value: np.ndarray  # float64 (trees, nodes): what a row that stopped here would get


def fit_trees(
    columns: np.ndarray, log_odds: np.ndarray, correct: np.ndarray, weight: np.ndarray, count: int,
    random: np.random.Generator, loss: Loss = log_loss,
) -> Trees:  # fmt: skip
    """Newton boosting of `loss` from `log_odds`, each tree on a random share of the columns."""
    inner = 2**DEPTH - 1
    trees = Trees(
        np.full((count, inner), -1, np.int32),
        np.zeros((count, inner), np.float32),
        np.zeros((count, 2 * inner + 1)),
    )
    if not count:
        return trees
    edges = np.quantile(columns, np.arange(1, _BINS) / _BINS, axis=0, method="lower").T.astype(np.float32)
    binned = np.array([np.searchsorted(*pair) for pair in zip(edges, columns.T, strict=True)], np.uint8)
    log_odds, cut = log_odds.copy(), np.zeros(inner, np.int64)
    for column, threshold, value in zip(*trees, strict=True):
        offered = random.permutation(len(binned))[: int(_COLUMN_SHARE * len(binned)) + 1]
        node = np.zeros(len(log_odds), np.uint8)
        residual, row_hessian = weight * np.array(loss(log_odds, correct))
        _grow(
            binned,
            offered,
            residual,
            row_hessian,
            np.empty((2 * inner + 1, _BINS, 2)),
            node,
            column,
            cut,
            value,
        )
        threshold[:] = edges[column, cut]
        log_odds += value[node]
    return trees


@kernel
def _grow(
    binned: np.ndarray, offered: np.ndarray, residual: np.ndarray, row_hessian: np.ndarray, sums: np.ndarray,
    node: np.ndarray, column: np.ndarray, cut: np.ndarray, value: np.ndarray,
) -> None:  # fmt: skip
    """Grow one tree level by level, leaving each row's leaf in `node`."""
    best = np.zeros(len(column))
    for depth in range(DEPTH):
        first, end = 2**depth - 1, 2 ** (depth + 1) - 1
        for candidate in offered:
            sums[:end] = 0
            for row in range(len(node)):
                sums[node[row], binned[candidate, row], 0] += residual[row]
                sums[node[row], binned[candidate, row], 1] += row_hessian[row]
            for parent in range(first, end):
                g = h = left_g = left_h = 0.0
                for b in range(_BINS):
                    g, h = g + sums[parent, b, 0], h + sums[parent, b, 1]
                value[parent] = RATE * g / (h + _RIDGE)
                for b in range(_BINS - 1):
                    left_g, left_h = left_g + sums[parent, b, 0], left_h + sums[parent, b, 1]
                    left, right = left_g / (left_h + _RIDGE), (g - left_g) / (h - left_h + _RIDGE)
                    gain = left * left_g + right * (g - left_g) - g * g / (h + _RIDGE)
                    if gain > best[parent] and min(left_h, h - left_h) >= _MIN_CHILD_HESSIAN:
                        best[parent], column[parent], cut[parent] = gain, candidate, b
                        value[2 * parent + 1], value[2 * parent + 2] = RATE * left, RATE * right
        for row in range(len(node)):
            at = node[row]
            if column[at] >= 0:
                node[row] = 2 * at + 1 + (binned[column[at], row] > cut[at])


def tree_contributions(trees: Trees, columns: np.ndarray) -> np.ndarray:
    """The (n, columns) contributions that, with the roots' values, sum to the trees' output.

    Each step down a tree attributes its change in value to the column that it split on (Saabas's method).
    """
    contributions = np.zeros(columns.shape)
    _attribute(trees.column, trees.threshold, trees.value, np.ascontiguousarray(columns), contributions)
    return contributions


@kernel
def _attribute(
    column: np.ndarray,
    threshold: np.ndarray,
    value: np.ndarray,
    columns: np.ndarray,
    contributions: np.ndarray,
) -> None:
    for row in range(len(columns)):
        for tree in range(len(column)):
            at = 0
            for _ in range(DEPTH):
                split = column[tree, at]
                if split < 0:
                    break
                child = 2 * at + 1 + (columns[row, split] > threshold[tree, at])
                contributions[row, split] += value[tree, child] - value[tree, at]
                at = child
