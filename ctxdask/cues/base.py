"""What a cue is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ctxdask.context.neighbours import Overlap, overlap_between
from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import Parameter
from ctxdask.core.scene import Scene
from ctxdask.cues.registry import CueOptions
from ctxdask.fusion.inputs import probability

MAX_VOTERS = 100
Model = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class View:
    """One image and its detections, best first."""

    scene: Scene
    detections: Boxes
    log_odds: np.ndarray  # of being correct, from the detector's score alone
    unit_score: np.ndarray  # the detector's score, scaled to about [0, 1]

    @property
    def size(self) -> tuple[int, int]:
        """The image's width and height."""
        return self.scene.width, self.scene.height

    @cached_property
    def probability(self) -> np.ndarray:
        """The probability that each detection is correct, from the detector's score alone."""
        return probability(self.log_odds)

    @property
    def top_detections(self) -> slice:
        """The detections that others are compared with: the best 100, so that no cost is quadratic."""
        return slice(min(MAX_VOTERS, len(self.detections)))

    @cached_property
    def overlap(self) -> Overlap:
        """How each detection overlaps each voter."""
        return overlap_between(self.detections.box, self.detections.box[self.top_detections])

    def uncached(self) -> Self:
        """A copy whose overlaps go when it does. Kept for a training set, they would take 600 MB."""
        return replace(self)


@dataclass(frozen=True)
class TrainingImage:
    """A training image."""

    view: View
    truth: Boxes
    outcome: np.ndarray  # of each detection: 1 correct, 0 false, -1 unknown
    complete: bool

    @property
    def objects(self) -> Boxes:
        """The truth boxes that count."""
        return self.truth[self.truth.flag == Flag.COUNTED]


class Cue(ABC):
    """Evidence about each detection. A cue that learns nothing defines only `columns`."""

    scores = 1
    """How many of the first columns are scores in [0, 1]. The paper's fusions use only those."""

    def __init__(self, options: CueOptions, n_labels: int) -> None:
        self.options, self.n_labels = options, n_labels

    def study(self, examples: Sequence[TrainingImage], seed: int) -> Any:
        """Gather, once, what `fit` needs for any fold."""
        return None

    def fit(self, statistics: Any, images: np.ndarray) -> dict[str, Parameter]:
        """Learn from the lessons that the mask `images` picks, which may be none."""
        return {}

    @abstractmethod
    def columns(self, model: Model, view: View) -> np.ndarray:
        """Finite (detections, k) numbers, from the arrays that `fit` returned."""
