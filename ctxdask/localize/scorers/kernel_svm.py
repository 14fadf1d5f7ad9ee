"""Blaschko and Lampert's training: an SVM on box, ring and global kernels, against random negatives."""

from dataclasses import dataclass

import numpy as np

from ctxdask.core.boxes import pairwise_iou
from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.jit import fast_kernel
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Scene, TrainingSet
from ctxdask.localize.cell_features import CellFeatures
from ctxdask.localize.grid import coverage, random_boxes, snapped, with_ring
from ctxdask.localize.scoring import KERNELS, LabelFit, ScoreMaps, TrainingConfig
from ctxdask.localize.training_data import LabelledGrid, all_examples, labelled_grids

MOST_POSITIVES = 400  # so a kernel matrix has at most 2,400 rows
NEGATIVES_PER_POSITIVE = 5
NEGATIVES_BESIDE = 4  # of those, from the positive's own image
NEGATIVE_OVERLAP = 0.3
PENALTY = 1.0
Sample = tuple[LabelledGrid, np.ndarray, np.ndarray]  # an image, boxes of whole cells, and which are positive
_FIXED_WEIGHTS = {"learned": None, "fixed": (1 / 3, 1 / 3, 1 / 3), "none": (1.0, 0.0, 0.0)}


def train_label(config: TrainingConfig, label: int, training: TrainingSet) -> LabelFit | None:
    """One label's SVM, as weights per cell feature; None without both positive and negative boxes."""
    from ctxdask.localize.mkl import MultipleKernelSVM, variance  # scikit-learn would slow every job's start

    features, settings = config.features, config.settings
    rng = keyed_rng(training.seed, "negatives", config.labels[label])
    samples = _draw(labelled_grids(training, label, config.eval_settings, features), rng)
    positive = np.array([flag for _, _, flags in samples for flag in flags], bool)
    if positive.all() or not positive.any():
        return None
    image_index = np.repeat(np.arange(len(samples)), [len(boxes) for _, boxes, _ in samples])
    histograms = np.stack([features.histogram(image.scene) for image, _, _ in samples])
    distances = np.stack([chi_squared_distances(histogram, histograms) for histogram in histograms])
    gamma = 1 / max(distances.mean(), 1e-6)

    inside = _pooled(samples, 0.0, features)
    kernels = np.empty((len(KERNELS), len(image_index), len(image_index)))
    kernels[0], kernels[2] = inside @ inside.T, np.exp(-gamma * distances)[np.ix_(image_index, image_index)]
    fits = []
    for theta in config.thetas:
        ring = _pooled(samples, theta, features) - inside
        kernels[1] = ring @ ring.T
        variances = np.array([variance(kernel) for kernel in kernels])
        svm = MultipleKernelSVM(PENALTY, weights=_FIXED_WEIGHTS[settings.weights])
        svm.fit(kernels / variances[:, None, None], positive)
        fits.append((svm, theta, np.stack([svm.dual_coef_ @ inside, svm.dual_coef_ @ ring]), variances))
    svm, theta, cell_weights, variances = min(fits, key=lambda fit: fit[0].objective_)

    scale = svm.weights_ / variances
    support = np.zeros(len(all_examples(training)))
    support[[image.position for image, _, _ in samples]] = scale[2] * np.bincount(image_index, svm.dual_coef_)
    arrays = {
        "cell_weights": (scale[:2, None] * cell_weights).astype(np.float32),
        "support_weights": support,
        "gamma": np.array(gamma),
        "bias": np.array(svm.intercept_),
    }
    return LabelFit(theta, arrays, {"weights": dict(zip(KERNELS, svm.weights_.tolist(), strict=True))})


def _draw(images: list[LabelledGrid], rng: np.random.Generator) -> list[Sample]:
    samples, positives, wanted = [], 0, 0
    for image in images:
        counted = snapped(image.counted[: MOST_POSITIVES - positives], image.shape)
        if len(counted) or (len(image.rejected) and positives < MOST_POSITIVES):
            positives += len(counted)
            wanted += NEGATIVES_PER_POSITIVE * len(counted)
            drawn = _negatives(image, NEGATIVES_BESIDE * len(counted) * image.complete, rng)
            wrong = np.vstack([snapped(image.rejected, image.shape), drawn])
            wrong = wrong[: max(wanted, 0)]
            wanted -= len(wrong)
            if len(boxes := np.vstack([counted, wrong])):
                samples.append((image, boxes, np.arange(len(boxes)) < len(counted)))
    # The global kernel is constant within an image, so it needs negatives from images without the label.
    others = [image for image in images if not len(image.counted)] or images
    others = others[: min(wanted, MOST_POSITIVES)]
    for index, image in enumerate(others):
        if len(boxes := _negatives(image, len(range(index, wanted, len(others))), rng)):
            samples.append((image, boxes, np.zeros(len(boxes), bool)))
    return samples


def _negatives(image: LabelledGrid, count: int, rng: np.random.Generator) -> np.ndarray:
    boxes = random_boxes(20 * count, image.shape, rng)
    overlap = pairwise_iou(boxes, np.vstack([image.counted, image.ignored])).max(axis=1, initial=0)
    return boxes[overlap < NEGATIVE_OVERLAP][:count]


def _pooled(samples: list[Sample], theta: float, features: CellFeatures) -> np.ndarray:
    """Unnormalised sums over each box together with its ring."""
    sums = []
    for image, boxes, _ in samples:
        masks = coverage(with_ring(boxes, theta, image.shape), image.shape).reshape(len(boxes), -1)
        sums.append(masks @ features.vectors(image.scene))
    return np.vstack(sums)


def parameters(
    config: TrainingConfig, training: TrainingSet, stacked: dict[str, np.ndarray]
) -> dict[str, Parameter]:
    """The model's parameters, from arrays stacked by label. Each support image is stored once."""
    used = np.flatnonzero(stacked["support_weights"].any(axis=0))
    examples = all_examples(training)
    used = used if len(used) else np.array([0])
    support = np.stack([config.features.histogram(examples[position].scene) for position in used])
    return {
        "cell_weights": Parameter(
            ("trained_label", "region", "cell_feature"),
            stacked["cell_weights"],
            "Weights in the box and in the ring",
        ),
        "support": Parameter(("support_image", "bin"), support, "Whole-image histograms of support vectors"),
        "support_weights": Parameter(
            ("trained_label", "support_image"),
            stacked["support_weights"][:, used],
            "Their weights in the global term",
        ),
        "gamma": Parameter(
            ("trained_label",), stacked["gamma"], "The global kernel is exp(-gamma * chi-squared)"
        ),
        "bias": Parameter(("trained_label",), stacked["bias"], "The SVM's intercept"),
    }


@dataclass(frozen=True)
class KernelScorer:
    """Equations 10 to 12: the SVM's score as two maps and a global term."""

    fitted: Fitted
    features: CellFeatures

    def prepare(self, scene: Scene) -> tuple[Scene, np.ndarray]:
        return scene, chi_squared_distances(self.features.histogram(scene), self.fitted["support"])

    def score_maps(self, prepared: tuple[Scene, np.ndarray], label: int) -> ScoreMaps:
        (scene, distances), fitted = prepared, self.fitted
        box, ring = self.features.project(scene, fitted["cell_weights"][label])
        votes = np.exp(-fitted["gamma"][label] * distances) * fitted["support_weights"][label]
        return ScoreMaps(box, ring if ring.any() else None, None, votes.sum() + fitted["bias"][label])


@fast_kernel
def chi_squared_distances(histogram: np.ndarray, others: np.ndarray) -> np.ndarray:
    """``sum((a - b)^2 / (a + b))`` from a float32 histogram to each row of `others`.

    This runs once per searched image, where the libraries' versions would take longer than the search itself
    (see benchmarks/small_kernels.py).
    """
    distances = np.empty(len(others))
    for row in range(len(others)):
        total = np.float32(0)
        for k in range(len(histogram)):
            a, b = histogram[k], others[row, k]
            total += (a - b) * (a - b) / (a + b + np.float32(1e-20))
        distances[row] = total
    return distances
