"""Rescoring that loses no box, even of an image that failed or a label that training never saw."""

from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Scene
from ctxdask.rescoring.model import Rescorer


def rescore_every_box(rescorer: Rescorer, scene: Scene | None, boxes: Boxes) -> tuple[np.ndarray, np.ndarray]:
    """Scores and parts. Boxes that context cannot judge keep the detector's order, and have parts of 0.

    A label numbered past the model's gets the mean of what its score means for the known labels.
    """
    count = len(rescorer.labels)
    known = boxes.label < count
    scores, parts = np.zeros(len(boxes)), np.zeros((len(boxes), len(rescorer.parts)), np.float32)
    if scene is None:
        scores[known] = rescorer.without_image(boxes[known])
    else:
        scores[known], parts[known] = rescorer.rescore(scene, boxes[known])
    if not known.all():
        copies = boxes[np.repeat(np.flatnonzero(~known), count)]
        as_each_label = replace(copies, label=np.arange(len(copies), dtype=np.int32) % count)
        scores[~known] = rescorer.without_image(as_each_label).reshape(-1, count).mean(axis=1)
    return scores, parts
