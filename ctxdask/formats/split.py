"""A set of images with its truth and detections, from files in any mix of formats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.agreement import Pairing, Reading, box_readings, check_agreement, check_layout
from ctxdask.formats.annotations import Annotations, Placed, check_box_count
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.formats.compact import bincount32, join_stream, repeated_rows, sort_in_place
from ctxdask.formats.conventions import Conventions
from ctxdask.formats.images import ImageList
from ctxdask.formats.label_names import LabelNamer
from ctxdask.formats.listing import image_folder
from ctxdask.formats.merging import drop_overridden
from ctxdask.formats.names import keypoint_values
from ctxdask.formats.registry import read_detections, read_truth
from ctxdask.formats.selection import Selection, select
from ctxdask.formats.sizes import ImageSizes, boxes_on, sampled_boxes, to_pixels, wholly_outside
from ctxdask.fs import Location

MAX_UNCHECKED = 10**7  # pairs of an image and a label

_EVERYWHERE = (-1e6, -1e6, 1e6, 1e6)
_MOST_NOTES = 10


@dataclass(frozen=True)
class Split:
    """Boxes are in pixels and stably sorted by image. They index `images.names` and `labels`."""

    folder: str | None
    images: ImageList
    labels: tuple[str, ...]
    truth: Boxes | None
    detections: Boxes | None
    covered: np.ndarray  # per image: the truth speaks for it
    partial: np.ndarray  # per image: only verdicts do
    source_ids: dict[str, Any]  # COCO's ids by name, in "images" and "categories"; YOLO's in "classes"
    notes: list[str]  # one-line messages for the user
    conventions: Conventions = field(default_factory=Conventions)
    checked: Mapping[int, frozenset[str]] = field(default_factory=dict)  # images whole only for these labels
    in_pixels: bool = True  # False: some images' sizes are unknown, and their boxes are in thousandths

    @property
    def image_order(self) -> np.ndarray | None:
        """Each image's rank by COCO id, the order in which pycocotools breaks ties; None without ids."""
        ids = [self.source_ids["images"].get(name) for name in self.images.names]
        return None if None in ids else np.unique(ids, return_inverse=True)[1]

    def with_labels(self, labels: Sequence[str]) -> Self:
        """Renumber to these labels, and drop the rows of all others."""
        positions = {label: n for n, label in enumerate(labels)}
        table = np.array([positions.get(label, -1) for label in self.labels], np.int32)
        notes = list(self.notes)
        if self.detections:
            counts = bincount32(self.detections.label, len(table)) * (table < 0)
            others = format_names([self.labels[n] for n in np.flatnonzero(counts)])
            if counts.sum() == len(self.detections):
                raise InputError(
                    f"no detection has one of the labels {format_names(labels)}; theirs are {others}. "
                    "Map them with `rename`, or give `names` for ids"
                )
            if counts.any():
                notes.append(f"left out {pluralize(counts.sum(), 'detection')} of other labels: {others}")
        truth, detections = (boxes and _relabelled(boxes, table) for boxes in (self.truth, self.detections))
        return replace(self, labels=tuple(labels), truth=truth, detections=detections, notes=notes)

    def with_unchecked_ignored(self, *, only_detected: bool) -> Self:
        """A crowd over the whole image for each label that was not checked on it, as LVIS has them.

        With `only_detected`, only where a detection has that image and label.
        """
        if not self.checked or self.truth is None:
            return self
        if only_detected and self.detections is not None:
            keys = np.unique(
                self.detections.image.astype(np.int64) * len(self.labels) + self.detections.label
            )
        elif len(self.checked) * len(self.labels) > MAX_UNCHECKED:
            raise InputError(
                f"{len(self.checked):,} images that were not checked for all of {len(self.labels):,} labels "
                f"are over the limit of {MAX_UNCHECKED:,} pairs; choose fewer `labels`"
            )
        else:
            keys = (
                np.array(list(self.checked))[:, None] * len(self.labels) + np.arange(len(self.labels))
            ).ravel()
        image, label = np.divmod(keys, len(self.labels))
        pairs = zip(image.tolist(), label.tolist(), strict=True)
        rows = np.fromiter(
            (i in self.checked and self.labels[k] not in self.checked[i] for i, k in pairs), bool
        )
        crowds = Boxes.of(np.tile(_EVERYWHERE, (rows.sum(), 1)), label[rows], 0, image[rows], Flag.CROWD)
        return replace(self, truth=sort_in_place(Boxes.join([self.truth, crowds])), checked={})


def load_split(
    images: str | None, *, truth: Sequence[str] = (), subset: str | None = None,
    detections: Sequence[str] = (), names: str | Mapping[int, str] | None = None,
    rename: Mapping[str, str] | None = None, like: Conventions | None = None,
    listing: ImageList | None = None, objects_only: bool = False,
) -> Split:  # fmt: skip
    """Read the images that `subset` lists, else those that the truth covers, else the whole folder.

    `names` gives label names to files that hold only ids, and `rename` maps the detector's to the truth's.
    Without `images`, the other files name the images. What the files leave open is read `like` another split.
    A `listing` stands in for that of the folder; if it has shapes, no image is opened.
    A later verdict overrides an earlier one. With `objects_only`, the truth is one box for each object.
    """
    folder = image_folder(images) if images else None
    earlier, settled = like or Conventions(), Conventions()
    keypoints = (isinstance(names, str) and keypoint_values(Location(names))) or earlier.keypoint_values
    true = [source for path in truth for source in read_truth(path, folder, keypoints)]
    keypoints = max([keypoints, *(source.keypoint_values for source in true)])
    scored = [source for path in detections for source in read_detections(path, keypoints)]
    settled.keypoint_values = max([keypoints, *(source.keypoint_values for source in scored)])
    namer = LabelNamer(names, rename or {}, earlier, settled)
    namer.name_truth(true, scored)
    notes: list[str] = []
    listed = Location(subset) if subset else None
    chosen = select(folder, listing, true, scored, listed, earlier, settled, notes)
    placed = [*chosen.truth, *chosen.detections]
    sizes = ImageSizes(chosen.images, chosen.folder, placed)
    to_pixels(placed, sizes, notes)
    _name_and_check(chosen, namer, sizes)
    namer.unify_case(true, scored, notes)
    drop_overridden(chosen.truth, objects_only)
    labels = sorted({label for source, positions in placed for label in _labels_met(source, positions)})
    true_boxes = _merge(chosen.truth, labels, chosen.images)
    if true_boxes:
        true_boxes = _cleaned(true_boxes, sizes, notes, repeats_expected=len(true) > 1)
    return Split(
        images,
        chosen.images,
        tuple(labels),
        true_boxes,
        _merge(chosen.detections, labels, chosen.images),
        chosen.covered,
        chosen.partial,
        _source_ids(placed, chosen.images),
        [*_first_notes([note for source in (*true, *scored) for note in source.notes]), *notes],
        settled,
        {
            int(positions[image]): frozenset(source.labels[label] for label in own)
            for source, positions in chosen.truth
            for image, own in source.checked.items()
            if positions[image] >= 0
        },
        not sizes.nominal,
    )


def _first_notes(notes: list[str]) -> list[str]:
    more = len(notes) - _MOST_NOTES
    return (
        notes if more <= 0 else [*notes[:_MOST_NOTES], f"and {pluralize(more, 'more note')} on these files"]
    )


def _name_and_check(chosen: Selection, namer: LabelNamer, sizes: ImageSizes) -> None:
    """Name the detections' labels, and refuse files that are plainly meant to be read another way."""
    for placed in chosen.truth:
        _check_alone(placed, sizes, smaller=False)
    true = [source for source, _ in chosen.truth]
    reference = max(chosen.truth, key=lambda placed: len(placed[0].boxes), default=None)
    for placed, placings in zip(chosen.detections, chosen.other_placings, strict=True):
        source = placed[0]
        comparison = Pairing.of(reference, placed) if reference else None
        label_readings = namer.name_detections(source, true, comparison)
        agrees = False
        if reference and comparison:
            as_read = replace(comparison, found_labels=source.labels)
            images = np.unique(as_read.true.image)
            image_readings = (
                Reading(replace(as_read, found=boxes_on(source, positions, images)), condition)
                for positions, condition in placings
            )
            readings = chain(
                label_readings, image_readings, box_readings(as_read, reference[0], source, sizes)
            )
            agrees = check_agreement(as_read, readings, source.location)
        # One of several files may be a camera whose objects all keep to a corner.
        _check_alone(placed, sizes, smaller=not agrees and len(chosen.detections) == 1)


def _check_alone(placed: Placed, sizes: ImageSizes, smaller: bool) -> None:
    source, boxes = placed[0], sampled_boxes(*placed)
    check_layout(boxes, source, sizes)
    if not source.relative:
        smaller = smaller and source.sizes is None
        check_box_scale(boxes.box, sizes.of(boxes.image), source.location, boxes.image, smaller=smaller)


def _cleaned(truth: Boxes, sizes: ImageSizes, notes: list[str], repeats_expected: bool) -> Boxes:
    """The truth without what no detector could find. Verdicts are often in the files of two rounds."""
    repeated = repeated_rows(truth)
    outside = wholly_outside(truth, sizes) & ~repeated
    faults = {"repeated exactly": repeated & (not repeats_expected), "wholly outside the image": outside}
    for fault, rows in faults.items():
        if rows.any():
            names = format_names([sizes.images.names[n] for n in np.unique(truth.image[rows])])
            notes.append(f"left out {pluralize(rows.sum(), 'true box', 'es')}, {fault}, on {names}")
    return truth[~(repeated | outside)] if repeated.any() or outside.any() else truth


def _labels_met(source: Annotations, positions: np.ndarray) -> list[str]:
    counts = bincount32(source.boxes.label[(positions >= 0)[source.boxes.image]], len(source.labels))
    return [source.labels[n] for n in np.flatnonzero(counts)]


def _relabelled(boxes: Boxes, table: np.ndarray) -> Boxes:
    if (table != np.arange(len(table))).any():
        boxes = replace(boxes, label=table[boxes.label])
    return boxes if (table >= 0).all() else boxes[boxes.label >= 0]


def _renumbered(source: Annotations, positions: np.ndarray, labels: list[str]) -> Boxes:
    """Takes the boxes from the source, so that millions of rows are held once."""
    boxes, source.boxes, source.images = source.boxes, Boxes.of(), ()
    codes = {label: n for n, label in enumerate(labels)}
    boxes.label[:] = np.array([codes.get(label, -1) for label in source.labels], np.int32)[boxes.label]
    boxes.image[:] = positions[boxes.image]
    return boxes


def _merge(placed: Sequence[Placed], labels: list[str], images: ImageList) -> Boxes | None:
    if not placed:
        return None
    tables = (_renumbered(source, positions, labels) for source, positions in placed)
    boxes = sort_in_place(next(tables) if len(placed) == 1 else join_stream(tables))
    check_box_count(placed[0][0].location, boxes.image, images.names)
    return boxes


def _source_ids(placed: Sequence[Placed], images: ImageList) -> dict[str, Any]:
    ids: dict[str, Any] = {"images": {}, "categories": {}, "classes": {}}
    for source, positions in reversed(placed):  # the first truth has the last word
        pairs = zip(positions, source.image_ids, strict=False)
        ids["images"] |= {images.names[position]: value for position, value in pairs if position >= 0}
        names = source.names or {label: label for label in source.labels}
        numbered = {name: int(key) for key, name in names.items() if key.isdecimal()}
        own = dict(zip(source.labels, source.label_ids, strict=True)) if source.label_ids else numbered
        if source.format.label_ids and own:
            ids[source.format.label_ids] = own
    return ids
