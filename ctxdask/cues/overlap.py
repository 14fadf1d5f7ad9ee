"""Whether a box repeats a stronger one, is a part or a group of others, or is backed by weaker ones."""

import numpy as np

from ctxdask.cues.base import Cue, Model, View


class OverlapCue(Cue):
    """The score is 1 less the most that any stronger box of the label has of belief times IoU.

    Every neighbour counts by its belief, so that little changes when weak detections are cut off.
    """

    def columns(self, model: Model, view: View) -> np.ndarray:
        iou, inside, holds = view.overlap
        label, belief = view.detections.label, view.belief[view.voters].astype(np.float32)
        same, rank = label[:, None] == label[view.voters], np.arange(len(label))
        above = same & (rank[view.voters] < rank[:, None])
        stronger, other = above * belief, ~same * belief
        weaker = (same & (rank[view.voters] > rank[:, None])) * belief
        close, tight = np.clip((iou - 0.3) / 0.4, 0, 1), np.clip((iou - 0.7) / 0.2, 0, 1)
        loose = weaker * (1 - close)
        repeats = [1 - _most(stronger, iou), _most(above, iou)]
        for share in close, inside, holds:
            repeats += [_most(stronger, share), np.log1p(_total(stronger, share))]
        backing = [_total(weaker, close), _total(weaker, tight), _total(loose, holds), _total(loose, inside)]
        rivals = [
            np.sqrt(_most(other, tight)),
            np.sqrt(_total(other, close)),
            _most(other, inside),
            _most(other, holds),
        ]
        counts = [np.log1p(group.sum(axis=1)) for group in (stronger, weaker, other)]
        behind = np.maximum(stronger.max(axis=1) - view.belief, 0)
        return np.column_stack([*repeats, *np.sqrt(backing), *rivals, *counts, behind])


def _most(weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return (weights * shares).max(axis=1)


def _total(weights: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.einsum("nm,nm->n", weights, shares)


CUE = OverlapCue
