"""Training the default score: one network for all labels, then theta, fine-tuning and scaling per label."""

from functools import partial

import numpy as np
from scipy import optimize

from ctxdask.core.boxes import Boxes
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import TrainingSet
from ctxdask.localize.calibration import heavy_tailed_sigmoid
from ctxdask.localize.grid import in_pixels
from ctxdask.localize.scorers.cell_classifiers import CellClassifiers
from ctxdask.localize.scorers.loss import Candidates
from ctxdask.localize.scorers.network import RING, ForwardPass, NetworkWeights
from ctxdask.localize.scorers.optimize import TrainingSample, fit_adam, held_out_inputs, training_samples
from ctxdask.localize.scoring import KERNELS, LabelFit, TrainingConfig
from ctxdask.localize.top_k import best_boxes, weight_map
from ctxdask.localize.training_data import LabelledGrid, labelled_grids
from ctxdask.metrics.matching import CORRECT, IGNORED, match

MOST_CELLS = 4e6  # in the images with a label that one step holds, at about 50 bytes each
SHARED_ITERATIONS, SHARED_EPOCHS, SHARED_RATE = 12_000, 6, 0.02
LABEL_ITERATIONS, LABEL_EPOCHS, LABEL_RATE = 800, 3, 0.004
FULL_RATE_SIZE = 2000  # boxes and empty images; with fewer, the shared learning rate is lower
CALIBRATION_IMAGES = 150  # with the label, and as many without


def train_shared(
    config: TrainingConfig,
    theta: float,
    training: TrainingSet,
    objectness: CellClassifiers | None,
    *labels: CellClassifiers | None,
) -> NetworkWeights | None:
    """One network for all labels, at one theta. Separating objects is much the same task for every label."""
    known = [(label, classifiers) for label, classifiers in enumerate(labels) if classifiers is not None]
    if objectness is None or not known:
        return None
    rng, samples = keyed_rng(training.seed, "shared network"), []
    known = [known[i] for i in rng.permutation(len(known))[:100]]
    for label, classifiers in known:
        images = labelled_grids(training, label, config.eval_settings, config.features)
        most = _most_images(images, 3000) // len(known) + 1
        samples += training_samples(images, config.features, classifiers, objectness, most, rng)
    effective_size = sum(min(max(len(sample.image.counted), 1), 8) for sample in samples)
    iterations = int(np.clip(SHARED_EPOCHS * effective_size, 400, SHARED_ITERATIONS))
    start = NetworkWeights.initial(samples[0].inputs, rng)
    _restrict(config, start)
    rate = SHARED_RATE * min(1, effective_size / FULL_RATE_SIZE) ** 0.5
    return fit_adam(
        start, samples, theta, config.eval_settings.iou, iterations, rate, rng, partial(_restrict, config)
    )


def train_label(
    config: TrainingConfig, label: int, training: TrainingSet, objectness: CellClassifiers,
    classifiers: CellClassifiers | None, *shared: NetworkWeights,
) -> LabelFit | None:  # fmt: skip
    """Choose the theta whose shared network does best on this label, fine-tune that network, and calibrate
    it.
    """
    if classifiers is None:
        return None
    rng, iou = keyed_rng(training.seed, "network", config.labels[label]), config.eval_settings.iou
    images = labelled_grids(training, label, config.eval_settings, config.features)
    samples = training_samples(
        images, config.features, classifiers, objectness, _most_images(images, 400), rng
    )
    choices = list(zip(config.thetas, shared, strict=True))
    if len(choices) > 1:
        choices.sort(
            key=lambda choice: -sum(each.evaluate(choice[1], choice[0], iou)[0] for each in samples[:100])
        )
    theta, network = choices[0]
    iterations = min(LABEL_EPOCHS * len(samples), LABEL_ITERATIONS)
    network = fit_adam(network, samples, theta, iou, iterations, LABEL_RATE, rng, partial(_restrict, config))

    spreads = _spreads(network, theta, samples)
    if config.settings.weights == "fixed":
        scales = np.divide(spreads[0], spreads, out=np.ones(3), where=spreads > 1e-6)
        network.heads[RING] *= scales[1]
        network.direct[RING] *= scales[1]
        network.sizes[0, 0, 1:] *= scales[2]
        spreads *= scales
    shares = spreads / max(spreads.sum(), 1e-9)
    calibration = None
    if all(example.complete for example in training.examples):
        calibration = _calibrate(config, label, training, images, objectness, classifiers, network, theta)
    final, averaged_objectness = classifiers.averaged(), objectness.averaged()
    arrays = {"cell": final.cell[0], "scene": final.scene[0], "extent": final.extent, **network._asdict()}
    arrays |= {"any_cell": averaged_objectness.cell[0], "any_extent": averaged_objectness.extent}
    return LabelFit(theta, arrays, {"weights": dict(zip(KERNELS, shares.tolist(), strict=True))}, calibration)


def _most_images(images: list[LabelledGrid], limit: int) -> int:
    return min(limit, int(MOST_CELLS / np.mean([image.shape[0] * image.shape[1] for image in images])))


def _restrict(config: TrainingConfig, network: NetworkWeights) -> None:
    """With ``weights = "none"``, zero the weights of the ring and of the whole-image inputs."""
    if config.settings.weights == "none":
        for weights in (
            network.heads[RING],
            network.direct[RING],
            network.hidden_context,
            network.sizes[..., 1:],
        ):
            weights[:] = 0


def _spreads(network: NetworkWeights, theta: float, samples: list[TrainingSample]) -> np.ndarray:
    """The standard deviation of each kernel's contribution to the scores of the highest-scoring proposals."""
    parts = []
    for sample in samples[:: len(samples) // 60 + 1]:
        each = Candidates(sample.proposals, theta, sample.image.shape).parts(
            ForwardPass(network, sample.inputs).score_maps
        )
        parts.append(each[:, np.argsort(-each.sum(axis=0))[:20]])
    return np.hstack(parts).std(axis=1)


def _calibrate(
    config: TrainingConfig, label: int, training: TrainingSet, images: list[LabelledGrid],
    objectness: CellClassifiers, classifiers: CellClassifiers, network: NetworkWeights, theta: float,
) -> tuple[float, float, float]:  # fmt: skip
    """Platt's slope and intercept, and a ceiling, fitted to boxes found with out-of-fold cell classifiers."""
    images = [image for image in images if image.complete]
    found_boxes, truths, weights = [], [], []
    for group in (
        [image for image in images if bool(len(image.counted)) == shown] for shown in (True, False)
    ):
        for image in group[:CALIBRATION_IMAGES]:
            score_maps = ForwardPass(
                network, held_out_inputs(config.features, classifiers, objectness, image)
            ).score_maps
            found = best_boxes([weight_map(score_maps, theta)], 3, floor=-5.0).found
            boxes = in_pixels(np.array([box for _, _, box in found]).reshape(-1, 4), image.scene, image.shape)
            found_boxes.append(Boxes.of(boxes, label, [score for score, _, _ in found]))
            truths.append(training.examples[image.position].truth)
            weights += [max(len(group) / CALIBRATION_IMAGES, 1)] * len(found)
    detections = Boxes.join(found_boxes, number_images=True)
    outcomes = match(Boxes.join(truths, number_images=True), detections, config.eval_settings)
    weight, right = np.array(weights) * (outcomes != IGNORED), outcomes == CORRECT

    def loss(line: np.ndarray) -> float:
        chance = line[2] * heavy_tailed_sigmoid(line[0] * detections.score + line[1])
        prior = 2 * (line[0] - 1) ** 2 + 0.5 * line[1] ** 2  # the network's scores are nearly log odds
        return float(prior - weight @ np.log(np.where(right, chance, 1 - chance)) - np.log(line[2]))

    slope, intercept, ceiling = optimize.minimize(
        loss, [1, 0, 0.9], bounds=[(0.1, 10), (-20, 20), (0.2, 1)]
    ).x
    return float(slope), float(intercept), float(ceiling)
