"""Generated images with natural edges and scales, and no subject (Lee, Mumford and Huang 2001)."""

import cv2
import numpy as np


def dead_leaves(rng: np.random.Generator, width: int = 448, height: int = 336) -> np.ndarray:
    """uint8 (height, width, 3): overlapping ellipses and polygons in a few colours, with blur and noise."""
    image = np.full((height, width, 3), rng.integers(0, 256, 3), np.uint8)
    palette, largest = rng.integers(0, 256, (rng.integers(2, 9), 3)), rng.uniform(10, 120)
    for _ in range(rng.integers(10, 300)):
        colour = np.clip(rng.choice(palette) + rng.normal(0, 15, 3), 0, 255).tolist()
        size, centre = 2 + largest * rng.uniform(0.1, 1) ** 2, rng.random(2) * (width, height)
        if rng.random() < 0.6:
            ellipse = (centre.tolist(), (size, size * rng.uniform(0.3, 1)), rng.uniform(0, 180))
            cv2.ellipse(image, ellipse, colour, cv2.FILLED, cv2.LINE_AA)
        else:
            corners = centre + rng.normal(0, size / 2, (rng.integers(3, 7), 2))
            cv2.fillPoly(image, [corners.astype(np.int32)], colour, cv2.LINE_AA)
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, 2.5))
    return np.clip(blurred + rng.normal(0, rng.uniform(0, 8), image.shape), 0, 255).astype(np.uint8)
