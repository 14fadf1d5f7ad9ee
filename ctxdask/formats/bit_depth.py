"""Bringing pixels of 16 bits or floating point to 8 bits."""

import numpy as np

_SAMPLED_VALUES = 2**20


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale an image that uses most of its type's range. Stretch any other, such as a thermal one."""
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype == np.uint16 and not (pixels % 257).any():  # saved from 8 bits
        return (pixels // 257).astype(np.uint8)
    low, high = _value_range(pixels)
    for white in (65535,) if pixels.dtype == np.uint16 else (1, 255):
        if low >= 0 and high <= white and (high - low > white / 2 or high == low):
            low, high = 0, white
            break
    with np.errstate(all="ignore"):
        levels = (pixels.astype(np.result_type(pixels, np.float32)) - low) * (255 / ((high - low) or 1))
    return np.nan_to_num(levels, copy=False).clip(0, 255, out=levels).round().astype(np.uint8)


def _value_range(pixels: np.ndarray) -> tuple[float, float]:
    """The lowest and highest value, but for dead pixels and no-data marks far from all the others."""
    values = pixels[np.isfinite(pixels)]
    if not len(values):
        return 0, 0
    sample = values[:: len(values) // _SAMPLED_VALUES + 1]
    inner = sample[(sample > values.min()) & (sample < values.max())]
    low, high = np.percentile(inner.astype(float), [0.1, 99.9]) if len(inner) else (0, 0)
    if high > low:
        values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    return float(values.min()), float(values.max())
