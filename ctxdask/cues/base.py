"""The interface of a cue, and its inputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Self, TypeVar, cast

import numpy as np

from ctxdask.context.neighbours import Overlap, overlap_between
from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.fitted import Parameter
from ctxdask.core.scene import Scene
from ctxdask.cues.registry import CueOptions
from ctxdask.fusion.inputs import probability

MAX_VOTERS = 100  # detections of an image that the others are compared with
Model = Mapping[str, np.ndarray]
Statistics = TypeVar("Statistics")


@dataclass(frozen=True)
class View:
    """One image and its detections, as a cue receives them.

    Parameters
    ----------
    scene : Scene
        The image's ``name``, its ``width`` and ``height`` in pixels, and ``layers``: by name, arrays of shape
        (h, w, channels) that span the image.
    detections : Boxes
        The n detections, in pixels, best first.
    log_odds : ndarray of shape (n,)
        The log odds that each is correct, from the detector's score alone.
    unit_score : ndarray of shape (n,)
        The detector's scores, scaled to about [0, 1].

    Examples
    --------
    >>> from ctxdask.core.scene import Scene
    >>> view = View(Scene("a", 200, 100, {}), Boxes.of([[0, 0, 50, 50]]), np.zeros(1), np.ones(1))
    >>> view.size, view.probability.tolist()
    ((200, 100), [0.5])
    """

    scene: Scene
    detections: Boxes
    log_odds: np.ndarray
    unit_score: np.ndarray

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
        """The best 100 detections. Others are compared only with these, which keeps the cost linear."""
        return slice(min(MAX_VOTERS, len(self.detections)))

    @cached_property
    def overlap(self) -> Overlap:
        """How each detection overlaps each of the `top_detections`."""
        return overlap_between(self.detections.box, self.detections.box[self.top_detections])

    def uncached(self) -> Self:
        """A copy with its own cache. Overlaps cached for a whole training set would take 600 MB."""
        return replace(self)


@dataclass(frozen=True)
class TrainingImage:
    """A `View` with its ground truth."""

    view: View
    truth: Boxes
    outcome: np.ndarray  # of each detection: 1 correct, 0 false, -1 unknown
    complete: bool

    @property
    def objects(self) -> Boxes:
        """The truth boxes that are not ignored, crowds or rejected."""
        return self.truth[self.truth.flag == Flag.COUNTED]


class Cue(ABC, Generic[Statistics]):
    """The base class of cues, which compute features of each detection for the fusion.

    A cue that learns nothing defines only `columns`. One that learns also defines `study` and `fit`.

    Parameters
    ----------
    options : CueOptions
        The keys of ``[rescore]`` that cues read.
    n_labels : int
        The number of labels. A box's label is a number below this.

    Attributes
    ----------
    scores : int
        How many of the first columns are scores in [0, 1], by default 1. The paper's fusions use only those.

    Examples
    --------
    >>> from ctxdask.core.scene import Scene
    >>> from ctxdask.cues.registry import CueOptions
    >>> class HeightCue(Cue):
    ...     def columns(self, model, view):
    ...         box = view.detections.box
    ...         return (box[:, 3:] - box[:, 1:2]) / view.scene.height
    >>> view = View(Scene("a", 200, 100, {}), Boxes.of([[0, 0, 50, 50]]), np.zeros(1), np.ones(1))
    >>> HeightCue(CueOptions(), 1).columns({}, view).tolist()
    [[0.5]]
    """

    scores = 1

    def __init__(self, options: CueOptions, n_labels: int) -> None:
        self.options, self.n_labels = options, n_labels

    def study(self, examples: Sequence[TrainingImage], seed: int) -> Statistics:
        """Read the training images once, and return what `fit` needs for any subset of them.

        Parameters
        ----------
        examples : sequence of TrainingImage
            Each has a ``view``, its ``truth`` as `Boxes`, and an ``outcome`` for each detection: 1 if
            correct, 0 if false and -1 if unknown.
        seed : int
            The job's seed, for any sampling.

        Returns
        -------
        object
            Anything; it is passed to `fit`. By default None.
        """
        return cast(Statistics, None)

    def fit(self, statistics: Statistics, images: np.ndarray) -> dict[str, Parameter]:
        """Fit on a subset of the training images. It is called once per fold, and once for all images.

        Parameters
        ----------
        statistics : object
            The result of `study`.
        images : ndarray of bool, shape (n_images,)
            The images to learn from, which may be none.

        Returns
        -------
        dict of str to Parameter
            The model, as ``ctxdask.core.fitted.Parameter(dims, values, meaning)`` by name.
        """
        return {}

    @abstractmethod
    def columns(self, model: Model, view: View) -> np.ndarray:
        """The features of one image's detections.

        Parameters
        ----------
        model : Model
            A mapping from name to array: the values of the parameters that `fit` returned.
        view : View
            The image and its n detections.

        Returns
        -------
        ndarray of shape (n, k)
            Finite numbers with a spread of about 1. The first column is a score in [0, 1].
        """
