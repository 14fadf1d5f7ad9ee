"""The second stage: a small network that turns each cell's evidence into weights for the box and the ring."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ctxdask.localize.blur import differences
from ctxdask.localize.channels import Inputs
from ctxdask.localize.scoring import Terms

HIDDEN = 32
BOX, RING, DOWN, ACROSS = range(4)
_SIZE_TERMS = 4


class Network(NamedTuple):
    """Weights, or their gradient. The four heads are box, ring, and two whose differences mark edges."""

    hidden: np.ndarray  # (units, channels)
    hidden_context: np.ndarray  # (units, context)
    heads: np.ndarray  # (4, units)
    direct: np.ndarray  # (4, channels)
    sizes: np.ndarray  # (height terms, width terms, context); [0, 0] is the global term

    @classmethod
    def initial(cls, inputs: Inputs, rng: np.random.Generator) -> "Network":
        """A sensible score before any training, which matters when there are only a few boxes."""
        channels, context = len(inputs.channels), len(inputs.context)
        shapes = (HIDDEN, channels), (HIDDEN, context), (4, HIDDEN), (4, channels)
        network = cls(*(np.zeros(shape, np.float32) for shape in (*shapes, (*[_SIZE_TERMS] * 2, context))))
        network.hidden[:] = rng.normal(0, channels**-0.5, network.hidden.shape)
        network.direct[BOX, [0, -1]] = 0.5, 0.17  # evidence counts for the box,
        network.direct[RING, [0, -1]] = -0.25, -0.25  # and against it when left just outside
        network.sizes[[2, 0, 1], [0, 2, 1], 0] = (
            -2.3,
            -2.3,
            1.7,
        )  # unusual shapes cost more than unusual sizes
        network.sizes[0, 0, 2] = 1  # the image's strongest evidence
        return network


class Pass:
    """One run of a network on one image: its `terms`, and what is needed to go back."""

    def __init__(self, network: Network, inputs: Inputs) -> None:
        self._network, self._context = network, inputs.context
        rows, columns = inputs.channels.shape[1:]
        self._cells = inputs.channels.reshape(-1, rows * columns).astype(np.float32, copy=False)
        self._active = network.hidden @ self._cells
        self._active += (network.hidden_context @ inputs.context)[:, None]
        np.maximum(self._active, 0, out=self._active)
        # Units that make the label's usual box score alike, whatever its size in cells.
        width, height = inputs.extent
        area_unit = 3.5 / (width * height)
        self._units = np.array([area_unit, area_unit, 1.2 / width, 1.2 / height], np.float32)[:, None]
        heads = self._units * (network.heads @ self._active + network.direct @ self._cells)
        heads = heads.reshape(4, rows, columns)
        # Differences telescope: summed over a box they leave only the values along its edges.
        self._down, self._across = (differences(n, zero_outside=True) for n in (rows, columns))
        box = heads[BOX] + self._down @ heads[DOWN] + heads[ACROSS] @ self._across.T
        self._heights, self._widths = _size_terms(rows, float(height)), _size_terms(columns, float(width))
        table = network.sizes @ inputs.context
        offset, table[0, 0] = float(table[0, 0]), 0
        self.terms = Terms(box, heads[RING], self._heights @ table @ self._widths.T, offset)

    def gradient(self, box: np.ndarray, ring: np.ndarray, boxes: np.ndarray, slopes: np.ndarray) -> Network:
        """From a loss's gradient in the two maps, and its `slopes` in the scores of `boxes`."""
        heads = self._units * np.array([box, ring, self._down.T @ box, box @ self._across]).reshape(4, -1)
        hidden = self._network.heads.T @ heads
        hidden *= self._active > 0
        widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
        table = (self._heights[heights] * slopes[:, None]).T @ self._widths[widths]
        by_channel = hidden @ self._cells.T
        return Network(
            by_channel,
            np.outer(by_channel[:, -1], self._context),  # the last channel is 1
            heads @ self._active.T,
            heads @ self._cells.T,
            table[:, :, None] * self._context,
        )


@lru_cache(maxsize=4096)
def _size_terms(cells: int, usual: float) -> np.ndarray:
    """For each side from 0 to `cells`: 1, its log ratio to the usual side, that squared, and its share."""
    sides = np.maximum(np.arange(cells + 1), 1)
    ratio = np.log(sides / usual)
    return np.stack([np.ones(cells + 1), ratio, ratio**2 / 2, 2 * sides / cells - 1], axis=1).astype("f4")
