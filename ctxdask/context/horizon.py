"""Horizon estimation after Hoiem, Efros and Hebert: objects on the ground look smaller nearer the horizon."""

from dataclasses import dataclass

import numpy as np

HORIZONS = np.linspace(-0.5, 1.5, 101)  # in image heights from the top
_LEAST_SPREAD = 0.012
_OUTLIER_DENSITY = 0.5  # the uniform density of a false detection's vote


def _student_t_pdf(distance: np.ndarray, spread: np.ndarray | float) -> np.ndarray:
    """Student's t density with three degrees of freedom. Seated people and sloping ground make long tails."""
    return 0.3676 / spread / (1 + (distance / spread) ** 2 / 3) ** 2


@dataclass(frozen=True)
class GroundPlane:
    """A linear model, per label, from a box to the horizon.

    A box of `height` with its bottom edge at `foot` votes for a horizon at ``foot - slope * height - shift``,
    with an error of ``spread * height``. The slope is the camera's height over the object's.
    """

    slope: np.ndarray
    shift: np.ndarray
    spread: np.ndarray

    def votes(self, foot: np.ndarray, height: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The horizon that each box implies, and its standard error."""
        return foot - self.slope[label] * height - self.shift[label], np.hypot(
            self.spread[label] * height, _LEAST_SPREAD
        )


def fit_ground_plane(
    foot: np.ndarray, height: np.ndarray, label: np.ndarray, image: np.ndarray, n_labels: int
) -> GroundPlane:
    """Regress foot on height, mostly within images. Rare labels stay near a camera at head height."""
    _, group, members = np.unique(
        image.astype(np.int64) * n_labels + label, return_inverse=True, return_counts=True
    )

    def by_label(values: np.ndarray) -> np.ndarray:
        return np.bincount(label, values, n_labels)

    def centred(values: np.ndarray) -> np.ndarray:
        within = values - (np.bincount(group, values) / members)[group]
        return np.stack([within, 0.2 * (values - (by_label(values) / counts)[label])])

    counts = np.maximum(by_label(np.ones(len(label))), 1)
    feet, heights, scale = centred(foot), centred(height), (np.bincount(group, height) / members)[group]
    weight, slope = np.ones(len(label)), np.ones(n_labels)
    for _ in range(4):
        precision = weight / (scale**2 + 0.01)
        slope = (by_label(precision * (feet * heights).sum(0)) + 0.1) / (
            by_label(precision * (heights**2).sum(0)) + 0.1
        )
        error = abs(feet[0] - slope[label] * heights[0]) / scale
        weight = 1 / (1 + (error / 0.15) ** 2)
    spread = (by_label(np.minimum(error, 0.5)) + 3 * 0.15) / (by_label(np.sqrt(1 - 1 / members[group])) + 3)
    horizon = foot - slope[label] * height
    usual = horizon.mean() if len(label) else 0.0
    return GroundPlane(slope, by_label(horizon - usual) / (counts + 1), spread)


def horizon_posteriors(
    prior: tuple[float, float],
    votes: np.ndarray,
    spreads: np.ndarray,
    probability: np.ndarray,
    vote_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each of n boxes, the posterior over `HORIZONS` and the likelihood of its own vote at each.

    `prior` is a mean and a scale. The first m boxes vote, each being correct with its `probability`.
    `vote_weights` (n, m) is the weight of voter j in the posterior of box i, and is 0 for the box itself.
    """
    single = np.float32
    density = _student_t_pdf(
        HORIZONS.astype(single) - votes[:, None].astype(single), spreads[:, None].astype(single)
    )
    real = probability[:, None].astype(single)
    support = np.log(1 - real + real / _OUTLIER_DENSITY * density[: len(probability)])
    log_posterior = vote_weights @ support + np.log(_student_t_pdf(HORIZONS - prior[0], prior[1])).astype(
        single
    )
    posterior = np.exp(np.maximum(log_posterior - log_posterior.max(axis=1, keepdims=True), -30))
    return posterior / posterior.sum(axis=1, keepdims=True), density
