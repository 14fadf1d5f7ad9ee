"""The network's input channels for SIFT words, compiled.

One word carries little information, so every channel is smoothed, and most are centred on the image's mean.
"""

import math

import numpy as np

from ctxdask.core.jit import fast_kernel
from ctxdask.localize.scorers.filters import blur_into

_LAYOUT = 5  # channels


@fast_kernel
def shared_channels(maps: np.ndarray, scale: float, rest: np.ndarray) -> np.ndarray:
    """From the seven objectness maps: "inside" at two scales, the layout channels, then `rest`."""
    out = _with_layout(maps, scale, 2, rest)
    _shift(maps[0], -_mean(maps[0]), out[0])
    blur_into(out[:1], 0.2 * scale, 1.0, out[1:2])
    blur_into(out[:1], 0.08 * scale, 1.0, out[:1])
    return out


@fast_kernel
def label_channels(maps: np.ndarray, scale: float, rest: np.ndarray) -> tuple[np.ndarray, tuple[float, ...]]:
    """From one label's seven maps: five channels of "inside", the layout channels, then `rest`.

    Also returns three features of the whole image: the peak, mean and deviation of "inside".
    """
    out = _with_layout(maps, scale, 5, rest)
    for channel, share in ((0, 0.08), (2, 0.2), (4, 0.45)):
        blur_into(maps[:1], share * scale, 1.0, out[channel : channel + 1])
    mean, middle = _mean(maps[0]), out[2]
    peak, level, squares = middle.flat[0], _mean(middle), np.float32(0)
    for at in range(middle.size):
        value = middle.flat[at]
        peak, squares = max(peak, value), squares + (value - level) * (value - level)
    _shift(out[0], -(peak + mean) / 2, out[0])
    _shift(middle, -mean, out[1])
    _shift(middle, 1 - peak, out[3])
    _shift(out[4], -mean, out[4])
    return out, (peak - 1.3, float(mean), 3.0 * math.sqrt(squares / middle.size) - 2)


@fast_kernel
def _with_layout(maps: np.ndarray, scale: float, first: int, rest: np.ndarray) -> np.ndarray:
    """`first` empty channels, then the smoothed position within a box and its size, then `rest`."""
    if len(maps) != 7 or maps.shape[1:] != rest.shape[1:]:
        raise ValueError("the model's evidence does not fit the image's channels")
    out = np.empty((first + _LAYOUT + len(rest), *maps.shape[1:]), np.float32)
    blur_into(maps[1:5], 0.1 * scale, 8.0, out[first : first + 4])
    size, width, height = out[first + 4 : first + _LAYOUT], maps[5], maps[6]
    for at in range(size.size):
        size.flat[at] = width.flat[at] + height.flat[at]
    blur_into(size, 0.2 * scale, 3.0, size)
    _shift(size[0], -_mean(size[0]), size[0])
    for channel in range(len(rest)):
        _shift(rest[channel], 0.0, out[first + _LAYOUT + channel])
    return out


@fast_kernel
def _mean(values: np.ndarray) -> np.float32:
    total = np.float32(0)
    for at in range(values.size):
        total += values.flat[at]
    return np.float32(total / values.size)


@fast_kernel
def _shift(source: np.ndarray, by: float | np.floating, target: np.ndarray) -> None:
    amount = np.float32(by)
    for at in range(source.size):
        target.flat[at] = source.flat[at] + amount
