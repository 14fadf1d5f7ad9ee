"""Refusing detections that fit their truth far better when they are read another way."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, pairwise_iou
from ctxdask.core.errors import InputError
from ctxdask.formats.box_scale import are_shares

_SAMPLE = 200  # images
_MOST_BOXES = 50  # of one image's truth
_ROUND_SCALES = (1 / 4, 1 / 3, 1 / 2, 2, 3, 4)


def spread_sample(values: np.ndarray, most: int) -> np.ndarray:
    """At most `most` of the values, evenly spaced."""
    return values[np.linspace(0, len(values) - 1, min(most, len(values))).astype(int)]


def boxes_on(boxes: Boxes, images: np.ndarray) -> list[Boxes]:
    """Each image's rows of a table that is sorted by image."""
    images = images.astype(boxes.image.dtype)
    starts, ends = np.searchsorted(boxes.image, images), np.searchsorted(boxes.image, images, "right")
    return [boxes[start:end] for start, end in zip(starts, ends, strict=True)]


def check_agreement(truth: Boxes, detections: Boxes, where: object) -> bool:
    """Raise an InputError that names a better reading. Return whether the boxes agree as they are."""
    truth = truth[truth.flag == Flag.COUNTED]
    images = spread_sample(np.unique(truth.image), _SAMPLE)
    pairs = [
        (true[:_MOST_BOXES], found[np.argsort(-found.score, kind="stable")[: 2 * len(true) + 1]])
        for true, found in zip(boxes_on(truth, images), boxes_on(detections, images), strict=True)
        if len(found)
    ]
    if not pairs:
        return False
    true, found = (Boxes.join(side) for side in zip(*pairs, strict=True))
    if are_shares(found.box) and not are_shares(true.box) and true.box.max() > 16:
        raise InputError(
            f"{where}: the boxes are normalised, in shares of the image's sides from 0 to 1, and the truth "
            "is in pixels. Give pixels: multiply x by the image's width and y by its height"
        )
    as_read = _hits(pairs, np.ones(2))
    hits, (x, y) = max(((_hits(pairs, scale), tuple(scale)) for scale in _scales(pairs)), key=lambda r: r[0])
    if hits >= max(3 * as_read + 3, len(true) / 10):
        raise InputError(
            f"{where}: the best boxes match {as_read:,} of {len(true):,} true boxes, but {hits:,} once x is "
            f"multiplied by {x:.3g} and y by {y:.3g}. They seem to come from a copy of the images at another "
            "size. Scale them to the size of the labelled images"
        )
    return as_read >= len(true) / 10


def _scales(pairs: list[tuple[Boxes, Boxes]]) -> Iterator[np.ndarray]:
    yield from (np.full(2, scale) for scale in _ROUND_SCALES)
    true, found = (
        np.array([t.box[:, 2:].mean(axis=0) for t in side]).clip(1) for side in zip(*pairs, strict=True)
    )
    yield np.median(true / found, axis=0)


def _hits(pairs: list[tuple[Boxes, Boxes]], scale: np.ndarray) -> int:
    scaled = ((true, replace(found, box=found.box * np.tile(scale, 2))) for true, found in pairs)
    return sum(int((pairwise_iou(true.box, found.box) >= 0.5).any(axis=1).sum()) for true, found in scaled)
