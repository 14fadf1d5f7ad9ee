"""The paper's context cues: an SVM on a map's samples around the box."""

import numpy as np

from ctxdask.context.prior import to_unit
from ctxdask.context.sampling import radial_samples
from ctxdask.core.scene import Scene
from ctxdask.cues.base import Model
from ctxdask.cues.linear import LinearCue


class RadialCue(LinearCue):
    """A vector holds 5 radii, 12 orientations and the map's channels, in that order, from 0 to 1."""

    layer: str

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        size, scaled = (scene.width, scene.height), self.options.radii == "scaled"
        return radial_samples(scene.layers[self.layer], size, boxes, scaled) * np.float32(1 / 255)

    def prior(self, model: Model, scene: Scene, label: int, height: float) -> np.ndarray:
        """The (h, w) score of an object `height` pixels high, centred on each cell of the map."""
        shape = scene.layers[self.layer].shape[:2]
        cells = np.indices(shape).reshape(2, -1).T[:, ::-1]
        centres = (cells + 0.5) * (scene.width / shape[1], scene.height / shape[0])
        vectors = self.describe(scene, np.hstack([centres - height / 2, centres + height / 2]))
        return to_unit(vectors @ model["weights"][label] + model["bias"][label]).reshape(shape)
