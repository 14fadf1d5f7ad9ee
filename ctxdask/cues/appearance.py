"""Colour, edges and texture, on the box and just around it."""

import cv2
import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue
from ctxdask.maps.thumbnail import gradients

_ACROSS = (-0.5, 0, 0.3, 0.7, 1, 1.5)
_DOWN = (-0.3, 0, 0.25, 0.5, 0.75, 1, 1.3)


def _channels(scene: Scene) -> np.ndarray:
    """Sixteen channels of like spread. The first two are the diagonal edges, which a mirror swaps."""
    light, red, yellow = cv2.split(scene.layers["colour"] - np.float32(128))
    edges = cv2.split(scene.layers["edges"] * np.float32(1 / 10))[::-1]
    strength = np.mean(edges, axis=0)
    channels = [*(edge - strength for edge in edges), strength / 4 - 2]
    channels += [light / 64, red / 16, yellow / 16, np.sqrt(red**2 + yellow**2) / 16]
    for d_light, d_red, d_yellow in zip(*map(gradients, (light, red, yellow)), strict=True):
        channels += [np.sqrt(abs(d_light)) / 2, np.sqrt(np.sqrt(d_red**2 + d_yellow**2)) * 0.8]
    return cv2.merge([*channels, scene.layers["texture"] * np.float32(1 / 64)])


class AppearanceCue(LinearCue):
    """The SVM on the means of each part of a grid. Left and right count as one."""

    c = 1.0

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        means = grid_means(_channels(scene), (scene.width, scene.height), boxes, _ACROSS, _DOWN)
        folded = means[:, :, :3] + means[:, :, :1:-1, [1, 0, *range(2, means.shape[-1])]]
        return folded.reshape(len(boxes), np.prod(folded.shape[1:]))


CUE = AppearanceCue
