"""An image in under 2 kB: the mean cell of each of its regions, and its class token, in four bits."""

import numpy as np

from ctxdask.core.scene import Scene
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER

SUMMARY_LAYER = "summary"
REGIONS, CHANNELS, TOKEN = 13, 256, 384
_CODES = (REGIONS * CHANNELS + TOKEN) // 2
SUMMARY_BYTES = _CODES + 2 * (REGIONS + 1)  # and a float16 step for each vector
_CLUSTERED = 96  # leading channels
_STEP = 0.335  # in standard deviations: the best for 16 even levels of a normal variable
_ROWS = 32  # summaries that fit the processor's cache as float32


def summarise(cells: np.ndarray, class_token: np.ndarray) -> np.ndarray:
    """uint8 (SUMMARY_BYTES,), from the stored (rows, columns, channels) cells and class token alone."""
    codes, steps = [], []
    for vectors, length in ((find_regions(cells), CHANNELS), (class_token.reshape(1, -1), TOKEN)):
        vectors = vectors[:, :length].astype(np.float32)
        step = (_STEP * np.sqrt((vectors**2).mean(axis=1)) + 1e-4).astype(np.float16)
        levels = np.clip(np.floor(resized(vectors, length) / step[:, None]) + 8, 0, 15).astype(np.uint8)
        codes.append((16 * levels[:, : length // 2] + levels[:, length // 2 :]).ravel())
        steps.append(step.astype("<f2").view(np.uint8))
    return np.concatenate([*codes, *steps])


def summary_of(scene: Scene) -> np.ndarray:
    """The scene's stored summary, or a new one."""
    layers = scene.layers
    if SUMMARY_LAYER in layers:
        return layers[SUMMARY_LAYER].reshape(SUMMARY_BYTES)
    return summarise(layers[CELL_LAYER], layers[TOKEN_LAYER])


def find_regions(stored: np.ndarray) -> np.ndarray:
    """The (REGIONS, channels) means of clusters of cells. Farthest-first seeds catch small objects."""
    cells = stored.reshape(-1, stored.shape[-1]).astype(np.float32)
    leading = cells[:, :_CLUSTERED]
    points = (leading - leading.mean(axis=0)) * (4 + np.arange(leading.shape[1], dtype=np.float32)) ** -0.3
    grid = np.pad(points.reshape(*stored.shape[:2], -1), ((1, 1), (1, 1), (0, 0)))
    smooth = (grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]).reshape(points.shape)
    smooth = (smooth + points) / 5  # so that no seed is one odd cell
    lengths = distances = np.einsum("ij,ij->i", smooth, smooth)
    centres = np.empty((REGIONS, points.shape[1]), np.float32)
    for centre in centres:
        centre[:] = smooth[distances.argmax()]
        distances = np.minimum(distances, lengths - 2 * (smooth @ centre) + centre @ centre)
    for _ in range(3):
        nearest = (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
        members = (nearest == np.arange(REGIONS)[:, None]) + np.float32(
            1e-6
        )  # an empty one is the image's mean
        members /= members.sum(axis=1, keepdims=True)
        centres = members @ points
    return members @ cells


def unpack(summaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The float32 (n, REGIONS, CHANNELS) regions and (n, TOKEN) class tokens of n summaries."""
    regions, tokens = (
        (np.concatenate([codes >> 4, codes & 15], axis=2) - np.float32(7.5)) * steps[..., None]
        for codes, steps in _sections(summaries)
    )
    return regions, tokens[:, 0]


def apply_filters(
    summaries: np.ndarray, region_filters: np.ndarray, token_filters: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each summary and row of the filters: the highest product with a region, and that with the token.

    Filters are rounded to whole numbers small enough for every sum to be exact in float32. So a summary's
    results are the same to the bit, whatever it is batched with.
    """
    results = []
    for (codes, steps), filters in zip(_sections(summaries), (region_filters, token_filters), strict=True):
        unit = (abs(filters).max(axis=1).astype(np.float64) + 1e-30) / 127
        whole = np.rint(filters / unit[:, None]).astype(np.float32)
        high, low = np.split(whole.T, 2)
        low = 16 * low - high  # a byte is 16 * upper + lower, so the upper half needs no shifting out
        sums = np.empty((*steps.shape, len(filters)), np.float32)
        for start in range(0, len(codes), _ROWS):
            block = codes[start : start + _ROWS].reshape(-1, len(high))
            products = block.astype(np.float32) @ high + (block & 15).astype(np.float32) @ low
            sums[start : start + _ROWS] = products.reshape(-1, *sums.shape[1:])
        results.append(((sums / 16 - 7.5 * whole.sum(axis=1)) * steps[..., None]).max(axis=1) * unit)
    return results[0], results[1]


def resized(vectors: np.ndarray, length: int) -> np.ndarray:
    """Vectors cut, or padded with zeros, to a summary's length."""
    padding = [(0, 0)] * (vectors.ndim - 1) + [(0, max(length - vectors.shape[-1], 0))]
    return np.pad(vectors[..., :length], padding)


def _sections(summaries: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The (n, vectors, bytes) codes and (n, vectors) steps: of the regions, and of the token."""
    steps = np.ascontiguousarray(summaries[:, _CODES:]).view("<f2").astype(np.float32)
    border = REGIONS * CHANNELS // 2
    return [
        (summaries[:, :border].reshape(-1, REGIONS, CHANNELS // 2), steps[:, :REGIONS]),
        (summaries[:, None, border:_CODES], steps[:, REGIONS:]),
    ]
