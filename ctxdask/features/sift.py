"""Dense RootSIFT (Lowe 2004; Arandjelovic and Zisserman 2012), one descriptor per cell and scale."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ctxdask.features.grid import grid_shape, resized

CELL_PIXELS = (8, 4, 2)  # a descriptor is 16 pixels wide, so it spans 2, 4 and 8 cells
BIN_PIXELS = 4
ORIENTATIONS = 8
FAINT = 150.0  # descriptors shorter than this are not stretched, so flat regions do not turn into noise
_TENT = 1 - np.abs(np.arange(2 * BIN_PIXELS, dtype=np.float32) - BIN_PIXELS + 0.5) / BIN_PIXELS


def dense_sift(rgb: np.ndarray, cells: int) -> np.ndarray:
    """float32 (scales, h, w, 128): upright descriptors centred on the cells."""
    shape = grid_shape(rgb.shape[0], rgb.shape[1], cells)
    grey = resized(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), shape, CELL_PIXELS[0]).astype(np.float32)
    descriptors = np.empty((len(CELL_PIXELS), *shape, 16 * ORIENTATIONS), np.float32)
    for scale, pixels in enumerate(CELL_PIXELS):
        grey = resized(grey, shape, pixels) if scale else grey
        descriptors[scale] = root_normalised(gradient_histograms(grey, pixels))
    return descriptors


def gradient_histograms(grey: np.ndarray, cell_pixels: int) -> np.ndarray:
    """(h, w, 128): gradient strength in 4 x 4 places and 8 directions, shared linearly between bins."""
    strength, angle = cv2.cartToPolar(cv2.Sobel(grey, -1, 1, 0, ksize=1), cv2.Sobel(grey, -1, 0, 1, ksize=1))
    position = angle.ravel() * np.float32(ORIENTATIONS / (2 * np.pi))
    lower = position.astype(np.int32)
    upper_part = strength.ravel() * (position - lower.astype(np.float32))
    planes = np.zeros(grey.size * ORIENTATIONS, np.float32)
    starts = np.arange(0, len(planes), ORIENTATIONS)
    planes[starts + (lower & 7)] = strength.ravel() - upper_part
    planes[starts + ((lower + 1) & 7)] = upper_part

    # Neighbouring descriptors share bins, so each is pooled once, on a lattice that holds them all.
    step = min(cell_pixels, BIN_PIXELS)
    margin = 5 * BIN_PIXELS // 2 - cell_pixels // 2
    pooled = planes.reshape(*grey.shape, ORIENTATIONS)
    for axis in (0, 1):
        padded = np.pad(pooled, [(margin, margin) if i == axis else (0, 0) for i in range(3)])
        windows = sliding_window_view(padded, len(_TENT), axis)
        pooled = np.einsum("yxok,k->yxo", windows[:, ::step] if axis else windows[::step], _TENT)
    spacing, stride = BIN_PIXELS // step, cell_pixels // step
    bins = sliding_window_view(pooled, (3 * spacing + 1,) * 2, (0, 1))
    bins = bins[::stride, ::stride, :, ::spacing, ::spacing]
    return bins.transpose(0, 1, 3, 4, 2).reshape(*bins.shape[:2], -1)


def root_normalised(histograms: np.ndarray) -> np.ndarray:
    """Clip at 0.2 of the length, divide by the sum and take the root. Faint descriptors stay short."""
    length = np.sqrt(np.einsum("...k,...k->...", histograms, histograms))[..., None]
    clipped = np.minimum(histograms, 0.2 * length)
    total = np.einsum("...k->...", clipped)[..., None]
    clipped *= np.minimum(length / FAINT, 1) / np.maximum(total, 1e-6)
    return np.sqrt(clipped, out=clipped)
