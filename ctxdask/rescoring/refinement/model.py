"""A fitted refinement, applied to one image at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.fitted import Fitted, strip_prefix
from ctxdask.core.scene import Scene
from ctxdask.fusion.inputs import probability
from ctxdask.learners.additive import additive_terms
from ctxdask.rescoring.model import Rescorer, rescore_every_box
from ctxdask.rescoring.refinement.candidates import (
    candidates_of,
    final_columns,
    ranking_columns,
    without_repeats,
)
from ctxdask.rescoring.refinement.edges import moved, predict_moves
from ctxdask.rescoring.refinement.levels import Level, is_used
from ctxdask.rescoring.selection import recalibrated

CANNOT_REFINE = (
    'This model cannot refine. Fit it again with detections, features = "dinov2" and `refine` left on.'
)


class Refined(NamedTuple):
    """An image's detections rescored, and its refined boxes, best first."""

    scores: np.ndarray
    parts: np.ndarray
    boxes: Boxes
    source: np.ndarray  # of each refined box, the row of its detection; -1 if it was added


class Refiner:
    """Moves, adds and drops boxes, for a rescoring model that was fitted with `refine`."""

    def __init__(self, fitted: Fitted, rescorer: Rescorer) -> None:
        self._rescorer, self._own = rescorer, strip_prefix(fitted, "refine")
        self._edges, self._ranking, self._final = (
            strip_prefix(fitted, f"refine_{name}") for name in ("edges", "ranking", "final")
        )
        self.thresholds = self._own["thresholds"]

    def refine(self, scene: Scene | None, detections: Boxes) -> Refined:
        """Boxes of an image that failed (`scene` is None), or of a label that the model lacks, are kept."""
        rescorer, levels = self._rescorer, np.append(self._own["levels"], Level.RESCORED)
        if scene is None or not levels.any():
            scores, parts = rescore_every_box(rescorer, scene, detections)
            order = replace(detections, score=scores).ranking()
            return Refined(scores, parts, replace(detections, score=scores)[order], order)

        known = np.flatnonzero(detections.label < len(rescorer.labels))
        known = known[detections[known].ranking()]
        view = rescorer.view(scene, detections[known])
        opinion = rescorer.opinion(view)
        scores, parts = rescore_every_box(rescorer, scene, detections, opinion)
        candidates = candidates_of(view, opinion, parts[known].sum(axis=1, dtype=np.float64))
        boxes = moved(candidates, predict_moves(self._edges, candidates), self._own["moves"])
        columns = ranking_columns(candidates, boxes)
        boxes = _with_terms(boxes, self._ranking, columns)
        rows, source = without_repeats(boxes)
        boxes = _with_terms(boxes[rows], self._final, final_columns(boxes[rows], columns[rows], source))
        boxes = replace(boxes, score=probability(recalibrated(self._own["recalibration"], boxes.score)))

        used = is_used(levels[boxes.label], source)
        kept = np.flatnonzero(levels[np.minimum(detections.label, len(levels) - 1)] == Level.RESCORED)
        table = Boxes.join([replace(detections, score=scores)[kept], boxes[used]])
        source, order = np.append(kept, np.append(known, -1)[source[used]]), table.ranking()
        return Refined(scores, parts, Boxes.of(table.box, table.label, table.score)[order], source[order])


def _with_terms(boxes: Boxes, model: dict[str, np.ndarray], columns: np.ndarray) -> Boxes:
    return replace(boxes, score=boxes.score + additive_terms(model, columns, boxes.label).sum(axis=1))
