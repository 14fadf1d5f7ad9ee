"""Cross-fitted linear models: one per fold, so that later steps train on out-of-fold scores.

scikit-learn's logistic regression takes neither soft targets nor a penalty per column.
"""

from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit

FOLDS = 3
_ITERATIONS = 20


def cross_fit(
    samples: Any, targets: np.ndarray, folds: np.ndarray, penalty: float, *, logistic: bool = True,
    weights: np.ndarray | None = None, iterations: int = _ITERATIONS,
) -> np.ndarray:  # fmt: skip
    """float32 (FOLDS, k, d + 1): for (n, k) targets, the weights and intercept fitted without each fold.

    The loss is logistic or squared, plus ``penalty / 2 * |w|^2``. A sparse column's weight is penalised in
    proportion to its mean square, so that common words do not drown out rare ones.
    """
    scale = np.ones(samples.shape[1], np.float32)
    if sparse.issparse(samples):
        squares = np.bincount(samples.indices, np.square(samples.data), samples.shape[1])
        scale = ((squares / squares.mean() + 0.1) ** -0.5).astype(np.float32)
    weights = np.ones(len(targets)) if weights is None else weights
    targets, models = targets.astype(np.float32), []
    for fold in range(FOLDS):
        rows = np.flatnonzero(folds != fold)
        if not len(rows) or not np.ptp(targets[rows]):  # one image cannot be held out
            rows = np.arange(len(targets))
        part = samples[rows], targets[rows], weights[rows, None].astype(np.float32)
        models.append(_fit(*part, scale[:, None], penalty, logistic, iterations))
    return np.array(models, np.float32)


def _fit(
    samples: Any, targets: np.ndarray, weights: np.ndarray, scale: np.ndarray, penalty: float, logistic: bool,
    iterations: int,
) -> np.ndarray:  # fmt: skip
    transposed = samples.T
    mean = (transposed @ weights) / weights.sum()  # centring frees the weights from the intercept

    def model(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = flat.reshape(len(scale) + 1, -1).astype(np.float32)
        coefficients = values[:-1] * scale
        return coefficients, values[-1] * step - (mean * coefficients).sum(axis=0)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients, intercept = model(flat)
        z = samples @ coefficients + intercept
        losses = np.logaddexp(0, z) - targets * z if logistic else np.square(z - targets) / 2
        errors = weights * ((expit(z) if logistic else z) - targets)
        total, penalised = errors.sum(axis=0), flat[: -z.shape[1]]
        gradient = ((transposed @ errors - mean * total) * scale).ravel() + penalty * penalised
        loss = (weights * losses).sum(dtype=np.float64) + penalty / 2 * penalised @ penalised
        return float(loss), np.append(gradient, total * step)

    step = np.float32(0.05 if sparse.issparse(samples) else 1)  # the intercept's unit, like a column's
    start = np.zeros((len(scale) + 1) * targets.shape[1])
    options = {"maxiter": iterations, "maxcor": 5}
    best = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return np.vstack(model(best.x)).T
