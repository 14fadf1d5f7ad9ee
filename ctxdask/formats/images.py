"""Finding, naming and decoding images. Sizes and pixels are those of the image after its EXIF rotation."""

import io
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import BinaryIO, Self

import numpy as np
from PIL import ExifTags, Image

from ctxdask.core.errors import ImageError
from ctxdask.formats.compact import Texts
from ctxdask.fs import Location

MAX_FILE_BYTES = 256 * 2**20
MAX_PIXELS = 80_000_000
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm")

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_HEADER_BYTES = 2**17


@dataclass(frozen=True)
class ImageList:
    """Images in name order."""

    names: list[str]
    paths: Texts  # below the folder
    sizes: np.ndarray  # int64 bytes
    stamps: Texts  # the ETag, or else the time of modification

    @classmethod
    def of(cls, paths: Sequence[str]) -> "ImageList":
        """Images of which only the paths are known."""
        return _in_name_order(Texts(paths), np.zeros(len(paths), np.int64), Texts([""] * len(paths)))

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray) -> Self:
        """The images at these positions."""
        names = np.array(self.names, object)[rows].tolist()
        return type(self)(names, self.paths.take(rows), self.sizes[rows], self.stamps.take(rows))


def _in_name_order(paths: Texts, sizes: np.ndarray, stamps: Texts) -> ImageList:
    names = _names(paths)
    return ImageList(names, paths, sizes, stamps).take(np.argsort(np.array(names, object), kind="stable"))


def _names(paths: Texts) -> list[str]:
    """A name is the path without its extension; with it, where two would clash."""
    names = list(map(stem, paths))
    clashes = {name for name, following in pairwise(sorted(names)) if name == following}
    if double := {name for name in names if stem(name) != name}:  # a.jpg.png beside a.jpg
        clashes |= {path for path in paths if path in double and stem(path) != path}
    return [paths[n] if name in clashes else name for n, name in enumerate(names)] if clashes else names


def stem(path: str) -> str:
    """The path without its extension, if that is an image's."""
    return path.rpartition(".")[0] if path.lower().endswith(SUFFIXES) else path


def list_images(folder: str | Location) -> ImageList:
    """Every image in a folder and below it. Hidden files and folders are passed over."""
    folder = folder if isinstance(folder, Location) else Location(folder)
    paths, sizes, stamps, unstamped = Texts(), array("q"), Texts(), []

    def add(path: str, size: int, stamp: str) -> None:
        paths.append(path)
        sizes.append(size)
        stamps.append(stamp)

    for file in folder.walk(SUFFIXES):
        if file.stamp:
            add(*file)
        else:
            unstamped.append(file.path)
    for path, details in zip(unstamped, folder.map(Location.size_and_stamp, unstamped), strict=True):
        add(path, *details)
    return _in_name_order(paths, np.array(sizes, np.int64), stamps)


def image_size(image: bytes | BinaryIO) -> tuple[int, int]:
    """The upright width and height, from the header."""
    # The file is read here, not by Pillow, whose OSError for a damaged image looks like the storage's.
    file = io.BytesIO(image) if isinstance(image, bytes) else image
    data = file.read(_HEADER_BYTES)
    try:
        return _header(data)[0]
    except ImageError:
        if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
            raise
        file.seek(0)
        return _header(file.read())[0]


def decode_image(data: bytes) -> np.ndarray:
    """Upright uint8 (height, width, 3) RGB. Alpha is dropped, and 16 bits are scaled to 8."""
    import cv2  # slow to import, and `evaluate` and `query` never decode

    size, orientation = _header(data)
    try:
        bgr = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error as error:
        raise ImageError(f"the image cannot be decoded: {error.err}") from None
    if bgr is None:
        raise ImageError("the image is truncated or damaged")
    if orientation >= 5:
        bgr = cv2.transpose(bgr)
    if (axis := {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(orientation)) is not None:
        bgr = cv2.flip(bgr, axis)
    if bgr.shape[1::-1] != size:
        raise ImageError(f"the image is damaged: its header says {size}, but it holds {bgr.shape[1::-1]}")
    return cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)


def _header(data: bytes) -> tuple[tuple[int, int], int]:
    """The upright size, and the EXIF orientation that is still to be applied to the decoded pixels."""
    if not data:
        raise ImageError("the file is empty")
    if len(data) > MAX_FILE_BYTES:
        raise ImageError(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes")
    too_large = ImageError(f"the image is over the limit of {MAX_PIXELS:,} pixels")
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except (OSError, ValueError, Warning):
        raise ImageError("the file is not an image, or its header is truncated or damaged") from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    orientation = _orientation(image)
    return (image.size[::-1] if orientation >= 5 else image.size), orientation


def _orientation(image: Image.Image) -> int:
    # Image.getexif would decode a whole PNG. A TIFF has no such block: both libraries turn it themselves.
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        value = exif.get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow raises many kinds; viewers show such an image as it is stored
        return 1
    return int(value) if value in range(1, 9) else 1
