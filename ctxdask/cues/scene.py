"""Whether the whole image is the kind of scene that holds the label."""

import cv2
import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue

_BANDS = np.linspace(0, 1, 5)
_WHOLE = np.array([[0.0, 0, 1, 1]])
_LAYERS = ("geometry", "colour", "edges")
_SPREADS = np.array([128, 128, 128, 64, 12, 12, 40, 40, 40, 40])


class SceneCue(LinearCue):
    """The SVM on the maps' means in four horizontal bands, and on their deviations."""

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        layers = [scene.layers[name] for name in _LAYERS]
        rows = np.concatenate([cv2.reduce(layer, 1, cv2.REDUCE_AVG, dtype=cv2.CV_32F) for layer in layers], 2)
        bands = grid_means(rows, (1, 1), _WHOLE, (0, 1), _BANDS)[0, :, 0]
        deviations = np.concatenate([cv2.meanStdDev(layer)[1] for layer in layers])
        vector = np.concatenate([bands, 2 * deviations.T]) / _SPREADS
        return vector.astype(np.float32).reshape(1, -1).repeat(len(boxes), axis=0)


CUE = SceneCue
