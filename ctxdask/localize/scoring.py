"""What every kind of search model has in common."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from ctxdask.core.jit import kernel
from ctxdask.core.scene import Scene
from ctxdask.localize.cell_features import CellFeatures, cell_features_for
from ctxdask.localize.settings import SearchSettings
from ctxdask.metrics.settings import EvaluateSettings

KERNELS = ("box", "ring", "global")
_STEPS = 2.0**20


class ScoreMaps(NamedTuple):
    """One label's score for every box of one image: the sum of these four."""

    box: np.ndarray  # (h, w), summed inside the box
    ring: np.ndarray | None  # (h, w), summed over the ring
    sizes: np.ndarray | None  # (h + 1, w + 1), at the box's [height, width]
    offset: float  # the global term

    def rounded(self) -> "ScoreMaps":
        """In multiples of 2**-20, so that sums are exact and unequal scores stay unequal when calibrated."""
        ring, sizes = (None if term is None else _rounded(term) for term in (self.ring, self.sizes))
        return ScoreMaps(_rounded(self.box), ring, sizes, round(self.offset * _STEPS) / _STEPS)


@kernel
def _rounded(term: np.ndarray) -> np.ndarray:
    flat, out = term.ravel(), np.empty(term.size)
    for at in range(term.size):
        out[at] = np.rint(flat[at] * _STEPS) / _STEPS
    return out.reshape(term.shape)


class Scorer(Protocol):
    """A fitted score. Its labels are those that could be trained, numbered from 0."""

    def prepare(self, scene: Scene) -> Any:
        """The work on a scene that all labels share."""

    def score_maps(self, prepared: Any, label: int) -> ScoreMaps:
        """The score of every box."""


@dataclass(frozen=True)
class TrainingConfig:
    """What every step of training is told."""

    settings: SearchSettings
    eval_settings: EvaluateSettings
    labels: tuple[str, ...]

    @property
    def features(self) -> CellFeatures:
        return cell_features_for(self.settings.features, self.settings.words, self.settings.negatives)

    @property
    def thetas(self) -> tuple[float, ...]:
        theta = self.settings.theta
        thetas = theta if isinstance(theta, tuple) else (theta,)
        return thetas[:1] if self.settings.weights == "none" else thetas


@dataclass(frozen=True)
class LabelModel:
    """What was learned about one label."""

    theta: float
    arrays: dict[str, np.ndarray]
    report: dict[str, Any]
    calibration: tuple[float, float, float] | None = None  # slope, intercept, ceiling
