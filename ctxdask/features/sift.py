"""Dense RootSIFT (Lowe 2004; Arandjelovic and Zisserman 2012), one descriptor per cell and scale."""

import cv2
import numpy as np

from ctxdask.core.jit import fast_kernel
from ctxdask.core.scene import grid_shape
from ctxdask.features.grid import resized

CELL_PIXELS = (8, 4, 2)  # a descriptor is 16 pixels wide, so it spans 2, 4 and 8 cells
BIN_PIXELS = 4
ORIENTATIONS = 8
LENGTH = 16 * ORIENTATIONS
FAINT = 150.0  # descriptors shorter than this are not stretched, so flat regions do not turn into noise
_TAPS = 2 * BIN_PIXELS
_TENT = 1 - np.abs(np.arange(_TAPS, dtype=np.float32) - BIN_PIXELS + 0.5) / BIN_PIXELS
_TURNED_TENTS = np.array([np.roll(_TENT, turn) for turn in range(_TAPS)])


def dense_sift(rgb: np.ndarray, cells: int) -> np.ndarray:
    """float32 (scales, h, w, 128): upright descriptors centred on the cells."""
    shape = grid_shape(rgb.shape[0], rgb.shape[1], cells)
    grey = resized(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), shape, CELL_PIXELS[0]).astype(np.float32)
    descriptors = np.empty((len(CELL_PIXELS), *shape, LENGTH), np.float32)
    for scale, pixels in enumerate(CELL_PIXELS):
        grey = resized(grey, shape, pixels) if scale else grey
        gradient_histograms(grey, pixels, descriptors[scale])
        root_normalise(descriptors[scale].reshape(-1, LENGTH))
    return descriptors


def gradient_histograms(grey: np.ndarray, cell_pixels: int, out: np.ndarray) -> None:
    """Fill (h, w, 128) with gradient strength in 4 x 4 places and 8 directions, shared linearly."""
    strength, angle = cv2.cartToPolar(cv2.Sobel(grey, -1, 1, 0, ksize=1), cv2.Sobel(grey, -1, 0, 1, ksize=1))
    # Neighbouring descriptors share bins, so each is pooled once, on a lattice that holds them all.
    step = min(cell_pixels, BIN_PIXELS)
    bins = _pooled(strength, angle, step, 5 * BIN_PIXELS // 2 - cell_pixels // 2)
    spacing, stride = BIN_PIXELS // step, cell_pixels // step
    for first in range(spacing):  # so that a descriptor's bins lie side by side
        _gather(np.ascontiguousarray(bins[:, first::spacing]), stride, spacing, first, out)


@fast_kernel
def _pooled(strength: np.ndarray, angle: np.ndarray, step: int, margin: int) -> np.ndarray:
    """(rows, columns, 8) sums under a tent every `step` pixels, from `margin` pixels outside the image."""
    single, (height, width) = np.float32, strength.shape
    rows, columns = (height + 2 * margin - _TAPS) // step + 1, (width + 2 * margin - _TAPS) // step + 1
    bins = np.empty((rows, columns, ORIENTATIONS), single)
    # A ring of the last rows, each split by direction, with zeros in the margins.
    recent = np.zeros((_TAPS, ORIENTATIONS, width + 2 * margin), single)
    flat, band = recent.reshape(_TAPS, -1), np.empty(recent[0].size, single)
    for padded in range(height + 2 * margin):
        y = padded - margin
        for direction in range(ORIENTATIONS):
            split = recent[padded % _TAPS, direction, margin:]
            if 0 <= y < height:
                for x in range(width):
                    away = abs(angle[y, x] * single(ORIENTATIONS / (2 * np.pi)) - single(direction))
                    share = abs(away - single(ORIENTATIONS / 2)) - single(ORIENTATIONS / 2 - 1)
                    split[x] = strength[y, x] * max(share, single(0))
            else:
                split[:] = 0
        top = padded + 1 - _TAPS
        if top < 0 or top % step:
            continue
        tent = _TURNED_TENTS[top % _TAPS]
        for x in range(len(band)):
            total = single(0)
            for k in range(_TAPS):
                total += tent[k] * flat[k, x]
            band[x] = total
        for direction in range(ORIENTATIONS):
            for column in range(columns):
                start, total = np.uint64(direction * recent.shape[2] + column * step), single(0)
                for k in range(_TAPS):
                    total += _TENT[k] * band[start + np.uint64(k)]
                bins[top // step, column, direction] = total
    return bins


@fast_kernel
def _gather(bins: np.ndarray, stride: int, spacing: int, first: int, out: np.ndarray) -> None:
    """Copy each descriptor's 4 x 4 bins, for the columns `first`, ``first + spacing`` and so on."""
    lattice, run = bins.reshape(len(bins), -1), LENGTH // 4
    for y in range(out.shape[0]):
        for x in range(first, out.shape[1], spacing):
            start = np.uint64(x // spacing * stride * ORIENTATIONS)
            for row in range(4):
                for k in range(run):
                    out[y, x, row * run + k] = lattice[y * stride + row * spacing, start + np.uint64(k)]


@fast_kernel
def root_normalise(histograms: np.ndarray) -> None:
    """In place, clip (n, 128) rows at 0.2 of their length, divide by the sum and take the root. Faint
    descriptors stay short."""
    single = np.float32
    for row in range(len(histograms)):
        squares = total = single(0)
        for k in range(histograms.shape[1]):
            squares += histograms[row, k] * histograms[row, k]
        length = np.sqrt(squares)
        most = single(0.2) * length
        for k in range(histograms.shape[1]):
            total += min(histograms[row, k], most)
        scale = min(length / single(FAINT), single(1)) / max(total, single(1e-6))
        for k in range(histograms.shape[1]):
            histograms[row, k] = np.sqrt(min(histograms[row, k], most) * scale)
