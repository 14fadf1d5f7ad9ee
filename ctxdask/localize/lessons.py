"""The images that the network learns from, and its descent on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.localize.box_loss import Candidates, boxes_near_truth, drawn_boxes, loss_slopes
from ctxdask.localize.channels import Inputs, common_inputs, label_inputs
from ctxdask.localize.collection import best_boxes, weight_map
from ctxdask.localize.descriptions import Description
from ctxdask.localize.evidence import Evidence
from ctxdask.localize.network import Network, Pass
from ctxdask.localize.views import View, split_views

FEWEST = 10
HIDDEN_SHARE = 0.15  # of the images that nobody labelled, how many may hold the label
_BATCH, _DECAY, _MOST_MINED = 4, 0.02, 40
_SWEPT_BOXES = 2e5  # an image with more boxes than this is mined only on some visits


@dataclass
class Lesson:
    """One label in one image, with the boxes to learn from."""

    view: View
    inputs: Inputs
    blind: np.ndarray  # drawn at random, or found by the search
    near_truth: np.ndarray
    mined: int = 0

    def judge(self, network: Network, theta: float, iou: float, mine: bool = False) -> tuple[float, Network]:
        """The chance that the best box is right, and the loss's gradient; `mine` adds the search's boxes."""
        run = Pass(network, self.inputs, learning=True)
        if mine:
            count = min(len(self.view.counted) + 1, 3)
            found = best_boxes([weight_map(run.terms, theta)], count, floor=-4.0).found
            drawn, mined = (
                self.blind[self.mined :],
                [*(box for _, _, box in found), *self.blind[: self.mined]],
            )
            self.blind = np.vstack([*mined[:_MOST_MINED], drawn])
            self.mined = len(self.blind) - len(drawn)
        candidates = Candidates(np.vstack([self.blind, self.near_truth]), theta, self.view.shape)
        scores = candidates.parts(run.terms).sum(axis=0)
        chance, slopes = loss_slopes(self.view, candidates.boxes, scores, len(self.blind), iou)
        return chance, run.gradient(*candidates.spread(slopes), candidates.boxes, slopes)


def view_inputs(description: Description, evidence: Evidence, anything: Evidence, view: View) -> Inputs:
    """The network's inputs from the models that did not see this image."""
    return label_inputs(description, evidence, common_inputs(description, anything, view.scene, view.fold))


def lessons_of(
    views: list[View], description: Description, evidence: Evidence, anything: Evidence, most: int,
    rng: np.random.Generator,
) -> list[Lesson]:  # fmt: skip
    """Up to `most` images with the label, and about half as many without, those that look like it first."""
    showing, others = split_views(views)
    sizes = np.vstack([(view.counted[:, 2:] - view.counted[:, :2]) / max(view.shape) for view in showing])
    showing = showing[:most]
    wanted = max(len(showing) // 2, min(FEWEST, most))
    rejecting = [view for view in others if len(view.rejected)][:most]
    others = [view for view in others if not len(view.rejected)][: 8 * wanted]
    likeness = np.array([evidence.presence(description.signature(view.scene), view.fold) for view in others])
    suspect = np.argsort(np.argsort(-likeness)) < HIDDEN_SHARE * len(others)
    suspect &= np.array([not len(view.foreign) for view in others], bool)
    order = np.argsort(-likeness - 2 * rng.gumbel(size=len(others)))
    empty = [replace(others[i], complete=True) for i in order if others[i].complete or not suspect[i]]
    lessons = []
    for view in showing + rejecting + empty[:wanted]:
        inputs = view_inputs(description, evidence, anything, view)
        inputs = inputs._replace(channels=np.clip(inputs.channels, -1e3, 1e3).astype(np.float16))
        lessons.append(Lesson(view, inputs, drawn_boxes(view, sizes, rng), boxes_near_truth(view, rng)))
    return lessons


def descend(
    start: Network, lessons: list[Lesson], theta: float, iou: float, visits: int, rate: float,
    rng: np.random.Generator, restrict: Callable[[Network], None],
) -> Network:  # fmt: skip
    """Adam on batches of images, mining the search's mistakes as it goes. Weights decay to `start`."""
    network = Network(*(weights.copy() for weights in start))
    means, squares = ([np.zeros_like(weights) for weights in start] for _ in range(2))
    order = np.concatenate([rng.permutation(len(lessons)) for _ in range(visits // len(lessons) + 1)])
    steps = visits // _BATCH
    for step in range(steps):
        gradients = []
        for lesson in (lessons[i] for i in order[step * _BATCH : (step + 1) * _BATCH]):
            rows, columns = lesson.view.shape
            mine = rng.random() < max(_SWEPT_BOXES / ((rows * columns) ** 2 / 4), 0.2)
            gradients.append(lesson.judge(network, theta, iou, mine)[1])
        size = rate * min(1, (step + 1) / 10) * (1 - step / steps)
        for weights, first, mean, square, *parts in zip(
            network, start, means, squares, *gradients, strict=True
        ):
            gradient = sum(parts)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            spread = np.sqrt(square / (1 - 0.99 ** (step + 1))) + 1e-6
            weights -= size * (mean / spread + _DECAY * (weights - first))
        restrict(network)
    return network
