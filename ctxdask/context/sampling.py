"""Reading a map at points around a box."""

import cv2
import numpy as np

from ctxdask.core.jit import kernel

RADII = np.array([0.03, 0.05, 0.10, 0.15, 0.20])
ORIENTATIONS = 12
HEIGHTS_PER_DIAGONAL = 8
_ANGLES = np.arange(ORIENTATIONS) * 2 * np.pi / ORIENTATIONS
_OFFSETS = np.column_stack([np.outer(RADII, wave(_ANGLES)).ravel() for wave in (np.cos, np.sin)])
_REMAP_ROWS = 2**14  # OpenCV takes fewer than 2**15 at once


def centres(boxes: np.ndarray) -> np.ndarray:
    """The centres of boxes.

    Parameters
    ----------
    boxes : ndarray of shape (n, 4)
        ``x0, y0, x1, y1``, in any unit.

    Returns
    -------
    ndarray of shape (n, 2)
        ``x, y``, in the same unit.

    Examples
    --------
    >>> centres(np.array([[0, 10, 4, 20]])).tolist()
    [[2.0, 15.0]]
    """
    return (boxes[:, :2] + boxes[:, 2:]) / 2


def sides(boxes: np.ndarray) -> np.ndarray:
    """The (n, 2) widths and heights of (n, 4) boxes, kept above zero."""
    return np.maximum(boxes[:, 2:] - boxes[:, :2], 1e-3)


def sample_points(boxes: np.ndarray, diagonal: float | None = None) -> np.ndarray:
    """The (n, 60, 2) points, in pixels, at 5 radii and 12 orientations around each box's centre.

    The radii are 3, 5, 10, 15 and 20% of `diagonal`, which by default is 8 times the box's height.
    """
    lengths = HEIGHTS_PER_DIAGONAL * sides(boxes)[:, 1] if diagonal is None else np.full(len(boxes), diagonal)
    return _around(centres(boxes), lengths)


@kernel
def _around(centre: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    points = np.empty((len(centre), len(_OFFSETS), 2))
    for n in range(len(centre)):
        for m in range(len(_OFFSETS)):
            for axis in range(2):
                points[n, m, axis] = centre[n, axis] + lengths[n] * _OFFSETS[m, axis]
    return points


def read_at(layer: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Bilinear samples (n, m, c) of a float32 (h, w, c) layer at float32 (n, m, 2) x and y, which count from
    the centre of the first cell."""
    values = np.empty((*cells.shape[:2], layer.shape[2]), np.float32)
    for start in range(0, len(cells), _REMAP_ROWS):
        rows = np.s_[start : start + _REMAP_ROWS]
        cv2.remap(layer, cells[rows], None, cv2.INTER_LINEAR, values[rows], cv2.BORDER_REPLICATE)  # type: ignore
    return values


def read_pixels(layer: np.ndarray, size: tuple[int, int], points: np.ndarray) -> np.ndarray:
    """Bilinear samples at (n, m, 2) points in the pixels of an image of `size` (width, height).

    Points outside the image take the value at the border.
    """
    cells = _in_cells(points.reshape(-1, 2), layer.shape[1::-1], size).reshape(points.shape)
    return read_at(np.ascontiguousarray(layer, np.float32), cells)


@kernel
def _in_cells(points: np.ndarray, cells: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    scaled = np.empty(points.shape, np.float32)
    for axis in range(2):
        scale, last = cells[axis] / size[axis], cells[axis] - 1.0
        for n in range(len(points)):
            scaled[n, axis] = min(max(0.0, points[n, axis] * scale - 0.5), last)
    return scaled


def radial_samples(
    layer: np.ndarray, size: tuple[int, int], boxes: np.ndarray, scaled: bool = True
) -> np.ndarray:
    """The paper's (n, 60 c) context vectors, from an (h, w, c) map of an image of `size` (width, height)."""
    points = sample_points(boxes, None if scaled else float(np.hypot(*size)))
    return read_pixels(layer, size, points).reshape(len(boxes), points.shape[1] * layer.shape[2])
