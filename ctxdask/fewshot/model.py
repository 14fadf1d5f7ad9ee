"""Searching stored images with a fitted model."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes, areas, pairwise_iou
from ctxdask.core.fitted import Fitted
from ctxdask.core.scene import Scene
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.candidates import PROPOSALS, Image
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER
from ctxdask.fewshot.linear import sigmoid
from ctxdask.fewshot.parameters import label_model
from ctxdask.fewshot.proposals import MAX_IOU, suppress, vote
from ctxdask.fewshot.score import BOX, CUES, IMAGE, LOCAL, RING, image_cues, image_part
from ctxdask.fewshot.summary import summary_of

PER_IMAGE = 100


class Scored(NamedTuple):
    """Boxes in pixels, with what their scores are made of."""

    boxes: Boxes
    parts: (
        np.ndarray
    )  # (n, 3): box, ring and whole image. Their sum is the score, or its log odds if calibrated
    cues: np.ndarray  # (n, len(CUES))

    def take(self, rows: np.ndarray) -> "Scored":
        """The rows that a mask or an array of positions picks."""
        return Scored(self.boxes[rows], self.parts[rows], self.cues[rows])


class Opinion(NamedTuple):
    """What the search makes of some given boxes, for one label."""

    label: int
    given: Scored  # in the order given
    found: Scored  # the search's own boxes, best first
    mended: np.ndarray  # (given, 4): the mean of the network's boxes near each, or the box itself


class Searcher:
    """Finds boxes in one image at a time, on any thread. Its scores are probabilities if `calibrated`."""

    layers = CELL_LAYER, TOKEN_LAYER

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.background = fitted, Background(fitted)
        self.calibrated: bool = fitted.info["calibrated"]
        self.models = {label: label_model(fitted, row) for row, label in enumerate(fitted.info["trained"])}
        lines = fitted["calibration"] if self.calibrated else [(1.0, 0.0)] * len(self.models)
        self._lines = dict(zip(self.models, lines, strict=True))

    def ceilings(self, summaries: np.ndarray) -> np.ndarray:
        """(images, labels) scores that no box exceeds; -inf for a label that was not trained."""
        ceilings = np.full((len(summaries), self.fitted.info["labels"]), -np.inf)
        if self.models:
            cues = image_cues(summaries, self.fitted["region_filter"], self.fitted["token_filter"])
            for row, (label, model) in enumerate(self.models.items()):
                ceilings[:, label] = self._final(label, model.ceilings(cues[:, row]))
        return ceilings

    def detect(
        self, scene: Scene, labels: Iterable[int] | None = None, per_image: int = PER_IMAGE,
        judged: Boxes | None = None,
    ) -> Boxes:  # fmt: skip
        """Up to `per_image` boxes of each label, by label and then best first.

        None overlaps a better or `judged` box of its label by more than `MAX_IOU`. By default, all labels.
        """
        return self.explain(scene, labels, per_image, judged).boxes

    def explain(
        self, scene: Scene, labels: Iterable[int] | None = None, per_image: int = PER_IMAGE,
        judged: Boxes | None = None,
    ) -> Scored:  # fmt: skip
        """`detect`, with each score's parts and cues."""
        found = [opinion.found for opinion in self.opinions(scene, None, labels, per_image, judged)]
        boxes, parts, cues = zip(
            Scored(Boxes.of(), np.empty((0, 3)), np.empty((0, len(CUES)))), *found, strict=True
        )
        return Scored(Boxes.join(boxes), np.vstack(parts), np.vstack(cues))

    def opinions(
        self, scene: Scene, boxes: np.ndarray | None, labels: Iterable[int] | None = None,
        per_image: int = PER_IMAGE, judged: Boxes | None = None,
    ) -> Iterator[Opinion]:  # fmt: skip
        """For each trained label asked for: the scores of (n, 4) `boxes` in pixels, and its own finds."""
        image, summary = Image(scene, self.background), summary_of(scene)[None]
        given = np.empty((0, 4)) if boxes is None else np.asarray(boxes, np.float64).reshape(-1, 4)
        in_cells = np.clip(given * image.scale, 0, image.shape[::-1] * 2).astype(np.float32)
        wanted = self.models.keys() if labels is None else self.models.keys() & set(map(int, labels))
        for label in sorted(wanted):
            model = self.models[label]
            whole = image_cues(summary, model.region_filter, model.appearance.token_filter)[0]
            proposals = model.propose(image, max(per_image, PROPOSALS))
            candidates = np.vstack([proposals.box, model.exact_boxes(image, proposals)])
            cues, mended = model.examine(image, proposals, candidates)
            best = (cues @ model.weights[LOCAL]).max(initial=np.finfo(np.float32).min)
            found = self._scored(label, image.in_pixels(mended), cues, whole, best)
            found = found.take(_best_apart(found.boxes, judged, per_image))
            if len(given):
                cues = model.examine(image, proposals, in_cells)[0]
                mended = model.examine(image, proposals, vote(in_cells, proposals.voters))[1]
                scored = self._scored(label, given, cues, whole, best)
                yield Opinion(label, scored, found, image.in_pixels(mended))
            else:
                yield Opinion(label, found.take(np.empty(0, int)), found, given)

    def _scored(
        self, label: int, pixels: np.ndarray, cues: np.ndarray, whole: np.ndarray, best: float
    ) -> Scored:
        """`whole` is the image's (1, 2) cues, and `best` its proposals' highest sum of box and ring."""
        model, (slope, intercept) = self.models[label], self._lines[label]
        cues = np.hstack([cues, np.broadcast_to(whole, (len(cues), 2))])
        box, ring, context = (cues[:, part] @ model.weights[part] for part in (BOX, RING, IMAGE))
        ceiling = model.ceilings(whole)
        context = image_part(np.maximum(box + ring, best), context, ceiling)
        # The minimum changes only the last bits, but the search's exactness rests on them.
        scores = np.minimum(self._final(label, box + ring + context), self._final(label, ceiling))
        parts = slope * np.column_stack([box, ring, context]) + (0, 0, intercept)
        return Scored(Boxes.of(pixels, label, scores), parts, cues)

    def _final(self, label: int, raw: np.ndarray) -> np.ndarray:
        slope, intercept = self._lines[label]
        return sigmoid(slope * raw + intercept) if self.calibrated else raw


def _best_apart(boxes: Boxes, judged: Boxes | None, count: int) -> np.ndarray:
    """The rows of one label's best boxes that overlap no better or judged one."""
    order = boxes.ranking()
    order = order[areas(boxes.box[order]) > 0]
    if judged is not None and len(order):
        seen = pairwise_iou(boxes.box[order], judged.box[judged.label == boxes.label[0]])
        order = order[seen.max(axis=1, initial=0) <= MAX_IOU]
    return order[suppress(boxes.box[order], MAX_IOU, count)]
