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
        rank = np.arange(len(label))
        same = label[:, None] == label[view.voters]
        stronger = (same & (rank[view.voters] < rank[:, None])) * belief
        weaker = (same & (rank[view.voters] > rank[:, None])) * belief
        other = ~same * belief
        close = np.clip((iou - 0.3) / 0.4, 0, 1)
        tight = np.clip((iou - 0.7) / 0.2, 0, 1)
        repeat = (stronger * iou).max(axis=1)
        best_same = (same * belief).max(axis=1)
        s0 = stronger > 0
        return np.column_stack(
            [
                1 - repeat,
                (iou * s0).max(axis=1),
                (stronger * close).max(axis=1),
                np.log1p((stronger * close).sum(axis=1)),
                (stronger * inside).max(axis=1),
                (stronger * holds).max(axis=1),
                np.log1p((stronger * inside).sum(axis=1)),
                np.log1p((stronger * holds).sum(axis=1)),
                np.sqrt((weaker * close).sum(axis=1)),
                np.sqrt((weaker * tight).sum(axis=1)),
                np.sqrt((weaker * holds * (1 - close)).sum(axis=1)),
                np.sqrt((weaker * inside * (1 - close)).sum(axis=1)),
                np.sqrt((other * tight).max(axis=1)),
                np.sqrt((other * close).sum(axis=1)),
                (other * inside).max(axis=1),
                (other * holds).max(axis=1),
                np.log1p(stronger.sum(axis=1)),
                np.log1p(weaker.sum(axis=1)),
                np.maximum(best_same - view.belief, 0),
                np.log1p(other.sum(axis=1)),
            ]
        )


CUE = OverlapCue
