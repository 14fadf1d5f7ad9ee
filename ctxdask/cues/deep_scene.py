"""The deep features of the whole image."""

import numpy as np

from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue


class DeepSceneCue(LinearCue):
    """The SVM on the class token."""

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        return np.tile(scene.layers["gist"].astype(np.float32).ravel(), (len(boxes), 1))


CUE = DeepSceneCue
