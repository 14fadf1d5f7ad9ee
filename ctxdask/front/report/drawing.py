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
        x0, y0, x1, y1 = self._placed(box).ravel()
        self._pen.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline="black", width=4)
        self._pen.rectangle((x0, y0, x1, y1), outline=colour, width=2)
        if text:
            corner = max(x0, 0), max(y0 - 14, 0)
            self._pen.text(corner, text, colour, font(12), stroke_width=2, stroke_fill="black")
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


def around(box: np.ndarray, rgb: np.ndarray) -> tuple[float, ...]:
    """A 4:3 region with the box and some of its surroundings, as far as the image reaches."""
    image = np.array(rgb.shape[1::-1])
    width = 1.5 * max(box[2] - box[0], (box[3] - box[1]) * 4 / 3, 24)
    sides = np.minimum([width, width * 3 / 4], image)
    start = np.clip((box[:2] + box[2:] - sides) / 2, 0, image - sides)
    return (*start.tolist(), *np.minimum(start + sides, image).tolist())
