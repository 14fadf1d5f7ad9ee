"""Listing and decoding images."""

import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from ctxdask.core.errors import ImageError, InputError
from ctxdask.formats import images
from ctxdask.formats.images import decode_image, image_size
from ctxdask.formats.listing import list_images

NOISE = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def test_names_litter_and_clashes(files):
    for name in [
        "b.JPG",
        "b.png.jpg",
        "straße 1/é.v2.jpeg",
        ".DS_Store",
        "._b.jpg",
        "Thumbs.db",
        ".git/a.png",
    ]:
        files.write(f"images/{name}", b"123")
    files.write("images/__MACOSX/c.jpg", b"")
    (files.root / "images/broken.jpg").symlink_to("nothing")
    (files.root / "images/link.jpg").symlink_to("b.JPG")
    listing = list_images(str(files.root / "images"))
    assert listing.names == ["000005", "b.JPG", "b.png", "b.png.jpg", "link", "straße 1/é.v2"]
    assert listing.paths[-1] == "straße 1/é.v2.jpeg"
    assert listing.sizes[-2:].tolist() == [3, 3]
    os.utime(files.root / "images/000005.jpg", (1, 1))
    changed = np.array(list_images(str(files.root / "images")).stamps) != listing.stamps
    assert changed.tolist() == [True] + [False] * 5


def test_missing_and_endless_folders(files):
    with pytest.raises(InputError, match="no such folder"):
        list_images(str(files.root / "absent"))
    (files.root / "images/loop").symlink_to(".")
    with pytest.raises(InputError, match="limit of 32"):
        list_images(str(files.root / "images"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_applies_to_size_and_pixels(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(Image.fromarray(NOISE), format, exif=exif, lossless=True)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert image_size(data) == upright.size == ((24, 40) if orientation > 4 else (40, 24))
    assert np.abs(decode_image(data) - np.array(upright, int)).mean() < 2


@pytest.mark.parametrize(
    ("mode", "format"),
    [
        ("L", "JPEG"),
        ("P", "PNG"),
        ("P", "GIF"),
        ("RGBA", "PNG"),
        ("LA", "PNG"),
        ("CMYK", "JPEG"),
        ("1", "BMP"),
    ],
)
def test_every_mode_becomes_rgb(mode, format):
    image = Image.new("RGB", (8, 8), (204, 102, 51)).convert(mode)
    assert np.abs(decode_image(saved(image, format)) - np.array(image.convert("RGB"), int)).max() <= 3


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_16_bits_are_scaled(format):
    assert (decode_image(saved(Image.fromarray(np.full((4, 4), 100 * 257, np.uint16)), format)) == 100).all()


RAMP = np.linspace(0, 1, 24 * 40).reshape(24, 40)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [
        (7430, 7670, "u2"), (0, 4095, "u2"), (0, 16383, "u2"), (0, 65535, "u2"), (-900, 400, "i2"),
        (0, 1, "f4"), (18.5, 36.6, "f4"), (0, 255, "f4"), (1e6, 2e6, "i4"), (-1, 1, "f8"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("channels", [1, 3])
def test_the_values_that_are_present_span_8_bits(low, high, dtype, channels):
    pixels = np.dstack([low + RAMP * (high - low)] * channels).astype(dtype)
    for suffix in (".tif", ".png") if dtype == "u2" else (".tif",):
        data = cv2.imencode(suffix, pixels, [cv2.IMWRITE_TIFF_COMPRESSION, 1] * (suffix == ".tif"))[1]
        assert np.abs(decode_image(data.tobytes()) - 255 * RAMP[..., None]).max() < 2


@pytest.mark.parametrize(("marks", "dtype"), [((0, 65535), "u2"), ((np.nan, -3e38), "f4")])
def test_dead_pixels_and_no_data_do_not_flatten_an_image(marks, dtype):
    pixels = (29000 + 400 * RAMP).astype(dtype)
    pixels[5:10], pixels[12, 3] = marks
    grey = decode_image(saved(Image.fromarray(pixels), "TIFF"))[..., 0]
    assert np.abs(grey - 255 * RAMP)[13:].max() < 2


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.avif", {"quality": 100}), ("a.jp2", {}), ("a.j2k", {}), ("a.tif", {"compression": "zstd"}),
        ("a.tif", {"compression": "lzma"}), ("a.tif", {"big_tiff": True}),
        ("a.mpo", {"save_all": True, "append_images": [Image.new("RGB", (40, 24))]}),
    ],
)  # fmt: skip
def test_less_usual_formats(tmp_path, name, options):
    rgb = np.dstack([255 * RAMP, 100 + 0 * RAMP, 0 * RAMP]).astype(np.uint8)
    Image.fromarray(rgb).save(tmp_path / name, **options)
    assert list_images(str(tmp_path)).names == ["a"]
    assert np.abs(decode_image((tmp_path / name).read_bytes()) - rgb.astype(int)).mean() < 4


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_that_lacks_only_its_end_marker(options):
    data = saved(Image.fromarray(NOISE), "JPEG", **options)
    assert np.array_equal(decode_image(data[:-2]), decode_image(data))
    for end in (-30, *([data.rindex(b"\xff\xd0")] if "restart_marker_rows" in options else [])):
        with pytest.raises(ImageError, match="truncated"):
            decode_image(data[:end])


def tiff_with(tags):
    return saved(Image.new("RGB", (4, 4)), "TIFF", tiffinfo=tags)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"), (b"\xff\x0a\xfa", "JPEG XL"),
        (tiff_with({50706: b"\1\4\0\0"}), "camera raw"), (saved(Image.new("RGB", (4, 4)), "TGA"), "TGA"),
        (tiff_with({}).replace(b"\x15\1\3\0\1\0\0\0\3", b"\x15\1\3\0\1\0\0\0\x08"), "8 bands"),
        (tiff_with({}).replace(b"\3\1\3\0\1\0\0\0\1\0", b"\3\1\3\0\1\0\0\0\x47\x88"), "compression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_a_sound_image_that_is_not_decoded_gives_the_true_cause(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode_image(data)


def test_a_raw_or_heic_file_is_listed_unless_its_copy_lies_beside_it(files):
    for name in ("b.CR2", "000005.heic", "c.HEIC"):
        files.write(f"images/{name}", b"123")
    listing = list_images(str(files.root / "images"))
    assert (listing.names, listing.paths[:]) == (["000005", "b", "c"], ["000005.jpg", "b.png", "c.HEIC"])


@pytest.mark.parametrize("size", [(1, 1), (10000, 20)])
def test_odd_sizes(size):
    assert decode_image(saved(Image.new("RGB", size), "JPEG")).shape == (*size[::-1], 3)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP", "WEBP", "AVIF", "JPEG2000", "TIFF"])
@pytest.mark.parametrize("share", [0.01, 0.8])
def test_truncated(format, share):
    data = saved(Image.fromarray(NOISE), format)
    with pytest.raises(ImageError, match="truncated"):
        decode_image(data[: int(len(data) * share)])


@pytest.mark.parametrize(("data", "cause"), [(b"", "empty"), (b"<html>", "not an image")])
def test_not_images(data, cause):
    with pytest.raises(ImageError, match=cause):
        decode_image(data)


@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_pixel_limit_is_checked_from_the_header(side):
    data = saved(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(ImageError, match="limit of 80,000,000 pixels"):
        decode_image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_byte_limit(monkeypatch):
    monkeypatch.setattr(images, "MAX_FILE_BYTES", 10)
    with pytest.raises(ImageError, match="limit of 10 bytes"):
        decode_image(saved(Image.new("L", (1, 1)), "PNG"))


def test_a_long_header_is_read_on():
    data = saved(Image.fromarray(NOISE), "JPEG", icc_profile=bytes(300_000))
    assert image_size(io.BytesIO(data)) == (40, 24)


def test_a_storage_error_does_not_blame_the_image():
    class Failing(io.BytesIO):
        def read(self, size=-1):
            raise OSError("connection reset")

    with pytest.raises(OSError, match="connection reset"):
        image_size(Failing())
