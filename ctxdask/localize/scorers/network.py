"""The second stage of the default score: a small network from a cell's channels to box and ring weights."""

from functools import lru_cache
from itertools import starmap
from typing import NamedTuple

import numpy as np

from ctxdask.core.fitted import Fitted, Parameter
from ctxdask.core.jit import kernel
from ctxdask.core.scene import Scene
from ctxdask.core.simd import padded
from ctxdask.localize.cell_features import CellFeatures
from ctxdask.localize.scorers.cell_classifiers import CellClassifiers
from ctxdask.localize.scorers.channels import NetworkInput, SharedChannels, label_inputs, shared_inputs
from ctxdask.localize.scorers.filters import COLUMNS, ROWS, copy_lanes, differences, tile_product
from ctxdask.localize.scoring import ScoreMaps

HIDDEN = 32
BOX, RING, DOWN, ACROSS = range(4)
_SIZE_TERMS = 4

_PER_LABEL = {
    "cell": (("evidence", "cell_feature"), "Linear evidence from a cell; the last column is the intercept"),
    "scene": (("scene_feature",), "Linear evidence from the whole image, then the intercept"),
    "extent": (("axis",), "The usual width and height of a box, as shares of the image's longer side"),
    "hidden": (("unit", "channel"), "The hidden units' weights on a cell's channels"),
    "hidden_context": (("unit", "context"), "The hidden units' weights on the whole image"),
    "heads": (("head", "unit"), "Box, ring and two edge heads, from the hidden units"),
    "direct": (("head", "channel"), "The same heads, straight from the channels"),
    "sizes": (
        ("height_term", "width_term", "context"),
        "The score of a box's size; [0, 0] is the global term",
    ),
}


class NetworkWeights(NamedTuple):
    """The weights, or their gradient.

    The four heads are the box map, the ring map, and two maps whose vertical and horizontal differences are
    added to the box map, so that they score the box's edges.
    """

    hidden: np.ndarray  # (units, channels)
    hidden_context: np.ndarray  # (units, context)
    heads: np.ndarray  # (4, units)
    direct: np.ndarray  # (4, channels)
    sizes: np.ndarray  # (height terms, width terms, context); [0, 0] is the global term

    @classmethod
    def initial(cls, inputs: NetworkInput, rng: np.random.Generator) -> "NetworkWeights":
        """Initial weights that already give a useful score, which matters with few training boxes."""
        channels, context = len(inputs.channels), len(inputs.context)
        shapes = (HIDDEN, channels), (HIDDEN, context), (4, HIDDEN), (4, channels)
        network = cls(*(np.zeros(shape, np.float32) for shape in (*shapes, (*[_SIZE_TERMS] * 2, context))))
        network.hidden[:] = rng.normal(0, channels**-0.5, network.hidden.shape)
        network.direct[BOX, [0, -1]] = 0.5, 0.17  # "inside" cells raise the score in the box,
        network.direct[RING, [0, -1]] = -0.25, -0.25  # and lower it in the ring
        network.sizes[[2, 0, 1], [0, 2, 1], 0] = -2.3, -2.3, 1.7  # odd shapes cost more than odd sizes
        network.sizes[0, 0, 2] = 1  # the global term starts as the image's peak cell score
        return network


class ForwardPass:
    """The network's `score_maps` for one image. With `learning`, it keeps the activations for `gradient`."""

    def __init__(self, network: NetworkWeights, inputs: NetworkInput, *, learning: bool = False) -> None:
        self._network, self._context = network, inputs.context
        rows, columns = self._shape = inputs.channels.shape[1:]
        self._cells = inputs.channels.reshape(-1, rows * columns).astype(np.float32, copy=False)
        # Units that make the label's usual box score alike, whatever its size in cells.
        width, height = inputs.extent.tolist()
        area_unit = 3.5 / (width * height)
        self._units = np.array([area_unit, area_unit, 1.2 / width, 1.2 / height], np.float32)[:, None]
        hidden = network.hidden.astype(np.float32, order="C")
        hidden[:, -1] += network.hidden_context @ inputs.context  # the last channel is 1
        readout = self._units * np.concatenate([network.heads, network.direct], axis=1, dtype=np.float32)
        heads, active = _forward(hidden, readout, self._cells, learning)
        self._active = active[:, : rows * columns]
        box, ring = _with_edges(heads, rows, columns), heads[RING, : rows * columns].reshape(rows, columns)
        self._heights, self._widths = _size_terms(rows, height), _size_terms(columns, width)
        table = network.sizes @ inputs.context
        offset, table[0, 0] = float(table[0, 0]), 0
        self.score_maps = ScoreMaps(box, ring, self._heights @ table @ self._widths.T, offset)

    def gradient(
        self, box: np.ndarray, ring: np.ndarray, boxes: np.ndarray, score_gradient: np.ndarray
    ) -> NetworkWeights:
        """Backpropagate the loss's gradient with respect to the box map, the ring map and the scores of
        `boxes`.
        """
        down, across = (differences(n, zero_outside=True) for n in self._shape)
        heads = self._units * np.array([box, ring, down.T @ box, box @ across]).reshape(4, -1)
        hidden = self._network.heads.T @ heads
        hidden *= self._active > 0
        widths, heights = (boxes[:, 2:] - boxes[:, :2]).T
        table = (self._heights[heights] * score_gradient[:, None]).T @ self._widths[widths]
        by_channel = hidden @ self._cells.T
        return NetworkWeights(
            by_channel,
            np.outer(by_channel[:, -1], self._context),
            heads @ self._active.T,
            heads @ self._cells.T,
            table[:, :, None] * self._context,
        )


@kernel
def _forward(
    hidden: np.ndarray, readout: np.ndarray, cells: np.ndarray, keep_active: bool
) -> tuple[np.ndarray, np.ndarray]:
    """``readout @ [active, cells]`` and ``active = maximum(hidden @ cells, 0)``, with padded rows."""
    (units, channels), count = hidden.shape, cells.shape[1]
    if units % ROWS or len(cells) != channels or readout.shape != (ROWS, units + channels):
        raise ValueError("the network's weights do not fit its inputs")
    stride = padded(count, COLUMNS)
    heads, active = np.empty((ROWS, stride), np.float32), np.empty((units * keep_active, stride), np.float32)
    both, out = np.zeros((units + channels, COLUMNS), np.float32), np.empty((ROWS, COLUMNS), np.float32)
    first, inputs = (hidden, 0, channels), (both, units * COLUMNS, COLUMNS)
    second, everything = (readout, 0, units + channels), (both, 0, COLUMNS)
    for start in range(0, count, COLUMNS):
        for channel in range(channels):
            copy_lanes(
                cells, channel * count + start, min(count - start, COLUMNS), both, (units + channel) * COLUMNS
            )
        for unit in range(0, units, ROWS):
            tile_product(first, inputs, both, unit, 0, 0, channels, 0.0)
        tile_product(second, everything, out, 0, 0, 0, units + channels, -np.inf)
        for head in range(ROWS):
            copy_lanes(out, head * COLUMNS, COLUMNS, heads, head * stride + start)
        for unit in range(len(active)):
            copy_lanes(both, unit * COLUMNS, COLUMNS, active, unit * stride + start)
    return heads, active


@kernel
def _with_edges(heads: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The box head plus the edge heads' central differences, which over a box sum to its edges' values."""
    box, half = np.empty((rows, columns), np.float32), np.float32(0.5)
    nothing = np.zeros(columns + 2, np.float32)
    beside = nothing.copy()
    for y in range(rows):
        above = heads[DOWN, (y - 1) * columns :] if y else nothing
        below = heads[DOWN, (y + 1) * columns :] if y + 1 < rows else nothing
        own, across, row = heads[BOX, y * columns :], heads[ACROSS, y * columns :], box[y]
        for x in range(columns):
            beside[x + 1] = across[x]
        for x in range(columns):
            row[x] = own[x] + half * (below[x] - above[x]) + half * (beside[x + 2] - beside[x])
    return box


@lru_cache(maxsize=4096)
def _size_terms(cells: int, usual: float) -> np.ndarray:
    """For each side from 0 to `cells`: 1, its log ratio to the usual side, that squared, and its share."""
    sides = np.maximum(np.arange(cells + 1), 1)
    ratio = np.log(sides / usual)
    return np.stack([np.ones(cells + 1), ratio, ratio**2 / 2, 2 * sides / cells - 1], axis=1).astype("f4")


def parameters(stacked: dict[str, np.ndarray]) -> dict[str, Parameter]:
    """The model's parameters, from arrays stacked by label. The objectness classifiers are stored once."""
    named = {
        name: Parameter(("trained_label", *dims), stacked[name], meaning)
        for name, (dims, meaning) in _PER_LABEL.items()
    }
    meaning = "As `cell`, for all labels as one; with deep features, then each label's first row"
    named["any_cell"] = Parameter(("shared_evidence", "cell_feature"), stacked["any_cell"][0], meaning)
    named["any_extent"] = Parameter(("axis",), stacked["any_extent"][0], "As `extent`, for all labels as one")
    return named


class NetworkScorer:
    """The default score: the cell classifiers, then the label's network."""

    def __init__(self, fitted: Fitted, features: CellFeatures) -> None:
        self._features = features
        self._objectness = CellClassifiers(fitted["any_cell"][None], np.empty(0), fitted["any_extent"])
        classifiers = zip(fitted["cell"][:, None], fitted["scene"][:, None], fitted["extent"], strict=True)
        self._classifiers = list(starmap(CellClassifiers, classifiers))
        self._networks = list(map(NetworkWeights, *(fitted[name] for name in NetworkWeights._fields)))

    def prepare(self, scene: Scene) -> SharedChannels:
        return shared_inputs(self._features, self._objectness, scene, 0)

    def score_maps(self, prepared: SharedChannels, label: int) -> ScoreMaps:
        inputs = label_inputs(self._features, self._classifiers[label], prepared)
        return ForwardPass(self._networks[label], inputs).score_maps
