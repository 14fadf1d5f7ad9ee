"""Backward elimination of the cues that show no gain out of fold."""

from collections.abc import Collection

import numpy as np

from ctxdask.core.random import keyed_rng
from ctxdask.fusion.boosted import fusion_columns, informative_rows, typical_share
from ctxdask.fusion.inputs import FusionInput
from ctxdask.learners.additive import RIDGE, centre_and_scale
from ctxdask.learners.logistic import fit_logistic
from ctxdask.learners.losses import log_loss

STANDARD_ERRORS = 1.0


def select_cues(
    inputs: FusionInput,
    target: np.ndarray,
    fold: np.ndarray,
    unit: np.ndarray,
    fixed: Collection[int],
    seed: int,
) -> list[int]:
    """The positions of the cues to keep, which include the `fixed` ones. `fold` and `unit` are each row's.

    While removing some cue raises the held-out log loss by less than its standard error over units, the one
    with the least evidence goes. The loss is that of the fusion's linear part. A subset's fit is one Newton
    step from the fit with every cue, so it needs no pass over the training rows.
    """
    rows, weight = informative_rows(inputs.log_odds, target, keyed_rng(seed, "fusion"))
    inputs, target, fold = inputs[rows], target[rows], fold[rows]
    units, unit = np.unique(unit[rows], return_inverse=True)
    kept = list(range(len(inputs.columns)))
    if len(units) < 3:
        return kept
    columns = fusion_columns(inputs)
    centre, scale = centre_and_scale(columns, typical_share(inputs.log_odds, target, weight))
    standard = np.column_stack([(columns - centre) / scale, np.ones(len(rows))])
    owner = np.repeat([-1, *kept, -1], [1, *(each.shape[1] for each in inputs.columns), 1])
    start, systems = inputs.log_odds.copy(), []
    for held in (fold == each for each in np.unique(fold)):
        x, label, y, w = standard[~held], inputs.label[~held], target[~held], weight[~held]
        base = inputs.log_odds[~held]
        slopes, offsets = fit_logistic(x[:, :-1], label, inputs.n_labels, base, y, w, RIDGE)
        linear = x[:, :-1] @ slopes
        residual, hessian = w * np.array(log_loss(base + linear + offsets[label], y))
        gram = (x.T * hessian) @ x + RIDGE * np.eye(x.shape[1])
        systems.append((held, standard[held], gram, (residual + hessian * linear) @ x))
        start[held] += offsets[inputs.label[held]]

    def unit_losses(cues: list[int]) -> np.ndarray:
        used, log_odds = np.isin(owner, [-1, *cues]), start.copy()
        for held, x, gram, moments in systems:
            slopes = np.zeros(len(used))
            slopes[used] = np.linalg.solve(gram[np.ix_(used, used)], moments[used])
            log_odds[held] += x @ slopes
        return np.bincount(unit, weight * (np.logaddexp(0, log_odds) - target * log_odds))

    while optional := [cue for cue in kept if cue not in fixed]:
        losses = unit_losses(kept)
        rises = np.array([unit_losses([c for c in kept if c != cue]) - losses for cue in optional])
        evidence = rises.mean(axis=1) / (rises.std(axis=1, ddof=1) / np.sqrt(len(units)) + 1e-12)
        if evidence.min() >= STANDARD_ERRORS:
            break
        kept.remove(optional[evidence.argmin()])
    return kept
