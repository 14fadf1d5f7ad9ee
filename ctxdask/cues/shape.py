"""Whether the box's size, aspect ratio and position are typical of the label's correct boxes."""

from collections.abc import Sequence

import numpy as np

from ctxdask.context.sampling import centres, sides
from ctxdask.core.fitted import Parameter
from ctxdask.cues.base import Cue, Model, TrainingImage, View

Measures = tuple[np.ndarray, np.ndarray, np.ndarray]


def _measures(view: View) -> np.ndarray:
    """Log height as a share of the image's and in pixels, log aspect ratio, and the centre's y as a share."""
    width, height = np.log(sides(view.detections.box)).T
    down = centres(view.detections.box)[:, 1] / view.scene.height
    return np.column_stack([height - np.log(view.scene.height), height, width - height, down])


class ShapeCue(Cue[Measures]):
    """The score is ``exp(-mean(z**2) / 2)``, over the measures' standard scores z."""

    def study(self, examples: Sequence[TrainingImage], seed: int) -> Measures:
        measures = [_measures(example.view)[example.outcome == 1] for example in examples]
        labels = [example.view.detections.label[example.outcome == 1] for example in examples]
        return (
            np.concatenate(measures),
            np.concatenate(labels),
            np.repeat(np.arange(len(examples)), list(map(len, labels))),
        )

    def fit(self, statistics: Measures, images: np.ndarray) -> dict[str, Parameter]:
        measures, label = (column[images[statistics[2]]] for column in statistics[:2])
        moments = np.zeros((self.n_labels, 2, measures.shape[1]))
        pooled = np.stack([measures, measures**2], axis=1)
        np.add.at(moments, label, pooled)
        moments += 3 * pooled.sum(axis=0) / max(len(label), 1)  # shrinks rare labels towards all labels
        mean, square = moments.transpose(1, 0, 2) / (np.bincount(label, minlength=self.n_labels)[:, None] + 3)
        return {
            "mean": Parameter(
                ("label", "measure"), mean, "of the correct boxes' sizes, proportions and heights"
            ),
            "deviation": Parameter(("label", "measure"), np.sqrt(square - mean**2 + 0.003), "of the same"),
        }

    def columns(self, model: Model, view: View) -> np.ndarray:
        label, measures = view.detections.label, _measures(view)
        z = (measures - model["mean"][label]) / model["deviation"][label]
        box = view.detections.box / np.tile(view.size, 2)
        margins = np.column_stack([np.minimum(box[:, 0], 1 - box[:, 2]), box[:, 1], 1 - box[:, 3]])
        at_border = np.exp(-np.maximum(margins, 0) / 0.02)
        off_centre = abs(box[:, 0] + box[:, 2] - 1)
        return np.column_stack(
            [np.exp(-(z**2).mean(axis=1) / 2), np.arcsinh(z), measures[:, :2], at_border, off_centre]
        )


CUE = ShapeCue
