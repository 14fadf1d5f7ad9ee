"""The deep features inside the box."""

import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue
from ctxdask.features.projection import LEADING_CHANNELS

_LINES = (0, 0.25, 0.75, 1)


class DeepBoxCue(LinearCue):
    """An SVM on mean patch features in the box's centre, edges and corners, with left and right averaged."""

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        patches = scene.layers["patches"][..., :LEADING_CHANNELS]
        means = grid_means(patches, (scene.width, scene.height), boxes, _LINES, _LINES)
        sides = (means[:, :, 0] + means[:, :, 2]) / 2
        return np.concatenate([sides, means[:, :, 1]], axis=1).reshape(len(boxes), 6 * means.shape[-1])


CUE = DeepBoxCue
