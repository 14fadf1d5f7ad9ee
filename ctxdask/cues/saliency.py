"""How much the box's centre stands out. The paper found this cue useless, so it is off by default."""

import numpy as np

from ctxdask.context.sampling import centres, read_at
from ctxdask.core.scene import Scene
from ctxdask.cues.base import Cue, Model, View


class SaliencyCue(Cue):
    """The map is itself the prior, for every label and size."""

    def prior(self, model: Model, scene: Scene, label: int, height: float) -> np.ndarray:
        return scene.layers["saliency"][..., 0] * np.float32(1 / 255)

    def columns(self, model: Model, view: View) -> np.ndarray:
        saliency = self.prior(model, view.scene, 0, 0)
        cells = centres(view.detections.box) / view.size * saliency.shape[::-1] - 0.5
        return read_at(saliency[..., None], cells[:, None])[:, 0].clip(0, 1)


CUE = SaliencyCue
