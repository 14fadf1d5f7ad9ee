"""The default fusion: one logistic model for all labels, corrected by boosted trees."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from ctxdask.core.fitted import Parameter
from ctxdask.core.random import keyed_rng
from ctxdask.fusion.inputs import FusionInput
from ctxdask.learners.boosting import Trees, fit_trees, tree_contributions
from ctxdask.learners.logistic import fit_logistic

MAX_ROWS = 40_000
_RIDGE = 10.0
_MOST_TREES = 150
_CORRECT_PER_TREE = 5


class LearnedFusion:
    """Adds a linear term in the cues' columns, an offset per label and boosted trees to the detector's log
    odds.

    Every weight is shrunk towards 0, so a small training set changes the scores little.
    """

    def fit(self, inputs: FusionInput, correct: np.ndarray, seed: int) -> dict[str, Parameter]:
        random = keyed_rng(seed, "fusion")
        rows, weight = informative_rows(inputs.log_odds, correct, random)
        inputs, correct = inputs[rows], correct[rows]
        columns = _columns(inputs)
        low, high = (
            (columns.min(axis=0), columns.max(axis=0)) if len(rows) else np.zeros((2, columns.shape[1]))
        )
        # Centred on the correct and the high-scoring boxes, so a contribution is relative to a typical one.
        share = weight * (expit(inputs.log_odds) + correct) + 1e-12
        centre = share @ columns / max(share.sum(), 1e-12)
        scale = np.sqrt(share @ (columns - centre) ** 2 / max(share.sum(), 1e-12)) + 0.02
        standard = (columns - centre) / scale
        weights, offsets = fit_logistic(
            standard, inputs.label, inputs.n_labels, inputs.log_odds, correct, weight, _RIDGE
        )
        linear = inputs.log_odds + standard @ weights + offsets[inputs.label]
        count = min(_MOST_TREES, int(correct.sum()) // _CORRECT_PER_TREE)
        trees = fit_trees(columns, linear, correct, weight, count, random)
        return {
            "range": Parameter(("end", "column"), np.array([low, high]), "the values seen in training"),
            "centre": Parameter(("column",), centre, "the value at which a column adds nothing"),
            "weights": Parameter(("column",), weights / scale, "log odds per unit of each column"),
            "offsets": Parameter(("label",), offsets + trees.value[:, 0].sum(), "what each label adds"),
            "column": Parameter(("tree", "split"), trees.column, "the column that a node tests, or -1"),
            "threshold": Parameter(("tree", "split"), trees.threshold, "above which a row goes right"),
            "value": Parameter(("tree", "node"), trees.value, "the log odds that a node stands for"),
        }

    def contributions(self, model: Mapping[str, np.ndarray], inputs: FusionInput) -> np.ndarray:
        columns = _columns(inputs)
        terms = tree_contributions(Trees(model["column"], model["threshold"], model["value"]), columns)
        terms += (columns.clip(*model["range"]) - model["centre"]) * model["weights"]
        terms[:, 0] += inputs.log_odds + model["offsets"][inputs.label]
        return np.add.reduceat(terms, np.cumsum([0, 1, *(c.shape[1] for c in inputs.columns)])[:-1], axis=1)


def _columns(inputs: FusionInput) -> np.ndarray:
    return np.column_stack([inputs.log_odds.astype(np.float32), *inputs.columns])


def informative_rows(
    log_odds: np.ndarray, correct: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A sample of at most about `MAX_ROWS` rows, and their importance weights. Easy negatives are dropped
    first.
    """
    chance = np.where(correct, 1.0, np.clip(30 * expit(log_odds), 0.1 if len(correct) > 10_000 else 1, 1))
    chance *= min(1, MAX_ROWS / max(chance.sum(), 1))
    rows = np.flatnonzero(random.random(len(chance)) < chance)
    return rows, 1 / chance[rows]
