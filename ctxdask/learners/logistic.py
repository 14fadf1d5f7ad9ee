"""Ridge logistic regression on top of given log odds. scikit-learn's takes no offset per sample."""

import numpy as np
from scipy import sparse

from ctxdask.learners.losses import Loss, log_loss

_BIAS_RIDGE = 0.1
_MOST_STEPS = 15


def fit_logistic(
    columns: np.ndarray, label: np.ndarray, n_labels: int, log_odds: np.ndarray, correct: np.ndarray,
    weight: np.ndarray, ridge: float, loss: Loss = log_loss,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """The w and b that best fit ``log_odds + columns @ w + b[label]``, by Newton's method.

    It minimises the weighted `loss` plus ``ridge / 2`` times the squares of w and of each label's
    departure from a common bias.
    """
    dense = np.column_stack([columns, np.ones(len(label))])
    by_label = sparse.csr_array((np.ones(len(label)), (label, np.arange(len(label)))), (n_labels, len(label)))
    penalty = np.r_[np.full(columns.shape[1], ridge), _BIAS_RIDGE]
    weights, offsets = np.zeros(dense.shape[1]), np.zeros(n_labels)
    for _ in range(_MOST_STEPS):
        residual, row_hessian = weight * np.array(loss(log_odds + dense @ weights + offsets[label], correct))
        # The offsets' block of the Hessian is diagonal, so they are eliminated first.
        weighted = dense * row_hessian[:, None]
        cross, diagonal = by_label @ weighted, by_label @ row_hessian + ridge
        own_step = (by_label @ residual - ridge * offsets) / diagonal
        hessian = weighted.T @ dense + np.diag(penalty) - cross.T @ (cross / diagonal[:, None])
        step = np.linalg.solve(hessian, residual @ dense - penalty * weights - own_step @ cross)
        offset_step = own_step - cross @ step / diagonal
        change = np.linalg.norm(dense @ step + offset_step[label]) / np.sqrt(max(len(label), 1))
        damping = 1 / max(change, 1)
        weights, offsets = weights + damping * step, offsets + damping * offset_step
        if change < 1e-2:
            break
    return weights[:-1], offsets + weights[-1]
