"""The three fusions of Perko and Leonardis: a product, independent densities and a joint density."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from ctxdask.core.fitted import Parameter
from ctxdask.fusion.inputs import FusionInput, probability
from ctxdask.learners.base import Estimator
from ctxdask.learners.kde import binned_mixture, log_density, silverman

MIN_EXAMPLES = 2
_LEAST_BANDWIDTH = 1e-3
_LEAST_SCORE = 1e-6
# The densities take the detector's log odds: a kernel would blur together probabilities of 0.9 and 0.999.
_LOG_ODDS_SPAN = 10


class KernelFusion(Estimator):
    """Bayes' rule on the kernel densities of correct and of false detections' scores (equation 1).

    With ``joint=False`` each density is a product of one-dimensional ones (equation 3).
    """

    def __init__(self, joint: bool = True) -> None:
        self.joint = joint

    def fit(self, scores: np.ndarray, correct: np.ndarray) -> Self:
        """Learn from (n, d) scores of about 0 to 1, with both outcomes among them."""
        correct = np.asarray(correct, bool)
        self.prior_log_odds_ = float(np.log(correct.sum() / (~correct).sum()))
        self.mixtures_ = [  # for each group of columns, the false and then the correct detections' density
            binned_mixture(points, np.maximum(silverman(points), _LEAST_BANDWIDTH))
            for group in self._groups(scores)
            for points in (group[~correct], group[correct])
        ]
        return self

    def log_ratios(self, scores: np.ndarray) -> np.ndarray:
        """``log p(s | correct) - log p(s | false)``: one column if joint, else one for each score."""
        pairs = zip(self._groups(scores), self.mixtures_[::2], self.mixtures_[1::2], strict=True)
        return np.column_stack(
            [log_density(true, group) - log_density(false, group) for group, false, true in pairs]
        )

    def decision_function(self, scores: np.ndarray) -> np.ndarray:
        """The log odds that each detection is correct."""
        return self.prior_log_odds_ + self.log_ratios(scores).sum(axis=1)

    def predict_proba(self, scores: np.ndarray) -> np.ndarray:
        """The (n, 2) probabilities of being false and of being correct."""
        log_odds = self.decision_function(scores)
        return probability(np.column_stack([-log_odds, log_odds]))

    def _groups(self, scores: np.ndarray) -> list[np.ndarray]:
        return [scores] if self.joint else np.hsplit(scores, scores.shape[1])


class DensityFusion:
    """A `KernelFusion` per label. A label without two correct and two false detections keeps its log odds."""

    def __init__(self, joint: bool) -> None:
        self.joint = joint

    def fit(self, inputs: FusionInput, correct: np.ndarray, seed: int) -> dict[str, Parameter]:
        scores, _ = inputs.score_vectors(inputs.log_odds / _LOG_ODDS_SPAN)
        groups, width = (1, scores.shape[1]) if self.joint else (scores.shape[1], 1)
        mixtures, sizes = (
            [np.zeros((2 * width + 1, 0), np.float32)],
            np.zeros((inputs.n_labels, 2 * groups), int),
        )
        priors, shifts = np.zeros(inputs.n_labels), np.zeros((inputs.n_labels, 2, scores.shape[1]))
        for label, rows in _by_label(inputs):
            if min(np.bincount(correct[rows], minlength=2)) >= MIN_EXAMPLES:
                fusion = KernelFusion(self.joint).fit(scores[rows], correct[rows])
                mixtures += fusion.mixtures_
                sizes[label], priors[label] = [m.shape[1] for m in fusion.mixtures_], fusion.prior_log_odds_
                shifts[label] = scores[rows].mean(axis=0), np.maximum(scores[rows].std(axis=0), 1e-3)
        return {
            "mixtures": Parameter(("term", "component"), np.hstack(mixtures), "all densities' Gaussians"),
            "sizes": Parameter(("label", "density"), sizes, "the number of Gaussians in each density"),
            "prior": Parameter(("label",), priors, "log odds of a correct detection"),
            "usual": Parameter(("label", "moment", "score"), shifts, "each score's mean and deviation"),
        }

    def contributions(self, model: Mapping[str, np.ndarray], inputs: FusionInput) -> np.ndarray:
        """Terms that sum to the log odds.

        A joint density does not decompose, so its change to the detector's log odds is divided among the cues
        in proportion to their squared standard scores.
        """
        scores, owners = inputs.score_vectors(inputs.log_odds / _LOG_ODDS_SPAN)
        contributions = np.zeros(scores.shape)
        contributions[:, 0] = inputs.log_odds
        ends = np.cumsum(model["sizes"]).reshape(model["sizes"].shape)
        for label, rows in _by_label(inputs):
            if not model["sizes"][label].any():
                continue
            fusion = KernelFusion(self.joint)
            spans = zip(ends[label] - model["sizes"][label], ends[label], strict=True)
            fusion.mixtures_ = [model["mixtures"][:, start:end] for start, end in spans]
            ratios = fusion.log_ratios(scores[rows])
            if ratios.shape[1] == scores.shape[1]:
                contributions[rows] = ratios
                contributions[rows, 0] += model["prior"][label]
            else:
                mean, deviation = model["usual"][label, :, 1:]
                shares = ((scores[rows, 1:] - mean) / deviation) ** 2 + 1e-9
                change = ratios + model["prior"][label] - contributions[rows, :1]
                contributions[rows, 1:] = change * shares / shares.sum(axis=1, keepdims=True)
        return contributions @ owners


class ProductFusion:
    """The product of the scores, as if they were probabilities. The contributions are their logarithms."""

    def fit(self, inputs: FusionInput, correct: np.ndarray, seed: int) -> dict[str, Parameter]:
        return {}

    def contributions(self, model: Mapping[str, np.ndarray], inputs: FusionInput) -> np.ndarray:
        scores, owners = inputs.score_vectors(inputs.unit_score)
        scores[:, 1:] = np.maximum(scores[:, 1:], _LEAST_SCORE)
        return np.log(scores) @ owners


def _by_label(inputs: FusionInput) -> Iterator[tuple[int, np.ndarray]]:
    for label in np.unique(inputs.label):
        yield label, np.flatnonzero(inputs.label == label)
