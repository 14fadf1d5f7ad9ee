"""Model selection: how much of the refinement each label uses."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.metrics.evaluation import evaluate
from ctxdask.metrics.ranking import Ranking
from ctxdask.metrics.settings import EvaluateSettings
from ctxdask.rescoring.selection import learnable_labels, steady_settings
from ctxdask.rescoring.training_data import FOLDS, MatchedDetections


class Level(IntEnum):
    """How much of the refinement a label uses."""

    RESCORED = 0
    REFINED = 1  # edges may move, repeats are dropped, and scores are new
    ADDING = 2  # and missed objects are added


def is_used(levels: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Which refined boxes are in the table, given each one's label's level."""
    return levels >= np.where(source < 0, Level.ADDING, Level.REFINED)


@dataclass(frozen=True)
class Tables:
    """The refined boxes of the completely labelled training images, out of fold."""

    data: MatchedDetections
    rule: EvaluateSettings
    n_labels: int
    refined: Boxes
    source: np.ndarray

    def table(self, rescored: np.ndarray, levels: np.ndarray) -> Boxes:
        """The table under (folds, labels) `levels`, given the detections' `rescored` scores."""
        data, refined = self.data, self.refined
        kept = data.judged(rescored)
        kept = kept[
            (levels[data.fold[kept.image], kept.label] == Level.RESCORED) | ~data.complete[kept.image]
        ]
        return Boxes.join(
            [kept, refined[is_used(levels[data.fold[refined.image], refined.label], self.source)]]
        )

    def choose_levels(self, rescored: np.ndarray, held_out_scores: np.ndarray) -> tuple[np.ndarray, Boxes]:
        """Each label's level, and the table in which each fold has the levels that the others would choose.

        A label takes the level with the best sum of the job's metric and COCO AP, which sees tighter edges,
        among those that do not lower the job's metric. If the whole table would score less than the
        rescored one, of which `held_out_scores` are the scores, no label is refined.
        """
        own, tight = (
            self._values(rescored, rule)
            for rule in (steady_settings(self.rule), self.rule.model_copy(update={"protocol": "coco"}))
        )
        merit = np.where(own >= own[Level.RESCORED], own + tight, -1)
        levels = merit.argmax(axis=0).astype(np.uint8) * learnable_labels(self.data, self.n_labels)
        held_out, unrefined = (self.table(held_out_scores, each) for each in (levels[1:], 0 * levels[1:]))
        after, before = (
            evaluate(self.data.truth, table, len(self.data.fold), self.n_labels, self.rule).mean
            for table in (held_out, unrefined)
        )
        return (levels[0], held_out) if after >= before else (0 * levels[0], unrefined)

    def _values(self, rescored: np.ndarray, rule: EvaluateSettings) -> np.ndarray:
        """(levels, 1 + folds, labels) values: on all images, and without each fold."""
        data, values = self.data, []
        for level in Level:
            table = self.table(rescored, np.full((FOLDS, self.n_labels), level))
            ranking = Ranking.of(data.truth, table, len(data.fold), self.n_labels, rule, capped=False)
            weights = ((data.fold != without).astype(np.uint8) for without in range(-1, FOLDS))
            values.append([ranking.scores(each, int(each.sum())).mean(axis=0) for each in weights])
        return np.nan_to_num(values)
