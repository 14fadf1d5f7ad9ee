"""Blaschko and Lampert's training: an SVM on box, ring and global kernels, against random negatives."""

from dataclasses import dataclass

import numpy as np

from ctxdask.core.boxes import pairwise_iou
from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Scene, TrainingSet
from ctxdask.localize.chi_squared import chi_squared_distances
from ctxdask.localize.descriptions import Description
from ctxdask.localize.mkl import MultipleKernelSVM, variance
from ctxdask.localize.regions import coverage, random_boxes, snapped, with_ring
from ctxdask.localize.scoring import KERNELS, LabelModel, Plan, Terms
from ctxdask.localize.views import View, all_examples, label_views

MOST_POSITIVES = 400  # so a kernel matrix has at most 2,400 rows
NEGATIVES_PER_POSITIVE = 5
NEGATIVES_BESIDE = 4  # of those, from the positive's own image
NEGATIVE_OVERLAP = 0.3
PENALTY = 1.0
Sample = tuple[View, np.ndarray, np.ndarray]  # an image, boxes of whole cells, and which are positive
_FIXED_WEIGHTS = {"learned": None, "fixed": (1 / 3, 1 / 3, 1 / 3), "none": (1.0, 0.0, 0.0)}


def train_label(plan: Plan, label: int, training: TrainingSet) -> LabelModel | None:
    """One label's SVM, as weights per cell feature; None without both positive and negative boxes."""
    description, settings = plan.description, plan.settings
    rng = keyed_rng(training.seed, "negatives", plan.labels[label])
    samples = _draw(label_views(training, label, plan.rule, description), rng)
    positive = np.array([flag for _, _, flags in samples for flag in flags], bool)
    if positive.all() or not positive.any():
        return None
    image = np.repeat(np.arange(len(samples)), [len(boxes) for _, boxes, _ in samples])
    summaries = np.stack([description.summary(view.scene) for view, _, _ in samples])
    distances = np.stack([chi_squared_distances(summary, summaries) for summary in summaries])
    gamma = 1 / max(distances.mean(), 1e-6)

    inside = _pooled(samples, 0.0, description)
    kernels = np.empty((len(KERNELS), len(image), len(image)))
    kernels[0], kernels[2] = inside @ inside.T, np.exp(-gamma * distances)[np.ix_(image, image)]
    fits = []
    for theta in plan.thetas:
        ring = _pooled(samples, theta, description) - inside
        kernels[1] = ring @ ring.T
        variances = np.array([variance(kernel) for kernel in kernels])
        svm = MultipleKernelSVM(PENALTY, weights=_FIXED_WEIGHTS[settings.weights])
        svm.fit(kernels / variances[:, None, None], positive)
        fits.append((svm, theta, np.stack([svm.dual_coef_ @ inside, svm.dual_coef_ @ ring]), variances))
    svm, theta, cell_weights, variances = min(fits, key=lambda fit: fit[0].objective_)

    scale = svm.weights_ / variances
    support = np.zeros(len(all_examples(training)))
    support[[view.position for view, _, _ in samples]] = scale[2] * np.bincount(image, svm.dual_coef_)
    arrays = {
        "cell_weights": (scale[:2, None] * cell_weights).astype(np.float32),
        "support_weights": support,
        "gamma": np.array(gamma),
        "bias": np.array(svm.intercept_),
    }
    return LabelModel(theta, arrays, {"weights": dict(zip(KERNELS, svm.weights_.tolist(), strict=True))})


def _draw(views: list[View], rng: np.random.Generator) -> list[Sample]:
    samples, positives, wanted = [], 0, 0
    for view in views:
        counted = snapped(view.counted[: MOST_POSITIVES - positives], view.shape)
        if len(counted) or (len(view.rejected) and positives < MOST_POSITIVES):
            positives += len(counted)
            wanted += NEGATIVES_PER_POSITIVE * len(counted)
            drawn = _negatives(view, NEGATIVES_BESIDE * len(counted) * view.complete, rng)
            wrong = np.vstack([snapped(view.rejected, view.shape), drawn])
            wrong = wrong[: max(wanted, 0)]
            wanted -= len(wrong)
            if len(boxes := np.vstack([counted, wrong])):
                samples.append((view, boxes, np.arange(len(boxes)) < len(counted)))
    # The global kernel is constant within an image, so it needs negatives from images without the label.
    others = [view for view in views if not len(view.counted)] or views
    others = others[: min(wanted, MOST_POSITIVES)]
    for index, view in enumerate(others):
        if len(boxes := _negatives(view, len(range(index, wanted, len(others))), rng)):
            samples.append((view, boxes, np.zeros(len(boxes), bool)))
    return samples


def _negatives(view: View, count: int, rng: np.random.Generator) -> np.ndarray:
    boxes = random_boxes(20 * count, view.shape, rng)
    overlap = pairwise_iou(boxes, np.vstack([view.counted, view.ignored])).max(axis=1, initial=0)
    return boxes[overlap < NEGATIVE_OVERLAP][:count]


def _pooled(samples: list[Sample], theta: float, description: Description) -> np.ndarray:
    """Unnormalised sums over each box together with its ring."""
    sums = []
    for view, boxes, _ in samples:
        masks = coverage(with_ring(boxes, theta, view.shape), view.shape).reshape(len(boxes), -1)
        sums.append(masks @ description.vectors(view.scene))
    return np.vstack(sums)


def parameters(plan: Plan, training: TrainingSet, stacked: dict[str, np.ndarray]) -> dict[str, Parameter]:
    """The labels' arrays as a model's, with each support image stored once for all labels."""
    used = np.flatnonzero(stacked["support_weights"].any(axis=0))
    examples = all_examples(training)
    used = used if len(used) else np.array([0])
    support = np.stack([plan.description.summary(examples[position].scene) for position in used])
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
    description: Description

    def prepare(self, scene: Scene) -> tuple[Scene, np.ndarray]:
        return scene, chi_squared_distances(self.description.summary(scene), self.fitted["support"])

    def terms(self, prepared: tuple[Scene, np.ndarray], label: int) -> Terms:
        (scene, distances), fitted = prepared, self.fitted
        box, ring = self.description.weigh(scene, fitted["cell_weights"][label])
        votes = np.exp(-fitted["gamma"][label] * distances) * fitted["support_weights"][label]
        return Terms(box, ring if ring.any() else None, None, votes.sum() + fitted["bias"][label])
