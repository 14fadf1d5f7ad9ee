"""The first stage of the default score: what each cell, and the whole image, say about one label."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ctxdask.core.boxes import areas
from ctxdask.core.random import keyed_rng
from ctxdask.core.scene import Scene, TrainingSet
from ctxdask.localize.descriptions import Description
from ctxdask.localize.linear import cross_fit
from ctxdask.localize.regions import coverage
from ctxdask.localize.scoring import Plan
from ctxdask.localize.views import View, label_views, split_views

MOST_IMAGES = 400  # with the label; for all labels as one, three times as many
FEW_IMAGES = 50  # with fewer than this, the penalties grow
HIDDEN_SHARE = 0.01  # of the cells that nobody labelled, how many may be the label


class _Recipe(NamedTuple):
    window: int  # the longest side, in cells, of a sample that is inside or outside
    layout_window: int
    samples: int  # per image with the label
    other_images: int
    other_samples: int
    penalty: float
    layout_penalty: float


_RECIPES = {
    "sift": _Recipe(6, 3, 80, 150, 12, 0.5, 13.0),
    "dinov2": _Recipe(1, 1, 120, 1200, 20, 80.0, 300.0),
}


@dataclass(frozen=True)
class Evidence:
    """Linear models, one per fold, whose last column is the intercept.

    A cell has seven outputs: the log odds that it is inside a box; and, supposing it is, its x and y within
    the box, how near those are to an edge, and the logarithms of the box's width and height.
    """

    cell: np.ndarray  # (folds, 7, cell features + 1)
    scene: np.ndarray  # (folds, scene features + 1): the log odds that the image holds the label
    extent: np.ndarray  # the geometric mean of the boxes' width and height, over the image's longer side

    def averaged(self) -> "Evidence":
        """The one model that new images get."""
        return Evidence(self.cell.mean(axis=0)[None], self.scene.mean(axis=0)[None], self.extent)

    def maps(self, description: Description, scene: Scene, fold: int) -> np.ndarray:
        """(outputs, h, w), from the model that did not see `fold`."""
        weights = self._by_feature[fold]
        maps = description.weigh(scene, weights[:, :-1])
        maps += weights[:, -1, None, None]
        return maps

    @cached_property
    def _by_feature(self) -> list[np.ndarray]:
        return [np.asfortranarray(weights) for weights in self.cell]

    def presence(self, signature: np.ndarray, fold: int) -> float:
        """The whole image's log odds, from the model that did not see `fold`."""
        return float(signature @ self.scene[fold, :-1] + self.scene[fold, -1])


def fit_evidence(plan: Plan, label: int | None, training: TrainingSet) -> Evidence | None:
    """The evidence for one label, or for any label at all; None if there is no box to learn from."""
    description, recipe = plan.description, _RECIPES[plan.settings.features]
    rng = keyed_rng(training.seed, "evidence", "" if label is None else plan.labels[label])
    showing, others = split_views(label_views(training, label, plan.rule, description))
    if not showing:
        return None
    showing = showing[: MOST_IMAGES * (3 if label is None else 1)]
    count = int(np.clip(recipe.samples * 150 / len(showing), recipe.samples / 2, recipe.samples * 3))
    caution = 1 + FEW_IMAGES / len(showing)
    recipe = recipe._replace(
        penalty=recipe.penalty * caution, layout_penalty=recipe.layout_penalty * caution**0.5
    )
    sizes = np.vstack([(view.counted[:, 2:] - view.counted[:, :2]) / max(view.shape) for view in showing])
    extent = np.exp(np.log(sizes).mean(axis=0))
    window = round(0.3 * np.sqrt(extent.prod()) * max(showing[0].shape))
    recipe = recipe._replace(window=int(np.clip(window, 1, recipe.window)))
    inside = _fit_inside(showing, count, others[: recipe.other_images], recipe, description, rng)
    layout = _fit_layout(showing, min(count, 100), extent, recipe, description, rng)

    views = showing[:MOST_IMAGES] + others[: 2 * MOST_IMAGES]
    signatures = np.stack([description.signature(view.scene) for view in views])
    shown, folds = np.array([[len(view.counted) > 0] for view in views]), [view.fold for view in views]
    scene = cross_fit(signatures, shown, np.array(folds), 0.03 * caution)[:, 0]
    return Evidence(np.concatenate([inside, layout], axis=1), scene, extent)


def with_rivals(
    training: TrainingSet, anything: Evidence | None, *labels: Evidence | None
) -> Evidence | None:
    """The evidence for any label, with each label's "inside" as a further output."""
    if anything is None:
        return None
    rivals = [evidence.cell[:, :1] for evidence in labels if evidence is not None]
    return replace(anything, cell=np.concatenate([anything.cell, *rivals], axis=1))


def _fit_inside(
    showing: list[View], count: int, others: list[View], recipe: _Recipe, description: Description,
    rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    samples, targets, folds, unknown = [], [], [], []
    for view in showing + others:
        cells = view.shape[0] * view.shape[1]
        if len(view.counted):
            points = _within(view.counted, count // 3, 1.0, rng)[0]
            points = np.vstack([points, rng.random((count - count // 3, 2)) * view.shape[::-1]])
        else:
            points = rng.random((min(recipe.other_samples, cells), 2)) * view.shape[::-1]
        unlabelled = len(points)
        if len(view.foreign):
            points = np.vstack([points, _within(view.foreign, recipe.other_samples, 0.8, rng)[0]])
        groups = _windows(points, recipe.window, view.shape)
        target = view.inside().ravel()[groups].mean(axis=1) if len(view.counted) else np.zeros(len(groups))
        kept = np.arange(len(groups))
        if len(view.ignored):
            ignored = coverage(view.ignored, view.shape).max(axis=0).ravel()[groups].mean(axis=1)
            kept = kept[ignored <= target + 0.5]
        samples.append(description.vectors(view.scene, groups[kept]))
        targets.append(target[kept])
        folds.append(np.full(len(kept), view.fold))
        unknown.append((target[kept] == 0) & (kept < unlabelled) & (not view.complete))
    matrix, target, fold, doubt = _stacked(samples), *map(np.concatenate, (targets, folds, unknown))
    models = cross_fit(matrix, target[:, None], fold, recipe.penalty)
    if not doubt.any():
        return models
    # The unlabelled cells that look most like the label may well be it, so they stop counting against it.
    scores = (matrix @ models[:, 0, :-1].T + models[:, 0, -1])[np.arange(len(fold)), fold]
    hidden = doubt & (scores > np.quantile(scores[doubt], 1 - HIDDEN_SHARE))
    return cross_fit(matrix, target[:, None], fold, recipe.penalty, weights=1.0 - hidden)


def _fit_layout(
    showing: list[View], count: int, extent: np.ndarray, recipe: _Recipe, description: Description,
    rng: np.random.Generator,
) -> np.ndarray:  # fmt: skip
    samples, targets = [], []
    for view in showing:
        points, places, sides = _within(view.counted, count, 1.1, rng)
        samples.append(description.vectors(view.scene, _windows(points, recipe.layout_window, view.shape)))
        targets.append(
            np.hstack([places, 2 * np.abs(places) - 1.1, np.log(sides / max(view.shape) / extent)])
        )
    folds = np.repeat([view.fold for view in showing], count)
    return cross_fit(
        _stacked(samples), np.vstack(targets), folds, recipe.layout_penalty, logistic=False, iterations=8
    )


def _within(
    boxes: np.ndarray, count: int, reach: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Random points in boxes, their places there from -`reach` to `reach`, and those boxes' sides."""
    chances = np.sqrt(areas(boxes))
    boxes = boxes[rng.choice(len(boxes), count, p=chances / chances.sum())]
    places, sides = rng.uniform(-reach, reach, (count, 2)), boxes[:, 2:] - boxes[:, :2]
    return boxes[:, :2] + (places + 1) / 2 * sides, places, sides


def _windows(points: np.ndarray, side: int, shape: tuple[int, int]) -> np.ndarray:
    """(n, side^2): the cells of a square around each point."""
    corners = np.floor(points + (1 - side) / 2).astype(np.intp)
    x, y = (np.clip(corners[:, axis, None] + np.arange(side), 0, shape[1 - axis] - 1) for axis in (0, 1))
    return (y[:, :, None] * shape[1] + x[:, None, :]).reshape(len(points), -1)


def _stacked(samples: list[Any]) -> Any:
    return sparse.vstack(samples, format="csr") if sparse.issparse(samples[0]) else np.vstack(samples)
