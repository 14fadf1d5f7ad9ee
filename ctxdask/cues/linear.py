"""The base class of cues that train a linear SVM per label on a feature vector of each box."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ctxdask.context.prior import ContextSVM, to_unit
from ctxdask.context.sampling import sides
from ctxdask.core.boxes import Boxes, pairwise_iou
from ctxdask.core.fitted import Parameter
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Scene
from ctxdask.cues.base import MAX_VOTERS, Cue, Model, TrainingImage, View

MAX_PER_KIND = 2000  # examples for one SVM
BACKGROUNDS = 4000  # random boxes, over all the images


def _negatives_for(objects: int) -> int:
    return min(max(4 * objects, 500), MAX_PER_KIND)


class Kind(IntEnum):
    """The origin of a training box."""

    OBJECT = 0
    HARD_NEGATIVE = 1
    BACKGROUND = 2


@dataclass(frozen=True)
class Samples:
    """Training boxes in order of priority, and their feature vectors."""

    boxes: Boxes  # the flag holds a Kind
    vectors: np.ndarray
    present: np.ndarray  # (images, labels): whether the image holds the label, or may
    backgrounds: np.ndarray  # the rows of the random boxes
    covered: np.ndarray  # (backgrounds, labels): whether the box overlaps an object of the label


class LinearCue(Cue[Samples]):
    """A cue that trains a linear SVM per label on the vectors of `describe`, and maps its output to [0, 1].

    The positives are the truth boxes. The negatives are random boxes in images without the label (or beside
    the objects, if over 80% of images have it) and, with ``hard_negatives``, the highest-scoring false
    positives.

    Attributes
    ----------
    c : float
        The SVM's C, by default 0.1.

    Examples
    --------
    >>> from ctxdask.core.scene import Scene
    >>> from ctxdask.cues.registry import CueOptions
    >>> class SizeCue(LinearCue):
    ...     def describe(self, scene, boxes):
    ...         return np.float32((boxes[:, 2:] - boxes[:, :2]) / scene.height)
    >>> SizeCue(CueOptions(), 1).describe(Scene("a", 200, 100, {}), np.array([[0, 0, 25, 50]])).tolist()
    [[0.25, 0.5]]
    """

    c = 0.1

    @abstractmethod
    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        """The feature vectors of boxes in one image.

        Parameters
        ----------
        scene : Scene
            The image's size and stored layers.
        boxes : ndarray of shape (n, 4)
            ``x0, y0, x1, y1`` in pixels. They may reach outside the image, and n may be 0.

        Returns
        -------
        ndarray of float32, shape (n, d)
            One vector for each box, with features of similar scale.
        """

    def study(self, examples: Sequence[TrainingImage], seed: int) -> Samples:
        shapes = np.concatenate([sides(example.objects.box) / example.view.size for example in examples])
        count = min(-(-BACKGROUNDS // len(examples)), 60) if len(shapes) else 0
        boxes = Boxes.join([self._candidates(x, shapes, count, seed) for x in examples], number_images=True)
        boxes = self._within_caps(boxes[boxes.ranking()])
        width = self.describe(examples[0].view.scene, boxes.box[:0]).shape[1]
        vectors, backgrounds = (
            np.empty((len(boxes), width), np.float32),
            np.flatnonzero(boxes.flag == Kind.BACKGROUND),
        )
        covered = np.zeros((len(backgrounds), self.n_labels), bool)
        present = np.zeros((len(examples), self.n_labels), bool)
        ends = np.cumsum(np.bincount(boxes.image, minlength=len(examples)))
        for image, rows in enumerate(np.split(np.argsort(boxes.image, kind="stable"), ends[:-1])):
            example = examples[image]
            vectors[rows] = self.describe(example.view.scene, boxes.box[rows])
            present[image, example.truth.label if example.complete else slice(None)] = True
            drawn = rows[boxes.flag[rows] == Kind.BACKGROUND]
            row, other = np.nonzero(pairwise_iou(boxes.box[drawn], example.truth.box) > 0.1)
            covered[np.searchsorted(backgrounds, drawn[row]), example.truth.label[other]] = True
        return Samples(boxes, vectors, present, backgrounds, covered)

    def _within_caps(self, ranked: Boxes) -> Boxes:
        """Drop the boxes past the cap of their kind and label."""
        kept = ranked.flag == Kind.BACKGROUND
        for label in np.unique(ranked.label):
            own = ranked.label == label
            objects = np.flatnonzero(own & (ranked.flag == Kind.OBJECT))[:MAX_PER_KIND]
            hard_negatives = np.flatnonzero(own & (ranked.flag == Kind.HARD_NEGATIVE))[
                : _negatives_for(len(objects))
            ]
            kept[objects] = kept[hard_negatives] = True
        return ranked[kept]

    def _candidates(self, example: TrainingImage, shapes: np.ndarray, count: int, seed: int) -> Boxes:
        """One image's training boxes. `score` is the priority: the detector's for hard negatives, else
        random.
        """
        random, view = keyed_rng(seed, "backgrounds", example.view.scene.name), example.view
        extent = shapes[random.integers(max(len(shapes), 1), size=count)] * view.size
        centre = random.random((count, 2)) * view.size
        objects = example.objects[:MAX_VOTERS]
        hard_negatives = view.detections[(example.outcome == 0) & self.options.hard_negatives][:MAX_VOTERS]
        return Boxes.join(
            [
                Boxes.of(objects.box, objects.label, random.random(len(objects)), flag=Kind.OBJECT),
                Boxes.of(
                    hard_negatives.box, hard_negatives.label, hard_negatives.score, flag=Kind.HARD_NEGATIVE
                ),
                Boxes.of(
                    np.hstack([centre - extent / 2, centre + extent / 2]),
                    0,
                    random.random(count),
                    flag=Kind.BACKGROUND,
                ),
            ]
        )

    def fit(self, statistics: Samples, images: np.ndarray) -> dict[str, Parameter]:
        weights = np.zeros((self.n_labels, statistics.vectors.shape[1]), np.float32)
        bias, average = np.zeros(self.n_labels, np.float32), np.zeros_like(weights)
        for label in range(self.n_labels):
            objects, others = self._rows(statistics, images, label)
            if len(objects):
                rows = np.concatenate([objects, others])
                svm = ContextSVM(self.c).fit(statistics.vectors[rows], np.arange(len(rows)) < len(objects))
                weights[label], bias[label] = svm.coef_, svm.intercept_
                average[label] = statistics.vectors[objects].mean(axis=0)
        return {
            "weights": Parameter(("label", "feature"), weights, "the SVM, scaled to a deviation of 1"),
            "bias": Parameter(("label",), bias, "the SVM's bias, for a mean of 0"),
            "average": Parameter(("label", "feature"), average, "the mean vector of the label's objects"),
        }

    def _rows(self, statistics: Samples, images: np.ndarray, label: int) -> tuple[np.ndarray, np.ndarray]:
        boxes, present = statistics.boxes, statistics.present[:, label]
        own = np.flatnonzero(boxes.label == label)
        own = own[images[boxes.image[own]]]
        objects, hard_negatives = (own[boxes.flag[own] == kind] for kind in (Kind.OBJECT, Kind.HARD_NEGATIVE))
        mostly_present = np.count_nonzero(images & present) > 0.8 * np.count_nonzero(images)
        drawn_in = boxes.image[statistics.backgrounds]
        clear = ~statistics.covered[:, label] if mostly_present else ~present[drawn_in]
        wanted = _negatives_for(len(objects))
        return objects, np.concatenate(
            [hard_negatives[:wanted], statistics.backgrounds[images[drawn_in] & clear][:wanted]]
        )

    def output(self, model: Model, scene: Scene, boxes: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The standardised output of each box's label's SVM."""
        return (
            np.einsum("nd,nd->n", self.describe(scene, boxes), model["weights"][labels])
            + model["bias"][labels]
        )

    def columns(self, model: Model, view: View) -> np.ndarray:
        return to_unit(self.output(model, view.scene, view.detections.box, view.detections.label))[:, None]
