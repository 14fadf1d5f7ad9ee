"""Reading a map at points around a box."""

import cv2
import numpy as np

RADII = np.array([0.03, 0.05, 0.10, 0.15, 0.20])
ORIENTATIONS = 12
HEIGHTS_PER_DIAGONAL = 8
_ANGLES = np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS
_OFFSETS = (RADII[:, None, None] * np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], axis=1)).reshape(-1, 2)
_REMAP_ROWS = 2**14  # OpenCV takes fewer than 2**15 at once


def centres(boxes: np.ndarray) -> np.ndarray:
    """The (n, 2) x and y of the centres of (n, 4) boxes."""
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sides(boxes: np.ndarray) -> np.ndarray:
    """The (n, 2) widths and heights of (n, 4) boxes, kept above zero."""
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-3)


def sample_points(boxes: np.ndarray, diagonal: float | None = None) -> np.ndarray:
    """The (n, 60, 2) points, in pixels, at 5 radii and 12 orientations around each box's centre.

    The radii are 3, 5, 10, 15 and 20% of `diagonal`, which by default is 8 times the box's height.
    """
    lengths = HEIGHTS_PER_DIAGONAL * sides(boxes)[:, 1] if diagonal is None else np.full(len(boxes), diagonal)
    return centres(boxes)[:, None] + lengths[:, None, None] * _OFFSETS


def read_at(layer: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Bilinear samples (n, m, c) of a float32 (h, w, c) layer at (n, m, 2) points x, y, which count from the
    centre of the first cell. Beyond the border, the border's value continues."""
    limits = np.array(layer.shape[1::-1], np.float32) - 1
    inside = np.minimum(np.maximum(points.astype(np.float32), 0), limits)
    values = np.empty((*points.shape[:2], layer.shape[2]), np.float32)
    for start in range(0, len(points), _REMAP_ROWS):
        rows = np.s_[start : start + _REMAP_ROWS]
        x, y = inside[rows, :, 0], inside[rows, :, 1]
        read = cv2.remap(layer, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        values[rows] = read.reshape(values[rows].shape)
    return values


def radial_samples(
    layer: np.ndarray, size: tuple[int, int], boxes: np.ndarray, scaled: bool = True
) -> np.ndarray:
    """The paper's (n, 60 c) context vectors, from an (h, w, c) map of an image of `size` (width, height)."""
    points = sample_points(boxes, None if scaled else float(np.hypot(*size)))
    cells = points * (np.array(layer.shape[1::-1]) / size) - 0.5
    return read_at(np.asarray(layer, np.float32), cells).reshape(len(boxes), len(_OFFSETS) * layer.shape[2])
