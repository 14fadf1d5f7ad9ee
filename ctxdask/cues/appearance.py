"""Colour, edges and texture, in the box and just around it."""

import math

import numpy as np

from ctxdask.context.pooling import grid_means
from ctxdask.core.jit import fast_kernel
from ctxdask.core.scene import Scene
from ctxdask.cues.linear import LinearCue

_ACROSS = (-0.5, 0, 0.3, 0.7, 1, 1.5)
_DOWN = (-0.3, 0, 0.25, 0.5, 0.75, 1, 1.3)
_MIRRORED = np.array([1, 0, *range(2, 16)])  # a mirror swaps the diagonal edges


@fast_kernel
def _channels(colour: np.ndarray, edges: np.ndarray, texture: np.ndarray) -> np.ndarray:
    """Sixteen channels of similar scale: four edge directions, edge strength, CIELAB, chroma, the gradients
    of lightness and colour along x and y, and texture.
    """
    single, (rows, columns, _) = np.float32, colour.shape
    out = np.empty((rows, columns, 16), single)
    for y in range(rows):
        for x in range(columns):
            strength = single(edges[y, x, 0] + edges[y, x, 1] + edges[y, x, 2] + edges[y, x, 3]) / single(40)
            for k in range(4):
                out[y, x, k] = single(edges[y, x, 3 - k]) / single(10) - strength
            out[y, x, 4] = strength / single(4) - single(2)
            out[y, x, 5] = single(colour[y, x, 0]) / single(64) - single(2)
            red, yellow = (
                single(colour[y, x, 1] - 128) / single(16),
                single(colour[y, x, 2] - 128) / single(16),
            )
            out[y, x, 6], out[y, x, 7], out[y, x, 8] = red, yellow, np.sqrt(red * red + yellow * yellow)
            for down in range(2):
                y0, y1 = np.uint32(max(y - down, 0)), np.uint32(min(y + down, rows - 1))
                x0, x1 = np.uint32(max(x - 1 + down, 0)), np.uint32(min(x + 1 - down, columns - 1))
                light = single(colour[y1, x1, 0]) - single(colour[y0, x0, 0])
                red = single(colour[y1, x1, 1]) - single(colour[y0, x0, 1])
                yellow = single(colour[y1, x1, 2]) - single(colour[y0, x0, 2])
                out[y, x, 9 + 2 * down] = np.sqrt(abs(light) / single(8))
                out[y, x, 10 + 2 * down] = np.sqrt(np.sqrt(red * red + yellow * yellow) * single(0.32))
            for k in range(3):
                out[y, x, 13 + k] = single(texture[y, x, k]) / single(64)
    return out


class AppearanceCue(LinearCue):
    """An SVM on the channels' means over a grid. Mirrored cells are added, so the cue is symmetric."""

    c = 1.0

    def describe(self, scene: Scene, boxes: np.ndarray) -> np.ndarray:
        channels = _channels(scene.layers["colour"], scene.layers["edges"], scene.layers["texture"])
        means = grid_means(channels, (scene.width, scene.height), boxes, _ACROSS, _DOWN)
        folded = means[:, :, :3] + means[:, :, :1:-1].take(_MIRRORED, axis=3)
        return folded.reshape(len(boxes), math.prod(folded.shape[1:]))


CUE = AppearanceCue
