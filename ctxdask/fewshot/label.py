"""Learning one label, in closed forms and convex fits, from one box or from thousands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.random import hash_order
from ctxdask.core.scene import Example
from ctxdask.fewshot.appearance import Appearance, box_shapes, fit_appearance
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.candidates import describe_boxes
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER, cells_per_pixel
from ctxdask.fewshot.evidence import Evidence, fit_evidence, shows_size
from ctxdask.fewshot.score import DEFAULT_WEIGHTS, IMAGE, LabelModel, image_cues, region_filter
from ctxdask.fewshot.summary import summary_of
from ctxdask.fewshot.trials import Judged, fit_growth, judge, run_trial
from ctxdask.fewshot.weighting import HeldOut, Outcomes, fit_calibration, fit_weights

FOLDS = 3
_FEWEST_FOR_FOLDS = 12  # completely labelled images with the label
_EVIDENCE_IMAGES = 240  # with the label, and as many without
_QUICK_TRIALS = 10
_TRIALS = 120, 70, 20  # images with the label; those most like them without it; others
L = dict(margin=0.05, q=0.985, wrong=0.3)


@dataclass(frozen=True)
class Options:
    """The settings that training reads."""

    weights: str
    thetas: tuple[float, ...]
    iou: float


class Labelled(NamedTuple):
    """The training images in the order of a hash of their names, with their boxes described for every label."""

    order: np.ndarray  # positions in the training set
    summaries: np.ndarray
    tokens: np.ndarray
    complete: np.ndarray
    image: np.ndarray  # for each box, a position in `order`
    label: np.ndarray
    flag: np.ndarray
    vectors: np.ndarray
    shapes: np.ndarray  # NaN for a crop


class Learned(NamedTuple):
    """A label's model and, given enough completely labelled images, how its scores did out of fold."""

    model: LabelModel
    outcomes: Outcomes | None


def describe_examples(examples: Sequence[Example], seed: int, background: Background) -> Labelled:
    """The work on the truth that all labels share."""
    order = hash_order((example.scene.name for example in examples), seed, "search")
    images, boxes = [], []
    for place, position in enumerate(order):
        scene, truth = examples[position].scene, examples[position].truth
        stored, box = scene.layers[CELL_LAYER], truth.box * cells_per_pixel(scene)
        shapes = np.where(shows_size(box, stored.shape)[:, None], box_shapes(box), np.nan)
        images.append((summary_of(scene), scene.layers[TOKEN_LAYER].ravel(), examples[position].complete))
        boxes.append(
            (
                np.full(len(box), place),
                truth.label,
                truth.flag,
                describe_boxes(stored, box, background),
                shapes,
            )
        )
    return Labelled(
        np.array(order),
        *map(np.array, zip(*images, strict=True)),
        *map(np.concatenate, zip(*boxes, strict=True)),
    )


class LabelLearner:
    """Fits one label on any subset of the images, given as a mask."""

    def __init__(
        self,
        examples: Sequence[Example],
        labelled: Labelled,
        label: int,
        background: Background,
        options: Options,
    ) -> None:
        self.examples = [examples[position] for position in labelled.order]
        self.labelled, self.label, self.background, self.options = labelled, label, background, options
        mine = labelled.label == label
        self.right = mine & (labelled.flag == Flag.COUNTED)
        self.rejected = mine & (labelled.flag == Flag.REJECTED)
        self.wrong = self.rejected | ~mine & (labelled.flag == Flag.COUNTED)
        self.holds = self._images_with(self.right)
        self.lacks = labelled.complete & ~self._images_with(mine & ~self.rejected)
        self.every = np.ones(len(self.examples), bool)

    def learn(self) -> Learned | None:
        """None if the label has no counted box."""
        if not self.holds.any():
            return None
        evidence, options = self._evidence(self.every), self.options
        weights, theta, outcomes = DEFAULT_WEIGHTS.copy(), 0, None
        if options.weights == "none":
            weights[-3:] = 0
        thorough = (self.holds & self.labelled.complete).sum() >= _FEWEST_FOR_FOLDS
        if thorough:
            images, sample_weight = self._choose_images()
            folds = np.zeros(len(self.every), int)
            for group in (self.holds & self.labelled.complete, ~(self.holds & self.labelled.complete)):
                folds[group] = np.arange(group.sum()) % FOLDS
            fitted = [self._evidence(folds != fold) for fold in range(FOLDS)]
            evidences = [fitted[fold] for fold in folds[images]]
        else:
            images = np.flatnonzero(self.holds)[:_QUICK_TRIALS]
            evidences = [evidence] * len(images)
        trials = [
            run_trial(self.examples[n], self.label, e, self.background)
            for n, e in zip(images, evidences, strict=True)
        ]
        growth = fit_growth(trials)
        judged = judge(trials, growth, options.thetas, self.background)
        appearance = self._appearance(self.every, judged, images)
        if thorough:
            held_out = self._held_out(judged, images, folds, sample_weight)
            if options.weights != "fixed":
                weights, theta = fit_weights(held_out, weights, options.iou)
        model = LabelModel(
            evidence, appearance, growth, np.array(options.thetas[theta]), weights,
            region_filter(appearance, self.background), np.array([0, np.inf]),
        )  # fmt: skip
        if options.weights != "none":
            model = model._replace(ceiling=self._fit_ceiling(model, judged, theta))
        if thorough:
            outcomes = fit_calibration(held_out, model, theta, options.iou)
        return Learned(model, outcomes)

    def _images_with(self, boxes: np.ndarray) -> np.ndarray:
        return np.bincount(self.labelled.image[boxes], minlength=len(self.examples)) > 0

    def _evidence(self, images: np.ndarray) -> Evidence:
        others = ~self.holds & (self._images_with(self.wrong) | self.labelled.complete)
        groups = self.holds, others & self._images_with(self.rejected), others
        chosen = np.unique(
            np.concatenate([np.flatnonzero(group & images)[:_EVIDENCE_IMAGES] for group in groups])
        )
        background = self.background
        return fit_evidence(
            [self.examples[n] for n in chosen], self.label, background.cells, background.region_cells
        )

    def _appearance(self, images: np.ndarray, judged: Judged, tried: np.ndarray) -> Appearance:
        labelled = self.labelled
        right, wrong = self.right & images[labelled.image], self.wrong & images[labelled.image]
        mistakes = judged.vectors[(judged.iou < L["wrong"]) & images[tried[judged.trial]]]
        known, shapes = (self.holds | self.lacks) & images, labelled.shapes[right]
        return fit_appearance(
            labelled.vectors[right], np.vstack([labelled.vectors[wrong], mistakes]),
            shapes[~np.isnan(shapes[:, 0])], labelled.tokens[known], self.holds[known], self.background,
        )  # fmt: skip

    def _choose_images(self) -> tuple[np.ndarray, np.ndarray]:
        """Completely labelled images to try the network on, and how many images each stands for."""
        prototype = self.labelled.vectors[self.right].mean(axis=0)
        slopes = self.background.boxes.axes @ prototype
        lacking = np.flatnonzero(self.lacks)
        likeness = best_regions(self.labelled.summaries[lacking], slopes)
        hard = lacking[np.argsort(-likeness, kind="stable")[: _TRIALS[1]]]
        groups = np.flatnonzero(self.holds & self.labelled.complete), hard, np.setdiff1d(lacking, hard)
        chosen = [group[:most] for group, most in zip(groups, _TRIALS, strict=True)]
        weights = [
            np.full(len(some), len(group) / max(len(some), 1))
            for some, group in zip(chosen, groups, strict=True)
        ]
        return np.concatenate(chosen), np.concatenate(weights)

    def _held_out(
        self, judged: Judged, images: np.ndarray, folds: np.ndarray, sample_weight: np.ndarray
    ) -> HeldOut:
        """Every proposal's cues, from models that never saw its image."""
        own, whole = np.empty((len(judged.trial), 3)), np.empty((len(images), 2))
        for fold in range(FOLDS):
            appearance = self._appearance(folds != fold, judged, images)
            held = folds[images] == fold
            rows = held[judged.trial]
            own[rows] = appearance.cues(judged.vectors[rows], judged.shapes[rows])
            filters = region_filter(appearance, self.background)[None], appearance.token_filter[None]
            whole[held] = image_cues(self.labelled.summaries[images[held]], *filters)[:, 0]
        return HeldOut(judged, np.hstack([own, judged.qualities]), whole, folds[images], sample_weight)

    def _fit_ceiling(self, model: LabelModel, judged: Judged, theta: int) -> np.ndarray:
        """The ceiling is what a well-placed box would score on the likeliest regions of the collection's sample."""
        summaries, weights = self.background.fitted["summaries"], model.weights
        region = image_cues(summaries, model.region_filter[None], model.appearance.token_filter[None])[
            :, 0, 0
        ]
        high = np.quantile(region, L["q"])
        likeliest = np.argsort(-region, kind="stable")[: max(8, len(region) // 33)]
        vectors = self.background.region_boxes[likeliest]
        flat = vectors.reshape(-1, vectors.shape[2])
        likeness = (model.appearance.cues(flat, np.zeros((len(flat), 2)))[:, :2] @ weights[:2]).reshape(
            vectors.shape[:2]
        )
        likeness = np.median(likeness.max(axis=1) - 0.5 * (region[likeliest] - high))
        shape = model.appearance.cues(judged.vectors, judged.shapes)[:, 2]
        placing = (
            np.column_stack([shape, judged.qualities, judged.rings[:, theta]]) @ weights[2 : IMAGE.start]
        )
        best = np.full(judged.trial.max(initial=0) + 1, -np.inf)
        right = judged.iou >= 0.5
        np.maximum.at(best, judged.trial[right], placing[right])
        usual = _WELL_PLACED @ weights[2 : IMAGE.start]
        return np.array([high, likeness + np.median([*best[np.isfinite(best)], usual, usual]) + L["margin"]])


_WELL_PLACED = np.array(
    [-0.5, -0.3, -0.2, 3.0, 0.3, 0, 0, 0.1]
)  # a good box's cues, from its shape to its ring


def best_regions(summaries, slopes):
    from ctxdask.fewshot.summary import CHANNELS, TOKEN, apply_filters, resized

    return apply_filters(summaries, resized(slopes, CHANNELS)[None], np.zeros((1, TOKEN)))[0][:, 0]
