"""Colour and fine edges, on the box and just around it."""

import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue

_ACROSS = (-0.5, 0, 0.3, 0.7, 1, 1.5)
_DOWN = (-0.3, 0, 0.25, 0.5, 0.75, 1, 1.3)


class AppearanceCue(LinearCue):
    """The SVM on the means of each part of a grid."""

    c = 1.0

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        colour = (scene.layers["colour"] - np.float32(128)) * np.array([1 / 64, 1 / 16, 1 / 16], np.float32)
        edges = scene.layers["edges"] * np.float32(1 / 40)
        strength = edges.mean(axis=2, keepdims=True)
        chroma = np.hypot(colour[..., 1:2], colour[..., 2:])
        layer = np.concatenate([colour, chroma, strength - 2, 4 * (edges - strength)], axis=2)
        means = grid_means(layer, (scene.width, scene.height), boxes, _ACROSS, _DOWN)
        folded = means[:, :, :3] + means[:, :, :1:-1][..., [0, 1, 2, 3, 4, 5, 6, 8, 7]]
        return folded.reshape(len(boxes), np.prod(folded.shape[1:]))


CUE = AppearanceCue
