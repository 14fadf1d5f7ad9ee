"""Image sizes: checking those that annotations state, and scaling YOLO's boxes to pixels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import ImageError, InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.agreement import boxes_on, spread_sample
from ctxdask.formats.annotations import Annotations
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.formats.compact import bincount32
from ctxdask.formats.images import ImageList, image_size
from ctxdask.fs import Location

NOMINAL_SIDE = 1000

_SAMPLED_HEADERS = 100


def to_pixels(
    placed: Sequence[tuple[Annotations, np.ndarray]],
    images: ImageList,
    folder: Location | None,
    notes: list[str],
) -> None:
    """Check and scale sources in place. Each comes with its images' positions in `images`, or -1."""
    if all(source.format != "yolo" and source.sizes is None for source, _ in placed):
        return
    stated, scaled = np.zeros((len(images), 2)), np.zeros(len(images), bool)
    for source, positions in placed:
        if source.format == "yolo":
            scaled[positions[_with_boxes(source, positions)]] = True
        elif source.sizes is not None:
            rows = (positions >= 0) & (source.sizes > 0).all(axis=1)
            stated[positions[rows]] = source.sizes[rows]
    real = np.zeros_like(stated)
    if folder:
        needed = np.flatnonzero(scaled | stated.all(axis=1))
        real[needed] = np.reshape(list(folder.map(_read_size, [images.paths[n] for n in needed])), (-1, 2))
        for source, positions in placed:
            _check(source, positions, real, images)
    sizes = np.where(real > 0, real, stated)
    if unknown := [images.names[n] for n in np.flatnonzero(scaled & ~sizes.all(axis=1))]:
        if not folder and any(source.format != "yolo" for source, _ in placed):
            raise InputError(
                f"YOLO boxes need the sizes of {format_names(unknown)}; give the images' folder (--images)"
            )
        notes.append(
            f"the size of {pluralize(len(unknown), 'image')} is unknown, so YOLO boxes and their heights "
            "are in "
            f"thousandths of the sides there: {format_names(unknown)}"
        )
    sizes[sizes == 0] = NOMINAL_SIDE
    for source, positions in placed:
        if source.format == "yolo":
            scale = np.tile(sizes, 2)[positions[source.boxes.image]]
            source.boxes = replace(source.boxes, box=(source.boxes.box * scale).round(6) + 0.0)


def check_sampled_scale(
    boxes: Boxes, images: ImageList, folder: Location, where: object, *, smaller: bool
) -> None:
    """`check_box_scale` on a sample of the images that have boxes. The table is sorted by image."""
    sample = spread_sample(np.flatnonzero(bincount32(boxes.image, len(images))), _SAMPLED_HEADERS)
    sizes = np.reshape(list(folder.map(_read_size, [images.paths[n] for n in sample])), (-1, 2))
    rows = Boxes.join(boxes_on(boxes, sample), number_images=True)
    check_box_scale(rows.box, sizes[rows.image], where, rows.image, smaller=smaller)


def _with_boxes(source: Annotations, positions: np.ndarray) -> np.ndarray:
    return (bincount32(source.boxes.image, len(positions)) > 0) & (positions >= 0)


def _read_size(file: Location) -> tuple[int, int]:
    try:
        with file.fs.open(file.path, "rb", cache_type="none") as opened:
            return image_size(opened)
    except (ImageError, PermissionError, FileNotFoundError):  # the job records these when it comes to them
        return 0, 0


def _check(source: Annotations, positions: np.ndarray, real: np.ndarray, images: ImageList) -> None:
    if source.sizes is None:
        return
    stated, actual = source.sizes, real[positions]
    known = _with_boxes(source, positions) & (stated > 0).all(axis=1) & actual.all(axis=1)
    if len(wrong := np.flatnonzero(known & (stated != actual).any(axis=1))):
        n = wrong[0]
        file = source.place / f"{source.images[n]}.xml" if source.format == "voc" else source.place
        more = f" (and so for {pluralize(len(wrong) - 1, 'more image')})" if len(wrong) > 1 else ""
        raise InputError(
            f"{file}: states {stated[n, 0]:g}x{stated[n, 1]:g} for {images.paths[positions[n]]}, which is "
            f"{actual[n, 0]:g}x{actual[n, 1]:g} upright{more}. Was it resized or rotated after labelling? "
            "Correct the size and the boxes, or leave the image out"
        )
