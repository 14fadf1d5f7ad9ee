"""Drawing boxes and priors on images."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

YELLOW, GREEN, CYAN = "#ffd21f", "#2fe07a", "#3fe0ff"


class Picture:
    """A part of an image, scaled to fit a frame, and drawn on in the image's own coordinates."""

    def __init__(
        self, rgb: np.ndarray, frame: tuple[int, int], region: Sequence[float] | None = None
    ) -> None:
        x0, y0, x1, y1 = region or (0, 0, rgb.shape[1], rgb.shape[0])
        self._origin, self._scale = np.array([x0, y0]), min(frame[0] / (x1 - x0), frame[1] / (y1 - y0))
        size = max(1, round((x1 - x0) * self._scale)), max(1, round((y1 - y0) * self._scale))
        self.image = Image.fromarray(rgb).resize(size, box=(x0, y0, x1, y1), reducing_gap=2)
        self._pen = ImageDraw.Draw(self.image)

    def _placed(self, points: Iterable[float] | np.ndarray) -> np.ndarray:
        return (np.reshape(np.asarray(points), (-1, 2)) - self._origin) * self._scale

    def box(self, box: np.ndarray, colour: str = YELLOW, text: str = "") -> "Picture":
        inside = np.maximum(np.array(self.image.size) - 3, 2)
        x0, y0, x1, y1 = self._placed(box).clip(2, inside).ravel()
        self._pen.rectangle((x0 - 3, y0 - 3, x1 + 3, y1 + 3), outline="black", width=4)
        self._pen.rectangle((x0 - 2, y0 - 2, x1 + 2, y1 + 2), outline=colour, width=3)
        if text:
            corner = max(x0, 0), max(y0 - 16, 0)
            left, top, right, bottom = self._pen.textbbox(corner, text, font(13))
            self._pen.rectangle((left - 2, top - 2, right + 2, bottom + 1), colour)
            self._pen.text(corner, text, "black", font(13))
        return self

    def dots(self, points: np.ndarray) -> "Picture":
        for x, y in self._placed(points):
            self._pen.ellipse((x - 2.5, y - 2.5, x + 2.5, y + 2.5), YELLOW, "black")
        return self

    def tint(self, prior: np.ndarray) -> "Picture":
        """Lay a map of the whole image over it, dark at 0 and bright at 1."""
        levels = cv2.resize(np.round(prior * 255).astype(np.uint8), self.image.size)
        heat = Image.fromarray(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[:, :, ::-1])
        self.image.paste(Image.blend(self.image.convert("L").convert("RGB"), heat, 0.72))
        return self


def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def around(box: np.ndarray, rgb: np.ndarray, reach: float) -> tuple[float, ...]:
    """A 4:3 region of `reach` times the box's size, as far as the image reaches."""
    image = np.array(rgb.shape[1::-1])
    width = reach * max(box[2] - box[0], (box[3] - box[1]) * 4 / 3, 24)
    sides = np.minimum([width, width * 3 / 4], image)
    start = np.clip((box[:2] + box[2:] - sides) / 2, 0, image - sides)
    return (*start.tolist(), *np.minimum(start + sides, image).tolist())
