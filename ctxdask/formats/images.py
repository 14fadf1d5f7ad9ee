"""Naming and decoding images. Sizes and pixels are those of the image after its EXIF rotation."""

import io
import re
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, Self

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from ctxdask.core.errors import ImageError
from ctxdask.formats.bit_depth import to_8_bits
from ctxdask.formats.compact import StringArray

MAX_FILE_BYTES = 256 * 2**20
MAX_PIXELS = 80_000_000
DECODED_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif",
    ".jp2", ".j2k", ".jpf", ".jpx", ".ppm", ".pgm", ".pbm", ".pnm",
)  # fmt: skip
# These are listed too, so that each is recorded as failed and not passed over in silence.
SUFFIXES = (
    *DECODED_SUFFIXES, ".heic", ".heif", ".hif", ".jxl", ".exr", ".psd", ".dcm", ".tga", ".dng", ".cr2",
    ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2",
)  # fmt: skip

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF", "JPEG2000")
_OTHER_FORMATS = {
    "a HEIC": re.compile(rb"....ftyp(hei[cxms]|hev[cx]|m[is]f1(?!.{0,40}avif))", re.DOTALL),
    "a JPEG XL": re.compile(rb"\xff\x0a|....JXL ", re.DOTALL),
    "an OpenEXR": re.compile(rb"v/1\x01"),
    "a Photoshop": re.compile(rb"8BPS"),
    "a DICOM": re.compile(rb".{128}DICM", re.DOTALL),
    "a TGA": re.compile(rb"\0\0[\2\3\x0a\x0b]\0{5}"),
    "a camera raw": re.compile(rb"II\*\0....CR|....ftypcrx|IIR[OS]|IIU\0|FUJIFILMCCD", re.DOTALL),
}
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0")
_OPENCV_COMPRESSIONS = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)  # of TIFF
_PILLOW_COMPRESSIONS = (34925, 50000)  # LZMA and ZSTD
_JPEG_END = b"\xff\xd9"
_PNG_BIT_DEPTH = 24  # the byte's offset
_HEADER_BYTES = 2**17


@dataclass(frozen=True)
class ImageList:
    """Images in name order."""

    names: list[str]
    paths: StringArray  # below the folder
    sizes: np.ndarray  # int64 bytes
    stamps: StringArray  # the ETag, or else the time of modification
    shapes: np.ndarray | None = None  # (n, 2) upright width and height, if an index has them; 0 if unknown

    @classmethod
    def of(cls, paths: Sequence[str], sizes: np.ndarray | None = None, stamps: Sequence[str] = ()) -> Self:
        """These files, named and put in order. Sizes and stamps may be unknown."""
        names = _names(paths)
        sizes = np.zeros(len(paths), np.int64) if sizes is None else sizes
        images = cls(names, StringArray(paths), sizes, StringArray(stamps or [""] * len(paths)))
        return images.take(np.array(sorted(range(len(names)), key=names.__getitem__), np.intp))

    def __len__(self) -> int:
        return len(self.names)

    def take(self, rows: np.ndarray) -> Self:
        """The images at these positions."""
        names = np.array(self.names, object)[rows].tolist()
        shapes = None if self.shapes is None else self.shapes[rows]
        return type(self)(names, self.paths.take(rows), self.sizes[rows], self.stamps.take(rows), shapes)


def _names(paths: Sequence[str]) -> list[str]:
    """A name is the path without its extension; with it, where two would clash."""
    names = list(map(stem, paths))
    clashes = {name for name, count in Counter(names).items() if count > 1}
    if double := {name for name in names if stem(name) != name}:  # a.jpg.png beside a.jpg
        clashes |= {path for path in paths if path in double and stem(path) != path}
    return [paths[n] if name in clashes else name for n, name in enumerate(names)] if clashes else names


def stem(path: str) -> str:
    """The path without its extension, if that is an image's."""
    return path.rpartition(".")[0] if path.lower().endswith(SUFFIXES) else path


def image_size(image: bytes | BinaryIO) -> tuple[int, int]:
    """The upright width and height, from the header."""
    # The file is read here, not by Pillow, whose OSError for a damaged image looks like the storage's.
    file = io.BytesIO(image) if isinstance(image, bytes) else image
    data = file.read(_HEADER_BYTES)
    try:
        return _header(data).size
    except ImageError:
        if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
            raise
        file.seek(0)
        return _header(file.read()).size


def decode_image(data: bytes, reduction: int = 1) -> np.ndarray:
    """Upright uint8 (height, width, 3) RGB. Alpha is dropped, and deeper pixels are brought to 8 bits.

    With a `reduction` of 2, 4 or 8, a JPEG's sides are divided by it and rounded up, which is faster.
    """
    import cv2  # slow to import, and `evaluate` and `query` never decode

    header = _header(data)
    if header.format == "JPEG" and reduction > 1:
        width, height = (-(-side // reduction) for side in header.size)
        header = header._replace(size=(width, height), reduction=reduction)
    pixels = _decode_with_pillow(data, header) if header.needs_pillow else _decode_with_opencv(data, header)
    rgb = to_8_bits(pixels)
    if rgb.ndim == 2:
        rgb = cv2.cvtColor(rgb, cv2.COLOR_GRAY2RGB)
    if header.orientation >= 5:
        rgb = cv2.transpose(rgb)
    if (axis := {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}.get(header.orientation)) is not None:
        rgb = cv2.flip(rgb, axis)
    if (size := rgb.shape[1::-1]) != header.size:
        raise ImageError(f"the image is damaged: its header says {header.size}, but it holds {size}")
    return rgb


def portable_image(data: bytes) -> tuple[bytes, str]:
    """A file that every program reads as these pixels, and its suffix: `data` itself, if that will do.

    Programs differ on EXIF rotation, deep pixels and rarer formats. Ultralytics overwrites a JPEG that does
    not end in its end marker.
    """
    header = _header(data)
    if header.orientation == 1 and header.format == "JPEG":
        return data if data.endswith(_JPEG_END) else data + _JPEG_END, ".jpg"
    if header.orientation == 1 and header.format == "PNG" and data[_PNG_BIT_DEPTH] <= 8:
        return data, ".png"
    image, file = Image.fromarray(decode_image(data)), io.BytesIO()
    if header.format == "JPEG":
        image.save(file, "JPEG", quality=95, subsampling=0)
        return file.getvalue(), ".jpg"
    image.save(file, "PNG", compress_level=3)
    return file.getvalue(), ".png"


class _Header(NamedTuple):
    format: str
    size: tuple[int, int]  # upright
    orientation: int = 1  # EXIF's, still to be applied to the decoded pixels
    compression: int = 1  # a TIFF's
    deep_tiff: bool = False
    reduction: int = 1

    @property
    def needs_pillow(self) -> bool:
        return self.format == "AVIF" or self.compression not in _OPENCV_COMPRESSIONS


def _decode_with_opencv(data: bytes, header: _Header) -> np.ndarray:
    """Grey or RGB, at the file's own depth."""
    import cv2

    def decode(content: bytes) -> np.ndarray | None:
        colour = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        if header.reduction > 1:
            colour |= getattr(cv2, f"IMREAD_REDUCED_COLOR_{header.reduction}")
        try:
            return cv2.imdecode(
                np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED if header.deep_tiff else colour
            )
        except cv2.error as error:
            raise ImageError(f"the image cannot be decoded: {error.err}") from None

    pixels = decode(data)
    if pixels is None and header.format == "JPEG":
        # Some cameras omit the end marker. No pixel is missing if what stands in its place changes none.
        pixels, other = (decode(data + filler * 64 + _JPEG_END) for filler in (b"\x00", b"\xa5"))
        if (
            pixels is None
            or other is None
            or not np.array_equal(pixels, other)
            or (pixels[-1, -8:] == 128).all()
        ):
            pixels = None  # libjpeg fills what it never reached with grey
    if pixels is None:
        raise ImageError("the image is truncated or damaged")
    if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,):
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    if pixels.ndim == 2:
        return pixels
    return np.ascontiguousarray(pixels[..., 2::-1] if pixels.shape[2] >= 3 else pixels[..., 0])


def _decode_with_pillow(data: bytes, header: _Header) -> np.ndarray:
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        return np.array(image if image.mode[0] in "IF" else image.convert("RGB"))
    except (OSError, ValueError, SyntaxError, RuntimeError):
        if header.format == "AVIF" or header.compression in _PILLOW_COMPRESSIONS:
            raise ImageError("the image is truncated or damaged") from None
        name = TiffImagePlugin.COMPRESSION_INFO.get(header.compression, header.compression)
        raise ImageError(f"the TIFF's compression ({name}) cannot be decoded; save it with LZW") from None


def _header(data: bytes) -> _Header:
    if not data:
        raise ImageError("the file is empty")
    if len(data) > MAX_FILE_BYTES:
        raise ImageError(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes")
    for kind, start in _OTHER_FORMATS.items():
        if start.match(data):
            raise _not_decoded(kind)
    too_large = ImageError(f"the image is over the limit of {MAX_PIXELS:,} pixels")
    try:
        header = _tiff_header(data) if data.startswith(_TIFF_STARTS) else _pillow_header(data)
    except ImageError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except (OSError, ValueError, SyntaxError, RuntimeError, KeyError, TypeError, struct.error, Warning):
        raise ImageError("the file is not an image, or its header is truncated or damaged") from None
    if header.size[0] * header.size[1] > MAX_PIXELS:
        raise too_large
    return header


def _not_decoded(kind: str) -> ImageError:
    return ImageError(f"this is {kind} file, which is not decoded; convert it to JPEG or PNG")


def _pillow_header(data: bytes) -> _Header:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    orientation = _orientation(image)
    size = image.size[::-1] if orientation >= 5 else image.size
    return _Header("JPEG" if image.format == "MPO" else str(image.format), size, orientation)


def _tiff_header(data: bytes) -> _Header:
    """From the tags alone, since Pillow opens no TIFF of float colour. Both decoders turn a TIFF upright."""
    tag, file = ExifTags.Base, io.BytesIO(data)
    tags = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2:3] == b"+" else 8])
    file.seek(tags.next)
    tags.load(file)
    if tag.DNGVersion in tags or (tag.SubIFDs in tags and tags.get(tag.NewSubfileType) == 1):
        raise _not_decoded("a camera raw")  # the first picture in it is only a preview
    if (bands := tags.get(tag.SamplesPerPixel, 1)) > 4:
        raise ImageError(f"the TIFF has {bands} bands; save one, or three, of them")
    size = int(tags[tag.ImageWidth]), int(tags[tag.ImageLength])
    return _Header(
        "TIFF",
        size[::-1] if tags.get(tag.Orientation) in range(5, 9) else size,
        compression=tags.get(tag.Compression, 1),
        deep_tiff=max(tags.get(tag.BitsPerSample, (1,))) > 8,
    )


def _orientation(image: Image.Image) -> int:
    # Image.getexif would decode a whole PNG.
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        value = exif.get(ExifTags.Base.Orientation, 1)
    except Exception:  # Pillow raises many kinds; viewers show such an image as it is stored
        return 1
    return int(value) if value in range(1, 9) else 1
