"""An image being drawn, and its drawing operations."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

Colour = tuple[int, int, int]
_FINENESS = 2  # painted this much larger and then shrunk, which smooths the edges


def blend(first: Colour, second: Colour, share: float) -> Colour:
    """The colour `share` of the way from the first to the second."""
    red, green, blue = (round(a + (b - a) * share) for a, b in zip(first, second, strict=True))
    return red, green, blue


class Canvas:
    """Coordinates are in pixels of the finished image."""

    def __init__(self, width: int, height: int, rng: np.random.Generator) -> None:
        self.width, self.height, self.rng = width, height, rng
        self._pixels = np.zeros((height * _FINENESS, width * _FINENESS, 3), np.uint8)

    def pick(self, colours: Sequence[Colour]) -> Colour:
        """One of the colours, at random."""
        return colours[int(self.rng.integers(len(colours)))]

    def polygon(self, points: ArrayLike, colour: Colour) -> None:
        """Fill the outline through (n, 2) points."""
        cv2.fillPoly(self._pixels, [(np.asarray(points) * _FINENESS).astype(np.int32)], colour)

    def rectangle(self, x0: float, y0: float, x1: float, y1: float, colour: Colour) -> None:
        """Fill a box."""
        corners = [int(value * _FINENESS) for value in (x0, y0, x1, y1)]
        cv2.rectangle(self._pixels, corners[:2], corners[2:], colour, -1)

    def ellipse(self, x: float, y: float, across: float, down: float, colour: Colour) -> None:
        """Fill the ellipse with this centre and these radii."""
        numbers = [round(value * _FINENESS) for value in (x, y, across, down)]
        cv2.ellipse(self._pixels, numbers[:2], numbers[2:], 0, 0, 360, colour, -1)

    def band(
        self, top: float, bottom: float, far: Colour, near: Colour, roughness: float = 0,
        grain: tuple[int, int] = (1, 1),
    ) -> None:  # fmt: skip
        """Paint whole rows from one colour to another, mottled in (columns, rows) of patches."""
        rows = self._pixels[int(top * _FINENESS) : int(bottom * _FINENESS)]
        if len(rows):
            share = np.linspace(0, 1, max(grain[1], 16))[:, None, None]
            mottle = self.rng.normal(0, roughness, (len(share), grain[0], 1)) * (0.4 + share)
            patches = np.clip(far + np.subtract(near, far) * share + mottle, 0, 255).astype(np.uint8)
            rows[:] = cv2.resize(patches, rows.shape[1::-1])

    def shade(self, x: float, y: float, across: float, down: float) -> None:
        """Darken an ellipse, as a shadow does."""
        x0, y0, x1, y1 = (max(int(v * _FINENESS), 0) for v in (x - across, y - down, x + across, y + down))
        patch = self._pixels[y0:y1, x0:x1]
        rows, columns = (np.linspace(-1, 1, side, dtype=np.float32) ** 2 for side in patch.shape[:2])
        patch[:] = patch * np.clip(0.45 + 0.55 * (rows[:, None] + columns), 0, 1)[..., None]

    def finished(self) -> np.ndarray:
        """The uint8 (height, width, 3) image, with a little sensor noise."""
        rgb = cv2.resize(self._pixels, (self.width, self.height), interpolation=cv2.INTER_AREA)
        noise = self.rng.integers(0, 4, rgb.shape, np.uint8)
        return cv2.subtract(rgb, noise)
