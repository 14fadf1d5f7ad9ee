"""Whether the whole image is the kind of scene that holds the label."""

import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue

_BANDS = np.linspace(0, 1, 5)
_SCALES = {"geometry": [128], "colour": [64, 12, 12], "edges": [40]}


class SceneCue(LinearCue):
    """The SVM on the maps' means in four horizontal bands, and on their deviations."""

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        maps = np.concatenate(
            [scene.layers[name] / np.array(scale, np.float32) for name, scale in _SCALES.items()], axis=2
        )
        bands = grid_means(maps, (1, 1), np.array([[0, 0, 1, 1]]), (0, 1), _BANDS)
        return np.tile(np.r_[bands.ravel(), 2 * maps.std(axis=(0, 1))], (len(boxes), 1))


CUE = SceneCue
