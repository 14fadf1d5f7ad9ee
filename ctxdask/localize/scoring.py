"""The types that every search model shares."""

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
    """The four terms whose sum is one label's score for any box of one image."""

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
        """Compute what all labels share for one image."""

    def score_maps(self, prepared: Any, label: int) -> ScoreMaps:
        """The score maps of one label, from the result of `prepare`."""


@dataclass(frozen=True)
class TrainingConfig:
    """The settings that every training step receives."""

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
class LabelFit:
    """The fitted model of one label."""

    theta: float
    arrays: dict[str, np.ndarray]
    report: dict[str, Any]
    calibration: tuple[float, float, float] | None = None  # slope, intercept, ceiling
