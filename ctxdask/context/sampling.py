"""Reading a map at points around a box."""

import cv2
import numpy as np

RADII = np.array([0.03, 0.05, 0.10, 0.15, 0.20])
ORIENTATIONS = 12
HEIGHTS_PER_DIAGONAL = 8
_ANGLES = np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS
_OFFSETS = np.array([np.outer(RADII, wave(_ANGLES)).ravel() for wave in (np.cos, np.sin)], np.float32)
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
    centre = centres(boxes).T[:, :, None].astype(np.float32)
    return np.moveaxis(centre + lengths[:, None].astype(np.float32) * _OFFSETS[:, None], 0, -1)


def read_at(layer: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Bilinear samples (n, m, c) of a float32 (h, w, c) layer at (n, m) points, which count from the centre
    of the first cell. Beyond the border, the border's value continues."""
    x, y = (
        np.clip(v, 0, side - 1, dtype=np.float32) for v, side in zip((x, y), layer.shape[1::-1], strict=True)
    )
    values = np.empty((*x.shape, layer.shape[2]), np.float32)
    for start in range(0, len(x), _REMAP_ROWS):
        rows = np.s_[start : start + _REMAP_ROWS]
        cv2.remap(layer, x[rows], y[rows], cv2.INTER_LINEAR, values[rows], cv2.BORDER_REPLICATE)
    return values


def read_pixels(layer: np.ndarray, size: tuple[int, int], points: np.ndarray) -> np.ndarray:
    """The same, at (n, m, 2) points in the pixels of an image of `size` (width, height)."""
    x, y = (points[..., axis] * (layer.shape[1 - axis] / size[axis]) - 0.5 for axis in (0, 1))
    return read_at(np.ascontiguousarray(layer, np.float32), x, y)


def radial_samples(
    layer: np.ndarray, size: tuple[int, int], boxes: np.ndarray, scaled: bool = True
) -> np.ndarray:
    """The paper's (n, 60 c) context vectors, from an (h, w, c) map of an image of `size` (width, height)."""
    points = sample_points(boxes, None if scaled else float(np.hypot(*size)))
    return read_pixels(layer, size, points).reshape(len(boxes), points.shape[1] * layer.shape[2])
