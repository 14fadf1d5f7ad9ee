"""The boxes that refinement chooses from, and the features that its three models read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ctxdask.context.neighbours import overlap_between
from ctxdask.context.sampling import sides
from ctxdask.core.boxes import Boxes
from ctxdask.cues.base import MAX_VOTERS, View
from ctxdask.cues.overlap import overlap_columns
from ctxdask.cues.search import TRUST, Opinion, outward_moves
from ctxdask.metrics.suppression import suppressors

MAX_IOU = 0.65  # between two refined boxes of one label
_LOWEST = -9.0  # log odds


class Candidates(NamedTuple):
    """Detections, and then the search's own boxes. Every field has a row for each."""

    boxes: Boxes  # the score is a first guess at the log odds; the flag is 1 for the search's own
    size: np.ndarray  # (n, 2) of the image
    columns: np.ndarray
    suggestions: np.ndarray  # (n, 4, k): outward moves of each edge, as shares of the side
    trust: np.ndarray  # the columns that say how far a box's suggestions can be trusted
    edges: np.ndarray  # (n, 4, k): other columns of each edge; first, the error that the network expects

    @classmethod
    def join(cls, images: Sequence["Candidates"]) -> "Candidates":
        """Those of several images, which are numbered by their positions."""
        boxes, *columns = zip(*images, strict=True)
        return cls(Boxes.join(boxes, number_images=True), *map(np.concatenate, columns))

    def take(self, rows: np.ndarray) -> "Candidates":
        """The rows that a mask or an array of positions picks."""
        return Candidates(self.boxes[rows], *(column[rows] for column in self[1:]))


def candidates_of(view: View, opinion: Opinion, log_odds: np.ndarray) -> Candidates:
    """One image's candidates, given its detections' rescored `log_odds`."""
    count, found = len(view.detections), opinion.found
    guess = logit((found.score * opinion.columns[count:, 0]).clip(1e-3, 0.99)) - 1
    boxes = Boxes.join([
        Boxes.of(view.detections.box, view.detections.label, log_odds),
        Boxes.of(found.box, found.label, guess, flag=1),
    ])  # fmt: skip
    voters = np.argsort(-log_odds, kind="stable")[:MAX_VOTERS]
    iou, inside, holds = overlap_between(boxes.box, boxes.box[voters])
    same, weight = boxes.label[:, None] == boxes.label[voters], expit(log_odds[voters])
    others = np.arange(len(boxes))[:, None] != voters
    close = np.clip((iou - 0.4) / 0.4, 0, 1) * others
    kin = same & others
    support = np.column_stack([
        np.sqrt((values * weight).max(axis=1, initial=0))
        for values in (kin * close, kin * iou, kin * inside, kin * holds, ~same * close, kin)
    ])  # fmt: skip
    size = np.tile(view.size, (len(boxes), 1))
    extent, gaps = sides(boxes.box), np.hstack([boxes.box[:, :2], size - boxes.box[:, 2:]])
    detector = np.append(view.log_odds, guess).clip(_LOWEST) / 2
    columns = np.column_stack([
        boxes.flag, boxes.score.clip(_LOWEST) / 2, detector, np.log(extent / size.max(axis=1, keepdims=True)),
        support, opinion.columns,
    ])  # fmt: skip
    trust = np.column_stack(
        [boxes.flag, expit(boxes.score), detector, support[:, 0], opinion.columns[:, TRUST]]
    )

    # Box voting, by the detections of the label and by those of any label.
    votes = np.maximum(iou - 0.5, 0) ** 2 * (view.probability[voters] + weight)
    moves = [
        outward_moves(boxes.box, (v @ boxes.box[voters] + 1e-4 * boxes.box) / (v.sum(axis=1)[:, None] + 1e-4))
        for v in (votes * same, votes)
    ]
    gaps = gaps / np.tile(extent, 2)
    border = 5 * gaps.clip(-0.2, 0.2), 5 * gaps.clip(-0.2) * (gaps < 0.08)
    edges = np.dstack([opinion.edges, *border, np.log(np.tile(extent / size, 2))])
    features = columns, np.dstack([*moves, opinion.moves]), trust, edges
    return Candidates(boxes, size, *(each.astype(np.float32) for each in features))


def ranking_columns(candidates: Candidates, boxes: Boxes) -> np.ndarray:
    """What predicts how well each of the moved `boxes` fits an object, whether or not it repeats another."""
    distance = np.sqrt(abs(outward_moves(candidates.boxes.box, boxes.box)).mean(axis=1, keepdims=True))
    return np.hstack([candidates.columns, distance], dtype=np.float32)


def without_repeats(ranked: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """The rows that suppression keeps, by image and then best first, and the detection that each comes from.

    That is the row itself; for one of the search's, the best detection that it suppressed, or else -1.
    """
    winner, order = suppressors(ranked, MAX_IOU), np.lexsort((-ranked.score, ranked.image))
    detections = order[ranked.flag[order] == 0]
    source = np.full(len(ranked), -1)
    winners, first = np.unique(winner[detections], return_index=True)
    source[winners] = detections[first]
    kept = order[winner[order] == order]
    return kept, source[kept]


def final_columns(kept: Boxes, columns: np.ndarray, source: np.ndarray) -> np.ndarray:
    """The kept boxes' ranking columns, and how they overlap each other."""
    images = np.split(np.arange(len(kept)), np.flatnonzero(np.diff(kept.image)) + 1)
    overlaps = [
        overlap_columns(
            *overlap_between(kept.box[rows], kept.box[rows[:MAX_VOTERS]]), kept.label[rows],
            expit(kept.score[rows]),
        )
        for rows in images
    ]  # fmt: skip
    return np.column_stack([kept.score, source < 0, columns, np.vstack(overlaps)]).astype(np.float32)
