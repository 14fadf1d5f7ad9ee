"""Learning one label, in closed forms and convex fits, from one box or from thousands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Flag
from ctxdask.core.random import hash_order
from ctxdask.core.scene import Example
from ctxdask.fewshot.appearance import RIGHT, Appearance, box_shapes, fit_appearance
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.candidates import describe_boxes
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER, cells_per_pixel, normalise
from ctxdask.fewshot.edges import fit_growth, fit_shifts
from ctxdask.fewshot.evidence import Evidence, fit_evidence, shows_size
from ctxdask.fewshot.score import (
    BOX,
    DEFAULT_WEIGHTS,
    IMAGE,
    LOCAL,
    RING,
    LabelModel,
    box_cues,
    image_cues,
    region_filter,
)
from ctxdask.fewshot.summary import TOKEN, summary_of
from ctxdask.fewshot.trials import Judged, judge, matched_pairs, run_trial
from ctxdask.fewshot.weighting import HeldOut, Outcomes, fit_calibration, fit_weights, raise_ceiling

FOLDS = 3
_FEWEST_FOR_FOLDS = 12  # completely labelled images with the label
_EVIDENCE_IMAGES = 240  # with the label, and as many without
_QUICK_TRIALS = 10
_TRIALS = 120, 70, 20  # images with the label; those most like them without it; others
_WRONG_IOU = 0.3
_KNEE = 0.985  # of the sampled images lie below the ceiling's knee
_MARGIN = 0.09  # of the ceiling over a usual best box there. More costs less accuracy, and opens more images
_WELL_PLACED = np.array([-0.5, -0.3, -0.2, 3.0, 0.3, 0, 0, 0.1])  # a good box's cues, from shape to ring
_EXACT_BOXES = 10
_FEWEST_FOR_AGREEMENT, _MOST_LEFT_OUT = 8, 32  # boxes
# On the likeness's weights, by the examples' cosine to each other. That is low if the label fills the
# collection, whose mean is taken off every cell.
_LIKENESS_FACTORS = (0.15, 0.4), (0.3, 1)
_SHAPE_FACTORS = (2, 4), (1, 2)  # on the shape's weight, by the inverse of the log side's spread


@dataclass(frozen=True)
class Options:
    """The settings that training reads."""

    weights: str
    thetas: tuple[float, ...]  # the first serves until there is enough to choose by
    iou: float


class Labelled(NamedTuple):
    """The training images in the order of a hash of their names, and their boxes of every label."""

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
    shares: dict[str, float]  # of the box, the ring and the whole image in the spread of scores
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
        evidence, options, known = (
            self._evidence(self.every),
            self.options,
            self.holds & self.labelled.complete,
        )
        weights, theta = DEFAULT_WEIGHTS.copy(), 0
        if options.weights == "none":
            weights[-3:] = 0
        if known.sum() < _FEWEST_FOR_FOLDS:
            tried = np.flatnonzero(self.holds)[:_QUICK_TRIALS]
            judged, growth = self._try(tried, [evidence] * len(tried))
            model = self._model(evidence, growth, judged, tried, weights, theta, shifted=False)
            if not known.any():
                model = self._from_boxes_alone(model, judged)
            return Learned(model, self._shares(model, judged, theta), None)

        folds = (np.where(known, known.cumsum(), (~known).cumsum()) % FOLDS).astype(int)
        evidences = [self._evidence(folds != fold) for fold in range(FOLDS)]
        tried, sample_weight = self._choose_images()
        judged, growth = self._try(tried, [evidences[fold] for fold in folds[tried]])
        held_out = self._held_out(judged, tried, folds, sample_weight)
        if options.weights != "fixed":
            weights, theta = fit_weights(held_out, weights, options.iou)
        model = self._model(evidence, growth, judged, tried, weights, theta, shifted=True)
        model = raise_ceiling(held_out, model, theta, options.iou)
        outcomes = fit_calibration(held_out, model, theta, options.iou)
        return Learned(model, self._shares(model, judged, theta), outcomes)

    def _try(self, images: np.ndarray, evidences: list[Evidence]) -> tuple[Judged, np.ndarray]:
        pairs = zip(images, evidences, strict=True)
        trials = [run_trial(self.examples[n], self.label, evidence, self.background) for n, evidence in pairs]
        growth = fit_growth(*matched_pairs(trials))
        return judge(trials, growth, self.options.thetas, self.background), growth

    def _model(
        self, evidence: Evidence, growth: np.ndarray, judged: Judged, tried: np.ndarray, weights: np.ndarray,
        theta: int, *, shifted: bool,
    ) -> LabelModel:  # fmt: skip
        appearance, right = self._appearance(self.every, judged, tried), (judged.iou > 0.5) & shifted
        shifts = fit_shifts(judged.edge_features[right], judged.box[right], judged.nearest[right])
        sized = (self.right & ~np.isnan(self.labelled.shapes[:, 0])).sum()
        doubt = np.array(1.5 if sized >= 3 and not shifts.any() else 0.0)  # shifts do the same job better
        model = LabelModel(
            evidence, appearance, growth, shifts, doubt, np.array(self.options.thetas[theta]), weights,
            region_filter(appearance.prototype, self.background), np.array([0, np.inf]),
        )  # fmt: skip
        if self.options.weights == "none":
            return model
        return model._replace(ceiling=self._fit_ceiling(model, judged, theta))

    def _from_boxes_alone(self, model: LabelModel, judged: Judged) -> LabelModel:
        """With no completely labelled image to try scores on, the examples' agreement stands in."""
        labelled, others = self.labelled, self.wrong & ~self.rejected
        appearance = model.appearance.with_rivals(labelled.vectors[others], labelled.label[others])
        model = model._replace(appearance=appearance, exact=np.array(_EXACT_BOXES))
        if self.options.weights == "none":
            return model
        cosines, regions = self._left_out()
        if self.options.weights == "learned" and len(cosines) >= _FEWEST_FOR_AGREEMENT:
            weights = model.weights.copy()
            weights[:2] *= np.interp(np.median(cosines), *_LIKENESS_FACTORS)
            weights[2] *= np.interp(np.sqrt(appearance.shape[1, 0]), *_SHAPE_FACTORS)
            model = model._replace(weights=weights)
        model = model._replace(ceiling=self._fit_ceiling(model, judged, 0))
        if not len(cosines):
            return model
        # The sample may hold no object of the label, or only ones too small for its regions.
        scores = model.weights[0] * np.minimum(cosines, RIGHT) + _usual_placing(model, judged, 0)
        rise = np.median(scores - model.local_ceilings(regions))
        return model._replace(ceiling=model.ceiling + np.array([0, max(rise, 0)]))

    def _left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Some right boxes' cosines, and their images' cue "region", to the mean box of the other images.

        Both are empty with fewer than three images.
        """
        vectors, images = self.labelled.vectors[self.right], self.labelled.image[self.right]
        rows = np.arange(0, len(images) * (self.holds.sum() >= 3), -(-len(images) // _MOST_LEFT_OUT))
        means = normalise((images[rows, None] != images).astype(np.float32) @ vectors)
        regions = [
            image_cues(
                self.labelled.summaries[[n]], region_filter(mean, self.background), np.zeros(TOKEN + 1)
            )
            for n, mean in zip(images[rows], means, strict=True)
        ]
        return (vectors[rows] * means).sum(axis=1), np.reshape(regions, (-1, 2))[:, 0]

    def _shares(self, model: LabelModel, judged: Judged, theta: int) -> dict[str, float]:
        """Standard deviations, over the tried proposals and the collection's sample, that sum to 1."""
        summaries, appearance = self.background.fitted["summaries"], model.appearance
        parts = {
            "box": box_cues(appearance, judged.vectors, judged.box, judged.qualities) @ model.weights[BOX],
            "ring": judged.rings[:, theta] * model.weights[RING],
            "global": image_cues(summaries, model.region_filter, appearance.token_filter)
            @ model.weights[IMAGE],
        }
        spreads = np.array([values.std() if len(values) else 0 for values in parts.values()])
        spreads[0] += 1e-9
        return dict(zip(parts, (spreads / spreads.sum()).tolist(), strict=True))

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
        mistakes = judged.vectors[(judged.iou < _WRONG_IOU) & images[tried[judged.trial]]]
        known, shapes = (self.holds | self.lacks) & images, labelled.shapes[right]
        return fit_appearance(
            labelled.vectors[right], np.vstack([labelled.vectors[wrong], mistakes]),
            shapes[~np.isnan(shapes[:, 0])], labelled.tokens[known], self.holds[known], self.background,
        )  # fmt: skip

    def _choose_images(self) -> tuple[np.ndarray, np.ndarray]:
        """Completely labelled images to try the network on, and how many images each stands for."""
        prototype, lacking = self.labelled.vectors[self.right].mean(axis=0), np.flatnonzero(self.lacks)
        filters = region_filter(prototype, self.background), np.zeros(TOKEN + 1)
        likeness = image_cues(self.labelled.summaries[lacking], *filters)[:, 0, 0]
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
        own, whole = np.empty((len(judged.trial), len(DEFAULT_WEIGHTS) - 3)), np.empty((len(images), 2))
        for fold in range(FOLDS):
            appearance, held = self._appearance(folds != fold, judged, images), folds[images] == fold
            rows = held[judged.trial]
            own[rows] = box_cues(appearance, judged.vectors[rows], judged.box[rows], judged.qualities[rows])
            filters = region_filter(appearance.prototype, self.background), appearance.token_filter
            whole[held] = image_cues(self.labelled.summaries[images[held]], *filters)[:, 0]
        return HeldOut(judged, own, whole, folds[images], sample_weight)

    def _fit_ceiling(self, model: LabelModel, judged: Judged, theta: int) -> np.ndarray:
        """The knee, and a little more than a well-placed box would score on the likeliest sampled regions."""
        appearance, weights = model.appearance, model.weights[LOCAL]
        summaries = self.background.fitted["summaries"]
        region = image_cues(summaries, model.region_filter, appearance.token_filter)[:, 0, 0]
        knee = np.quantile(region, _KNEE)
        likeliest = np.argsort(-region, kind="stable")[: max(8, len(region) // 33)]
        likeness = (appearance.likeness(self.background.region_boxes[likeliest]) @ weights[:2]).max(axis=1)
        likeness = np.median(likeness - 0.5 * (region[likeliest] - knee))
        return np.array([knee, likeness + _usual_placing(model, judged, theta) + _MARGIN])


def _usual_placing(model: LabelModel, judged: Judged, theta: int) -> float:
    """What an image's best right box usually scores apart from its likeness and its image."""
    weights = model.weights[LOCAL][2:]
    shape = model.appearance.shape_density(judged.box)
    placing = np.column_stack([shape, judged.qualities, judged.rings[:, theta]]) @ weights
    right = judged.iou >= 0.5
    best = [placing[right & (judged.trial == trial)].max() for trial in np.unique(judged.trial[right])]
    return np.median([*best, *[_WELL_PLACED @ weights] * 2])
