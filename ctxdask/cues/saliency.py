"""How much the box's centre stands out. The paper found this cue useless, so it is off by default."""

import numpy as np

from ctxdask.context.sampling import centres, read_pixels
from ctxdask.core.scene import Scene
from ctxdask.cues.base import Cue, Model, View


class SaliencyCue(Cue):
    """The map is itself the prior, for every label and size."""

    def prior(self, model: Model, scene: Scene, label: int, height: float) -> np.ndarray:
        return scene.layers["saliency"][..., 0] * np.float32(1 / 255)

    def columns(self, model: Model, view: View) -> np.ndarray:
        points = centres(view.detections.box)[:, None]
        return (read_pixels(view.scene.layers["saliency"], view.size, points)[:, 0] / 255).clip(0, 1)


CUE = SaliencyCue
