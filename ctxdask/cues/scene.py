"""Whether the whole image is the kind of scene that holds the label."""

import cv2
import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue

_BANDS = np.linspace(0, 1, 5)
_LAYERS = ("geometry", "colour", "edges")
_SPREADS = np.array([128, 128, 128, 64, 12, 12, 40, 40, 40, 40])


class SceneCue(LinearCue):
    """The SVM on the maps' means in four horizontal bands, and on their deviations."""

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        layers, whole = [scene.layers[name] for name in _LAYERS], np.array([[0, 0, 1, 1]])
        bands = grid_means(cv2.merge(layers), (1, 1), whole, (0, 1), _BANDS)[0, :, 0]
        deviations = np.concatenate([cv2.meanStdDev(layer)[1].ravel() for layer in layers])
        vector = np.vstack([bands, 2 * deviations]) / _SPREADS
        return np.tile(vector.astype(np.float32).ravel(), (len(boxes), 1))


CUE = SceneCue
