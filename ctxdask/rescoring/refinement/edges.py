"""Box regression: one model for every edge of every label, on the moves that others suggest."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ctxdask.context.sampling import sides
from ctxdask.core.boxes import Boxes, areas
from ctxdask.core.fitted import Parameter
from ctxdask.cues.search import OUTWARDS, outward_moves
from ctxdask.learners.additive import additive_terms, fit_additive
from ctxdask.learners.losses import huber_loss
from ctxdask.rescoring.refinement.candidates import Candidates

_UNIT = 0.1  # of a side, which gives the moves a spread of about 1
_FARTHEST, _LEAST_MOVE = 0.4, 0.005
_MOST_BOXES, _MOST_TREES, _BOXES_PER_TREE = 10_000, 120, 10
_GROUPS = 6  # of a label's edges: left or right, top and bottom, of detections and of the search's boxes


def _rows(candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's columns and group. A suggestion also comes multiplied by what says how far to trust it."""
    boxes, count = candidates.boxes, len(candidates.boxes)
    moves = candidates.suggestions / _UNIT
    trust = np.dstack([np.repeat(candidates.trust[:, None], 4, axis=1), candidates.edges[..., :1]])
    products = (np.tanh(moves)[..., None] * trust[:, :, None]).reshape(
        count, 4, moves.shape[2] * trust.shape[2]
    )
    columns = np.dstack([moves, np.roll(moves, 2, axis=1), candidates.edges[..., 1:], trust, products])
    groups = (_GROUPS * boxes.label + 3 * boxes.flag)[:, None] + (0, 1, 0, 2)
    return columns.reshape(4 * count, columns.shape[2]), groups.ravel()


def fit_edges(
    candidates: Candidates, rows: np.ndarray, objects: np.ndarray, weight: np.ndarray, n_labels: int,
    random: np.random.Generator,
) -> dict[str, Parameter]:  # fmt: skip
    """Learn from a sample of the `rows`, given every candidate's true box in `objects`, and its `weight`."""
    rows = rows[np.argsort(random.random(len(rows)) / weight[rows], kind="stable")[:_MOST_BOXES]]
    chosen, weight = candidates.take(rows), np.repeat(weight[rows], 4)
    target = outward_moves(chosen.boxes.box, objects[rows]).ravel() / _UNIT
    n_trees = min(_MOST_TREES, len(rows) // _BOXES_PER_TREE)
    model = fit_additive(
        *_rows(chosen), _GROUPS * n_labels, 0 * target, target, weight, weight, n_trees, random, huber_loss
    )
    return model | {"offsets": model["offsets"]._replace(dims=("group",))}


def predict_moves(model: Mapping[str, np.ndarray], candidates: Candidates) -> np.ndarray:
    """The (n, 4) outward moves, as shares of the sides."""
    return _UNIT * additive_terms(model, *_rows(candidates)).sum(axis=1).reshape(-1, 4)


def moved(candidates: Candidates, moves: np.ndarray, movable: np.ndarray) -> Boxes:
    """The boxes after the moves. A detection stays if it would hardly move, or its label is not `movable`."""
    boxes = candidates.boxes
    box = boxes.box + moves.clip(-_FARTHEST, _FARTHEST) * OUTWARDS * np.tile(sides(boxes.box), 2)
    box = np.clip(box.round(2), 0, np.tile(candidates.size, 2))
    stays = (boxes.flag == 0) & ((abs(moves).max(axis=1) < _LEAST_MOVE) | (movable[boxes.label] == 0))
    return replace(boxes, box=np.where((stays | (areas(box) <= 0))[:, None], boxes.box, box))
