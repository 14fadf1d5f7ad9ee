"""An example that is a whole small image, with no surroundings and at an unknown scale."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.scene import Example, Scene
from ctxdask.fewshot.background import Background
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER, cells_per_pixel
from ctxdask.fewshot.evidence import shows_size

Encode = Callable[[np.ndarray, int], Mapping[str, np.ndarray]]
_CELL_PIXELS = 14
_FEWEST_CELLS, _MOST_CELLS, _MARGIN = 3, 10, 6


def crop_example(name: str, rgb: np.ndarray, label: int, encode: Encode) -> Example:
    """The example whose one box is all of `rgb`. ``encode(rgb, cells)`` gives an image's stored layers.

    The crop is encoded inside a plain margin, so that it is seen as an object and not as a scene.
    """
    import cv2  # slow to import, and most queries have no crop

    height, width = rgb.shape[:2]
    cells = np.clip(round(max(height, width) / _CELL_PIXELS), _FEWEST_CELLS, _MOST_CELLS)
    rows, columns = (max(1, round(side * cells / max(height, width))) for side in (height, width))
    method = cv2.INTER_AREA if width > columns * _CELL_PIXELS else cv2.INTER_CUBIC
    inner = cv2.resize(rgb, (columns * _CELL_PIXELS, rows * _CELL_PIXELS), interpolation=method)
    colour = np.median(np.vstack([inner[0], inner[-1], inner[:, 0], inner[:, -1]]), axis=0).tolist()
    reach = _MARGIN * _CELL_PIXELS
    framed = cv2.copyMakeBorder(inner, reach, reach, reach, reach, cv2.BORDER_CONSTANT, value=colour)
    layers = encode(framed, max(rows, columns) + 2 * _MARGIN)
    own = layers[CELL_LAYER][_MARGIN : _MARGIN + rows, _MARGIN : _MARGIN + columns]
    scene = Scene(name, width, height, {CELL_LAYER: own, TOKEN_LAYER: layers[TOKEN_LAYER]})
    return Example(scene, Boxes.of([0, 0, width, height], label), Boxes.of(), complete=False)


def adapt_crop(example: Example, background: Background, scales: np.ndarray) -> Example:
    """A crop with its cells filtered to what the collection's could be; any other example as it is.

    Cut from its surroundings, an object gains features that no image of the collection has. A Wiener
    filter shrinks those. `scales` are the lengths, as features, of one step of each stored channel.
    """
    scene, truth = example.scene, example.truth
    if example.complete or len(truth) != 1:
        return example
    stored, mean = scene.layers[CELL_LAYER], background.cells.mean
    if shows_size(truth.box * cells_per_pixel(scene), stored.shape).any():
        return example
    signal = background.region_covariance
    noise = np.diag((signal.diagonal() * scales**2).mean() / scales**2 + 1e-6)
    cells = ((stored - mean) @ np.linalg.solve(signal + noise, signal) + mean).astype(np.float32)
    return replace(example, scene=replace(scene, layers={**scene.layers, CELL_LAYER: cells}))
