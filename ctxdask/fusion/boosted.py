"""The default fusion: one logistic model for all labels, corrected by boosted trees."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from ctxdask.core.fitted import Parameter
from ctxdask.core.random import keyed_rng
from ctxdask.fusion.inputs import FusionInput
from ctxdask.learners.additive import additive_terms, fit_additive

MAX_ROWS = 40_000
_MOST_TREES = 150
_CORRECT_PER_TREE = 5


class LearnedFusion:
    """Adds a linear term in the cues' columns, an offset per label and boosted trees to the detector's log
    odds.

    Every weight is shrunk towards 0, so a small training set changes the scores little.
    """

    def fit(self, inputs: FusionInput, correct: np.ndarray, seed: int) -> dict[str, Parameter]:
        columns = fusion_columns(inputs)
        return fit_log_odds(columns, inputs.label, inputs.n_labels, inputs.log_odds, correct, seed)

    def contributions(self, model: Mapping[str, np.ndarray], inputs: FusionInput) -> np.ndarray:
        terms = additive_terms(model, fusion_columns(inputs), inputs.label)
        terms[:, 0] += inputs.log_odds
        return np.add.reduceat(terms, np.cumsum([0, 1, *(c.shape[1] for c in inputs.columns)])[:-1], axis=1)


def fit_log_odds(
    columns: np.ndarray, label: np.ndarray, n_labels: int, log_odds: np.ndarray, target: np.ndarray, seed: int
) -> dict[str, Parameter]:
    """Fit what `additive_terms` should add to the log odds, for targets from 0 to 1."""
    random = keyed_rng(seed, "fusion")
    rows, weight = informative_rows(log_odds, target, random)
    log_odds, target = log_odds[rows], target[rows]
    n_trees = min(_MOST_TREES, int(np.count_nonzero(target)) // _CORRECT_PER_TREE)
    share = typical_share(log_odds, target, weight)
    return fit_additive(
        columns[rows], label[rows], n_labels, log_odds, target, weight, share, n_trees, random
    )


def typical_share(log_odds: np.ndarray, correct: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Weights on the correct and the high-scoring boxes, so that a contribution is relative to such a box."""
    return weight * (expit(log_odds) + correct)


def fusion_columns(inputs: FusionInput) -> np.ndarray:
    """The detector's log odds, and then each cue's columns."""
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
