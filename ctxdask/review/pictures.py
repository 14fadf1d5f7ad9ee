"""Pictures for the page. Each is decoded as the index decoded it, so any browser shows the same pixels."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ctxdask.core.errors import InputError
from ctxdask.formats.images import decode_image, image_size

MAX_SIDE = 4096

_CROP_SIDES = 8, 1024


def picture(content: bytes, side: int, region: Sequence[float] = ()) -> bytes:
    """A JPEG of an image, or of a region of it, of at most `side` pixels a side."""
    width, height = image_size(content)
    x0, y0, x1, y1 = region or (0, 0, width, height)
    if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
        raise InputError("The region is not inside the image. Has the file changed since it was indexed?")
    scale = min(side / max(x1 - x0, y1 - y0), 4 if region else 1)
    reduction = next(factor for factor in (8, 4, 2, 1) if factor * scale <= 1 or factor == 1)
    rgb = decode_image(content, reduction)
    corners = np.array([x0, y0, x1, y1]) / (reduction if rgb.shape[1] != width else 1)
    (left, top), (right, bottom) = np.floor(corners[:2]).astype(int), np.ceil(corners[2:]).astype(int)
    size = max(round((x1 - x0) * scale), 1), max(round((y1 - y0) * scale), 1)
    image, file = Image.fromarray(rgb[top:bottom, left:right]), io.BytesIO()
    within = tuple(corners - (left, top, left, top))
    image.resize(size, Image.Resampling.BICUBIC, within, reducing_gap=2).save(file, "JPEG", quality=88)
    return file.getvalue()


def example_crop(upload: bytes) -> bytes:
    """A dropped-in file as an upright PNG, without its metadata."""
    image, file = Image.fromarray(decode_image(upload)), io.BytesIO()
    if min(image.size) < _CROP_SIDES[0]:
        raise InputError(f"A crop needs at least {_CROP_SIDES[0]} pixels a side.")
    image.thumbnail((_CROP_SIDES[1],) * 2)
    image.save(file, "PNG", compress_level=3)
    return file.getvalue()
