"""Whether the box duplicates a stronger one, lies in or around others, or is supported by weaker ones."""

import numpy as np

from ctxdask.core.jit import fast_kernel
from ctxdask.cues.base import Cue, Model, View


class OverlapCue(Cue):
    """The score is 1 minus the largest probability times IoU among stronger boxes of the same label.

    Neighbours are weighted by their probability, so a higher score threshold changes the columns little.
    """

    def columns(self, model: Model, view: View) -> np.ndarray:
        return overlap_columns(*view.overlap, view.detections.label, view.probability)


@fast_kernel
def overlap_columns(
    iou: np.ndarray, inside: np.ndarray, holds: np.ndarray, label: np.ndarray, probability: np.ndarray
) -> np.ndarray:
    """Columns 0 to 7 describe stronger boxes of the label, 8 to 11 weaker ones, and 12 to 15 other labels.

    Columns 16 to 18 are the summed probabilities of those three, and 19 is the gap to the label's best box.
    """
    columns = np.zeros((len(iou), 20))
    for box in range(len(iou)):
        out = columns[box]
        for voter in range(iou.shape[1]):
            weight, overlap = probability[voter], iou[box, voter]
            close, tight = min(max((overlap - 0.3) / 0.4, 0), 1), min(max((overlap - 0.7) / 0.2, 0), 1)
            if label[voter] != label[box]:  # another label
                out[12] = max(out[12], weight * tight)
                out[13] += weight * close
                out[14] = max(out[14], weight * inside[box, voter])
                out[15] = max(out[15], weight * holds[box, voter])
                out[18] += weight
            elif voter > box:  # a weaker box, which may support this one
                out[8] += weight * close
                out[9] += weight * tight
                out[10] += weight * (1 - close) * holds[box, voter]
                out[11] += weight * (1 - close) * inside[box, voter]
                out[17] += weight
            elif voter < box:  # a stronger box, which this one may duplicate
                out[0], out[1] = max(out[0], weight * overlap), max(out[1], overlap)
                for k, share in enumerate(
                    (close, np.float64(inside[box, voter]), np.float64(holds[box, voter]))
                ):
                    out[2 + 2 * k] = max(out[2 + 2 * k], weight * share)
                    out[3 + 2 * k] += weight * share
                out[16] += weight
                out[19] = max(out[19], weight - probability[box])
        out[0] = 1 - out[0]
        for k in 3, 5, 7, 16, 17, 18:
            out[k] = np.log1p(out[k])
        for k in range(8, 14):
            out[k] = np.sqrt(out[k])
    return columns


CUE = OverlapCue
