"""The first stage of the default score: linear classifiers of each cell and of the whole image."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ctxdask.core.boxes import areas
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Scene, TrainingSet
from ctxdask.learners.linear import cross_fit
from ctxdask.localize.cell_features import BagOfWords, CellFeatures
from ctxdask.localize.grid import coverage
from ctxdask.localize.scoring import TrainingConfig
from ctxdask.localize.training_data import LabelledGrid, labelled_grids, split_by_presence

MOST_IMAGES = 400  # with the label; for objectness, three times as many
FEW_IMAGES = 50  # with fewer than this, the penalties grow
HIDDEN_SHARE = 0.01  # the assumed share of unlabelled cells that belong to the label


class _Hyperparameters(NamedTuple):
    window: int = 6  # the longest side, in cells, of a sample for the "inside" classifier
    layout_window: int = 3
    samples: int = 80  # per image with the label
    other_images: int = 150
    other_samples: int = 12
    penalty: float = 0.5
    layout_penalty: float = 13.0


@dataclass(frozen=True)
class CellClassifiers:
    """Linear models, one per fold, whose last column is the intercept.

    A cell has seven outputs: the log odds that it is inside a box; and, supposing it is, its x and y within
    the box, how near those are to an edge, and the logarithms of the box's width and height.
    """

    cell: np.ndarray  # (folds, 7, cell features + 1)
    scene: np.ndarray  # (folds, scene features + 1): the log odds that the image holds the label
    extent: np.ndarray  # the geometric mean of the boxes' width and height, over the image's longer side

    def averaged(self) -> "CellClassifiers":
        """The mean of the folds' models, which is applied to new images."""
        return CellClassifiers(self.cell.mean(axis=0)[None], self.scene.mean(axis=0)[None], self.extent)

    def maps(self, features: CellFeatures, scene: Scene, fold: int) -> np.ndarray:
        """(outputs, h, w), from the model that did not see `fold`."""
        weights = self._by_feature[fold]
        maps = features.project(scene, weights[:, :-1])
        maps += weights[:, -1, None, None]
        return maps

    @cached_property
    def _by_feature(self) -> list[np.ndarray]:
        return [np.asfortranarray(weights) for weights in self.cell]

    def presence(self, global_descriptor: np.ndarray, fold: int) -> float:
        """The whole image's log odds, from the model that did not see `fold`."""
        return float(global_descriptor @ self.scene[fold, :-1] + self.scene[fold, -1])


def fit_classifiers(
    config: TrainingConfig, label: int | None, training: TrainingSet
) -> CellClassifiers | None:
    """The classifiers of one label or, with None, of objectness. None if there is no box to learn from."""
    features, hyper = config.features, _Hyperparameters()
    assert isinstance(features, BagOfWords)
    rng = keyed_rng(training.seed, "evidence", "" if label is None else config.labels[label])
    with_label, others = split_by_presence(labelled_grids(training, label, config.eval_settings, features))
    if not with_label:
        return None
    with_label = with_label[: MOST_IMAGES * (3 if label is None else 1)]
    count = int(np.clip(hyper.samples * 150 / len(with_label), hyper.samples / 2, hyper.samples * 3))
    shrinkage = 1 + FEW_IMAGES / len(with_label)
    hyper = hyper._replace(
        penalty=hyper.penalty * shrinkage, layout_penalty=hyper.layout_penalty * shrinkage**0.5
    )
    sizes = np.vstack(
        [(image.counted[:, 2:] - image.counted[:, :2]) / max(image.shape) for image in with_label]
    )
    extent = np.exp(np.log(sizes).mean(axis=0))
    window = round(0.3 * np.sqrt(extent.prod()) * max(with_label[0].shape))
    hyper = hyper._replace(window=int(np.clip(window, 1, hyper.window)))
    inside = _fit_inside(with_label, count, others[: hyper.other_images], hyper, features, rng)
    layout = _fit_layout(with_label, min(count, 100), extent, hyper, features, rng)

    images = with_label[:MOST_IMAGES] + others[: 2 * MOST_IMAGES]
    descriptors = np.stack([features.global_descriptor(image.scene) for image in images])
    shown, folds = np.array([[len(image.counted) > 0] for image in images]), [image.fold for image in images]
    scene = cross_fit(descriptors, shown, np.array(folds), 0.03 * shrinkage)[:, 0]
    return CellClassifiers(np.concatenate([inside, layout], axis=1), scene, extent)


def _fit_inside(
    with_label: list[LabelledGrid], count: int, others: list[LabelledGrid], hyper: _Hyperparameters,
    features: BagOfWords, rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    samples, targets, folds, unknown = [], [], [], []
    for image in with_label + others:
        cells = image.shape[0] * image.shape[1]
        if len(image.counted):
            points = _within(image.counted, count // 3, 1.0, rng)[0]
            points = np.vstack([points, rng.random((count - count // 3, 2)) * image.shape[::-1]])
        else:
            points = rng.random((min(hyper.other_samples, cells), 2)) * image.shape[::-1]
        unlabelled = len(points)
        if len(image.other_labels):
            points = np.vstack([points, _within(image.other_labels, hyper.other_samples, 0.8, rng)[0]])
        groups = _windows(points, hyper.window, image.shape)
        target = image.inside().ravel()[groups].mean(axis=1) if len(image.counted) else np.zeros(len(groups))
        kept = np.arange(len(groups))
        if len(image.ignored):
            ignored = coverage(image.ignored, image.shape).max(axis=0).ravel()[groups].mean(axis=1)
            kept = kept[ignored <= target + 0.5]
        samples.append(features.vectors(image.scene, groups[kept]))
        targets.append(target[kept])
        folds.append(np.full(len(kept), image.fold))
        unknown.append((target[kept] == 0) & (kept < unlabelled) & (not image.complete))
    matrix, target, fold, uncertain = (
        sparse.vstack(samples, format="csr"),
        *map(np.concatenate, (targets, folds, unknown)),
    )
    models = cross_fit(matrix, target[:, None], fold, hyper.penalty)
    if not uncertain.any():
        return models
    # The highest-scoring unlabelled cells are likely positives, so they are dropped from the negatives.
    scores = (matrix @ models[:, 0, :-1].T + models[:, 0, -1])[np.arange(len(fold)), fold]
    hidden = uncertain & (scores > np.quantile(scores[uncertain], 1 - HIDDEN_SHARE))
    return cross_fit(matrix, target[:, None], fold, hyper.penalty, weights=1.0 - hidden)


def _fit_layout(
    with_label: list[LabelledGrid], count: int, extent: np.ndarray, hyper: _Hyperparameters,
    features: BagOfWords, rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    samples, targets = [], []
    for image in with_label:
        points, places, sides = _within(image.counted, count, 1.1, rng)
        samples.append(features.vectors(image.scene, _windows(points, hyper.layout_window, image.shape)))
        targets.append(
            np.hstack([places, 2 * np.abs(places) - 1.1, np.log(sides / max(image.shape) / extent)])
        )
    folds = np.repeat([image.fold for image in with_label], count)
    return cross_fit(
        sparse.vstack(samples, format="csr"),
        np.vstack(targets),
        folds,
        hyper.layout_penalty,
        logistic=False,
        iterations=8,
    )


def _within(
    boxes: np.ndarray, count: int, reach: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random points in boxes, their coordinates there from -`reach` to `reach`, and the box's sides."""
    chances = np.sqrt(areas(boxes))
    boxes = boxes[rng.choice(len(boxes), count, p=chances / chances.sum())]
    places, sides = rng.uniform(-reach, reach, (count, 2)), boxes[:, 2:] - boxes[:, :2]
    return boxes[:, :2] + (places + 1) / 2 * sides, places, sides


def _windows(points: np.ndarray, side: int, shape: tuple[int, int]) -> np.ndarray:
    """(n, side^2): the cells of a square around each point."""
    corners = np.floor(points + (1 - side) / 2).astype(np.intp)
    x, y = (np.clip(corners[:, axis, None] + np.arange(side), 0, shape[1 - axis] - 1) for axis in (0, 1))
    return (y[:, :, None] * shape[1] + x[:, None, :]).reshape(len(points), -1)
