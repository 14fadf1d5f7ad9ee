"""Small convex fits. They are written out because importing scikit-learn takes longer than a whole query."""

import numpy as np


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """The logistic function, without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def fit_logistic(
    x: np.ndarray, y: np.ndarray, sample_weight: np.ndarray, penalty: float | np.ndarray,
    prior: np.ndarray | None = None,
) -> np.ndarray:  # fmt: skip
    """Coefficients, then the intercept, by Newton's method. `y` may lie between 0 and 1.

    They minimise the weighted sum of log losses plus ``penalty / 2 * (coefficients - prior) ** 2``.
    """
    x = np.hstack([x, np.ones((len(x), 1), x.dtype)])
    penalties = np.append(np.broadcast_to(penalty, x.shape[1] - 1), 1e-6)
    centre = np.zeros(x.shape[1]) if prior is None else np.append(prior, 0)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = x @ weights.astype(x.dtype)
        value = sample_weight @ (np.logaddexp(0, logits) - y * logits)
        return value + penalties @ (weights - centre) ** 2 / 2, sigmoid(logits)

    weights = centre
    value, p = loss(weights)
    for _ in range(30):
        gradient = (sample_weight * (p - y)).astype(x.dtype) @ x + penalties * (weights - centre)
        scaled = x * np.sqrt(sample_weight * (p * (1 - p) + 1e-6)).astype(x.dtype)[:, None]
        step = np.linalg.solve(scaled.T @ scaled + np.diag(penalties), gradient)
        if step @ gradient <= 1e-3 * value:
            return weights - step
        while (tried := loss(weights - step))[0] > value and abs(step).max() > 1e-9:
            step /= 2
        weights, (value, p) = weights - step, tried
    return weights


def fit_ridge(x: np.ndarray, y: np.ndarray, penalty: float) -> np.ndarray:
    """(features + 1, targets) coefficients and intercepts, for the mean squared error plus a penalty."""
    centred = x - x.mean(axis=0)
    covariance = centred.T @ centred / len(x) + penalty * np.eye(x.shape[1])
    slopes = np.linalg.solve(covariance, centred.T @ y / len(x))
    return np.vstack([slopes, y.mean(axis=0) - x.mean(axis=0) @ slopes])
