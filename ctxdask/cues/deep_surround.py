"""The deep features of what surrounds the box."""

import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue
from ctxdask.features.projection import LEADING_CHANNELS

_LINES = (-0.3, 0, 1, 1.3)


class DeepSurroundCue(LinearCue):
    """The SVM on the patches' means above, below and beside the box."""

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        patches = scene.layers["patches"][..., :LEADING_CHANNELS]
        means = grid_means(patches, (scene.width, scene.height), boxes, _LINES, _LINES)
        return np.hstack([means[:, 0, 1], means[:, 2, 1], (means[:, 1, 0] + means[:, 1, 2]) / 2])


CUE = DeepSurroundCue
