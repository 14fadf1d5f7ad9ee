"""The network's training samples, and stochastic gradient descent with hard negative mining."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ctxdask.localize.cell_features import CellFeatures
from ctxdask.localize.scorers.cell_classifiers import CellClassifiers
from ctxdask.localize.scorers.channels import NetworkInput, label_inputs, shared_inputs
from ctxdask.localize.scorers.loss import Candidates, boxes_near_truth, drawn_boxes, loss_gradient
from ctxdask.localize.scorers.network import ForwardPass, NetworkWeights
from ctxdask.localize.top_k import best_boxes, weight_map
from ctxdask.localize.training_data import LabelledGrid, split_by_presence

MIN_NEGATIVE_IMAGES = 10
HIDDEN_SHARE = 0.15  # the assumed share of unlabelled images that hold the label
_BATCH, _DECAY, _MOST_MINED = 4, 0.02, 40
_SWEPT_BOXES = 2e5  # an image with more boxes than this is mined only in some iterations


@dataclass
class TrainingSample:
    """One label in one image, with the boxes to learn from."""

    image: LabelledGrid
    inputs: NetworkInput
    proposals: np.ndarray  # drawn at random, or found by the search
    near_truth: np.ndarray
    mined: int = 0

    def evaluate(
        self, network: NetworkWeights, theta: float, iou: float, mine: bool = False
    ) -> tuple[float, NetworkWeights]:
        """The probability that the top box is correct, and the loss's gradient with respect to the weights.

        With `mine`, the search's current best boxes are first added to the proposals.
        """
        run = ForwardPass(network, self.inputs, learning=True)
        if mine:
            count = min(len(self.image.counted) + 1, 3)
            found = best_boxes([weight_map(run.score_maps, theta)], count, floor=-4.0).found
            drawn, mined = (
                self.proposals[self.mined :],
                [*(box for _, _, box in found), *self.proposals[: self.mined]],
            )
            self.proposals = np.vstack([*mined[:_MOST_MINED], drawn])
            self.mined = len(self.proposals) - len(drawn)
        candidates = Candidates(np.vstack([self.proposals, self.near_truth]), theta, self.image.shape)
        scores = candidates.parts(run.score_maps).sum(axis=0)
        chance, score_gradient = loss_gradient(self.image, candidates.boxes, scores, len(self.proposals), iou)
        return chance, run.gradient(*candidates.backward(score_gradient), candidates.boxes, score_gradient)


def held_out_inputs(
    features: CellFeatures, classifiers: CellClassifiers, objectness: CellClassifiers, image: LabelledGrid
) -> NetworkInput:
    """The network's inputs from the models that did not see this image."""
    return label_inputs(features, classifiers, shared_inputs(features, objectness, image.scene, image.fold))


def training_samples(
    images: list[LabelledGrid], features: CellFeatures, classifiers: CellClassifiers,
    objectness: CellClassifiers, most: int, rng: np.random.Generator,
) -> list[TrainingSample]:  # fmt: skip
    """Up to `most` images with the label, and about half as many without, favouring hard negatives."""
    with_label, others = split_by_presence(images)
    sizes = np.vstack(
        [(image.counted[:, 2:] - image.counted[:, :2]) / max(image.shape) for image in with_label]
    )
    with_label = with_label[:most]
    wanted = max(len(with_label) // 2, min(MIN_NEGATIVE_IMAGES, most))
    rejecting = [image for image in others if len(image.rejected)][:most]
    others = [image for image in others if not len(image.rejected)][: 8 * wanted]
    similarity = np.array(
        [classifiers.presence(features.global_descriptor(image.scene), image.fold) for image in others]
    )
    suspect = np.argsort(np.argsort(-similarity)) < HIDDEN_SHARE * len(others)
    suspect &= np.array([not len(image.other_labels) for image in others], bool)
    order = np.argsort(-similarity - 2 * rng.gumbel(size=len(others)))
    empty = [replace(others[i], complete=True) for i in order if others[i].complete or not suspect[i]]
    samples = []
    for image in with_label + rejecting + empty[:wanted]:
        inputs = held_out_inputs(features, classifiers, objectness, image)
        inputs = inputs._replace(channels=np.clip(inputs.channels, -1e3, 1e3).astype(np.float16))
        samples.append(
            TrainingSample(image, inputs, drawn_boxes(image, sizes, rng), boxes_near_truth(image, rng))
        )
    return samples


def fit_adam(
    start: NetworkWeights, samples: list[TrainingSample], theta: float, iou: float, iterations: int,
    rate: float, rng: np.random.Generator, restrict: Callable[[NetworkWeights], None],
) -> NetworkWeights:  # fmt: skip
    """Adam on minibatches, for `iterations` samples in all, with hard negative mining. Weights decay to
    `start`.
    """
    network = NetworkWeights(*(weights.copy() for weights in start))
    means, squares = ([np.zeros_like(weights) for weights in start] for _ in range(2))
    order = np.concatenate([rng.permutation(len(samples)) for _ in range(iterations // len(samples) + 1)])
    steps = iterations // _BATCH
    for step in range(steps):
        gradients = []
        for sample in (samples[i] for i in order[step * _BATCH : (step + 1) * _BATCH]):
            rows, columns = sample.image.shape
            mine = rng.random() < max(_SWEPT_BOXES / ((rows * columns) ** 2 / 4), 0.2)
            gradients.append(sample.evaluate(network, theta, iou, mine)[1])
        size = rate * min(1, (step + 1) / 10) * (1 - step / steps)
        for weights, first, mean, square, *parts in zip(
            network, start, means, squares, *gradients, strict=True
        ):
            gradient = sum(parts)
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            deviation = np.sqrt(square / (1 - 0.99 ** (step + 1))) + 1e-6
            weights -= size * (mean / deviation + _DECAY * (weights - first))
        restrict(network)
    return network
