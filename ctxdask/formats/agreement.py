"""Whether detections fit their truth far better when the files are read another way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, areas
from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import (
    Annotations,
    Layout,
    Placed,
    encode,
    from_corners,
    label_key,
    to_corners,
)
from ctxdask.formats.box_scale import SHARES, are_shares
from ctxdask.formats.compact import same_image_pairs, spread_sample
from ctxdask.formats.sizes import ImageSizes, boxes_on, with_boxes

_SAMPLED_IMAGES = 200
_MOST_TRUE, _MOST_FOUND = 20, 200  # boxes of one image
_WELL = 0.3  # the share of true boxes that a better reading must match, unless the sample is large
_LAYOUTS = {
    "corners": "the corners x0, y0, x1, y1",
    "xywh": "the top left corner, width and height",
    "cxcywh": "the centre, width and height",
}


@dataclass(frozen=True)
class Pairing:
    """Truth and detections on a sample of images. Each side's label column indexes its own names."""

    true: Boxes
    true_labels: Sequence[str]
    found: Boxes
    found_labels: Sequence[str]

    @classmethod
    def of(cls, truth: Placed, detections: Placed) -> Self:
        shared = np.intersect1d(*(placed[1][with_boxes(*placed)] for placed in (truth, detections)))
        images = spread_sample(shared, _SAMPLED_IMAGES)
        true = boxes_on(*truth, images)
        return cls(
            true[true.flag == Flag.COUNTED],
            truth[0].labels,
            boxes_on(*detections, images),
            detections[0].labels,
        )

    def _pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows of some true boxes; and pairs of one of these and one of its image's best detections."""
        true_rows = np.flatnonzero(_rank_in_image(self.true) < _MOST_TRUE)
        counts = np.bincount(self.true.image, minlength=self.found.image.max(initial=0) + 1)
        best = np.flatnonzero(
            _rank_in_image(self.found) <= np.minimum(2 * counts[self.found.image], _MOST_FOUND)
        )
        first, second = same_image_pairs(self.true.image[true_rows], self.found.image[best])
        first, second = true_rows[first], best[second]
        codes: dict[str, int] = {}
        true, found = (
            encode(map(label_key, names), codes) for names in (self.true_labels, self.found_labels)
        )
        alike = true[self.true.label[first]] == found[self.found.label[second]]
        return true_rows, first[alike], second[alike]

    def hits(self) -> np.ndarray:
        """Which true boxes one of their image's best detections matches, at an IoU of 0.5."""
        rows, first, second = self._pairs()
        return np.isin(rows, first[_ious(self.true.box[first], self.found.box[second]) >= 0.5])

    def likely_scale(self) -> np.ndarray:
        """The factors for x and y that most pairs of boxes point to."""
        _, first, second = self._pairs()
        true, found = self.true.box[first], self.found.box[second]
        scales = true[:, 2:].clip(1) / found[:, 2:].clip(1)
        scales = scales[_ious(true, found * np.tile(scales, 2)) >= 0.6]
        return np.median(scales, axis=0) if len(scales) else np.ones(2)


def _rank_in_image(boxes: Boxes) -> np.ndarray:
    order = np.lexsort((-boxes.score, boxes.image))
    rank = np.empty(len(order), int)
    rank[order] = np.arange(len(order)) - np.searchsorted(boxes.image[order], boxes.image[order])
    return rank


def _ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sides = np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])
    shared = sides.clip(0).prod(axis=1)
    return shared / np.maximum(areas(first) + areas(second) - shared, 1e-300)


class Reading(NamedTuple):
    """Another way to read the files."""

    comparison: Pairing
    condition: str  # completes "they match if ...", and gives the remedy
    of_labels: bool = False  # it changes only labels, and perhaps few


def check_agreement(as_read: Pairing, readings: Iterator[Reading], where: object) -> bool:
    """Raise an InputError that names a far better reading. Return whether the boxes agree as read."""
    if are_shares(as_read.found.box) and as_read.true.box.max(initial=0) > 16:
        raise InputError(f"{where}: {SHARES}")
    if are_shares(as_read.true.box) and as_read.found.box.max(initial=0) > 16:
        raise InputError(f"In the truth for {where}, {SHARES}")
    before = as_read.hits()
    if not len(before) or before.mean() > 0.95:
        return bool(len(before))
    unlabelled = replace(
        as_read, true_labels=[""] * len(as_read.true_labels), found_labels=[""] * len(as_read.found_labels)
    )
    # Other class ids must name most of the objects that were found, and not just the commonest class.
    least = 0.7 * unlabelled.hits().sum()
    better = []
    for reading in readings:
        hits = reading.comparison.hits()
        if _far_better(hits, before, reading.of_labels) and not (reading.of_labels and hits.sum() < least):
            better.append((reading, int(hits.sum())))
    if not better:
        return bool(before.mean() >= 0.1)
    # Two readings can mend the same fault from either side. The likelier come first.
    most = max(hits for _, hits in better)
    reading, matched = next(pair for pair in better if pair[1] >= 0.8 * most)
    raise InputError(
        f"{where}: as read, its best boxes match {before.sum():,} of {len(before):,} true boxes. They match "
        f"{matched:,} if {reading.condition}"
    )


def _far_better(hits: np.ndarray, before: np.ndarray, of_labels: bool) -> bool:
    gained, lost = (hits & ~before).sum(), (before & ~hits).sum()
    if gained == len(hits) > 1:
        return True
    well = hits.mean() >= _WELL or hits.sum() >= max(20, 5 * before.sum())
    return bool(well and gained >= max(3 * lost + 3, len(hits) / 20 if of_labels else before.sum() / 2))


def box_readings(
    as_read: Pairing, truth: Annotations, detections: Annotations, sizes: ImageSizes
) -> Iterator[Reading]:
    """The four numbers of either side in another order or layout, and the detections at another scale."""
    found = [
        Reading(replace(as_read, found=boxes), f"its {condition}")
        for boxes, condition, _ in other_layouts(as_read.found, detections, sizes)
    ]
    true = [
        Reading(replace(as_read, true=boxes), f"{truth.location}'s {condition}")
        for boxes, condition, _ in other_layouts(as_read.true, truth, sizes)
    ]
    # Corners are the least likely to be anything else, since sizes in their place give reversed boxes.
    yield from [*true, *found] if detections.layout == "corners" != truth.layout else [*found, *true]
    for x, y in ((2, 2), (0.5, 0.5), as_read.likely_scale()):
        if max(x, y, 1 / x, 1 / y) > 1.12:  # less may be the detector's own bias
            yield Reading(
                replace(as_read, found=replace(as_read.found, box=as_read.found.box * [x, y, x, y])),
                f"x is multiplied by {x:.3g} and y by {y:.3g}: they seem to come from a copy of the images "
                "at another size. Scale them to the size of the labelled images",
            )


def other_layouts(boxes: Boxes, source: Annotations, sizes: ImageSizes) -> Iterator[tuple[Boxes, str, bool]]:
    """The boxes as each other layout reads them, with a description, and whether chance could give it."""
    unit = np.tile(sizes.of(boxes.image), 2) if source.relative else np.ones(4)
    written = from_corners(boxes.box / unit, source.layout)
    layout: Layout
    for layout in _LAYOUTS:  # type: ignore[assignment]
        box = to_corners(written, layout) * unit
        if layout != source.layout and (box[:, 2:] >= box[:, :2]).all():
            what = f"boxes hold {_LAYOUTS[layout]}. Write them as {_LAYOUTS[source.layout]}"
            yield replace(boxes, box=box), what, layout != "corners"
    swapped = to_corners(written[:, [1, 0, 3, 2]], source.layout) * unit
    yield replace(boxes, box=swapped), "boxes give y before x. Swap them", True
    if source.layout == "cxcywh" and boxes.score.any():
        box = to_corners(np.column_stack([written[:, 1:], boxes.score]), "cxcywh") * unit
        what = "rows are `class score cx cy w h`. Move the score to the end of each row"
        yield replace(boxes, box=box, score=written[:, 0]), what, False


def check_layout(boxes: Boxes, source: Annotations, sizes: ImageSizes) -> None:
    """With no truth to go by: refuse boxes that leave their images, but would not in another layout."""
    sides = sizes.of(boxes.image)
    boxes, sides = boxes[sides.all(axis=1)], np.tile(sides[sides.all(axis=1)], 2)

    def leaving(box: np.ndarray) -> int:
        return int((abs(box / sides - 0.5) > 0.52).any(axis=1).sum())

    if (as_read := leaving(boxes.box)) < max(3, len(boxes) / 5):
        return
    for other, condition, by_chance in other_layouts(boxes, source, sizes):
        if not by_chance and leaving(other.box) <= as_read / 20:
            raise InputError(
                f"{source.location}: as read, {as_read:,} of {len(boxes):,} boxes reach outside their image. "
                f"They lie inside if its {condition}"
            )
