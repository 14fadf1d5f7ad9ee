"""A ridge linear model with an offset per label, corrected by boosted trees."""

from collections.abc import Mapping

import numpy as np

from ctxdask.core.fitted import Parameter
from ctxdask.learners.boosting import Trees, fit_trees, tree_contributions
from ctxdask.learners.logistic import fit_logistic
from ctxdask.learners.losses import Loss, log_loss

RIDGE = 10.0


def centre_and_scale(columns: np.ndarray, share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's weighted mean, and its deviation, kept above zero."""
    share = (share + 1e-12) / max(share.sum(), 1e-12)
    centre = share @ columns
    return centre, np.sqrt(share @ (columns - centre) ** 2) + 0.02


def fit_additive(
    columns: np.ndarray, label: np.ndarray, n_labels: int, start: np.ndarray, target: np.ndarray,
    weight: np.ndarray, share: np.ndarray, n_trees: int, random: np.random.Generator, loss: Loss = log_loss,
) -> dict[str, Parameter]:  # fmt: skip
    """Fit what to add to the predictions `start`. A column adds nothing at its mean under `share`."""
    ends = np.array([columns.min(0), columns.max(0)]) if len(columns) else np.zeros((2, columns.shape[1]))
    centre, scale = centre_and_scale(columns, share)
    standard = (columns - centre) / scale
    weights, offsets = fit_logistic(standard, label, n_labels, start, target, weight, RIDGE, loss)
    linear = start + standard @ weights + offsets[label]
    trees = fit_trees(columns, linear, target, weight, n_trees, random, loss)
    return {
        "range": Parameter(("end", "column"), ends, "the values seen in training"),
        "centre": Parameter(("column",), centre, "the value at which a column adds nothing"),
        "weights": Parameter(("column",), weights / scale, "what a unit of each column adds"),
        "offsets": Parameter(("label",), offsets + trees.value[:, 0].sum(), "what each label adds"),
        "column": Parameter(("tree", "split"), trees.column, "the column that a node tests, or -1"),
        "threshold": Parameter(("tree", "split"), trees.threshold, "above which a row goes right"),
        "value": Parameter(("tree", "node"), trees.value, "what a node adds"),
    }


def additive_terms(model: Mapping[str, np.ndarray], columns: np.ndarray, label: np.ndarray) -> np.ndarray:
    """What each of (n, k) columns adds. The first term includes the label's offset."""
    terms = tree_contributions(Trees(model["column"], model["threshold"], model["value"]), columns)
    terms += (columns.clip(*model["range"]) - model["centre"]) * model["weights"]
    terms[:, 0] += model["offsets"][label]
    return terms
