"""A set of images with its truth and detections, from files in any mix of formats."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.agreement import check_agreement
from ctxdask.formats.annotations import Annotations, check_box_count
from ctxdask.formats.compact import bincount32, join_stream, sort_in_place
from ctxdask.formats.images import ImageList
from ctxdask.formats.labels import name_labels
from ctxdask.formats.registry import read_detections, read_truth
from ctxdask.formats.selection import Placed, Selection, select
from ctxdask.formats.sizes import check_sampled_scale, to_pixels
from ctxdask.fs import Location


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


def load_split(
    images: str | None, *, truth: Sequence[str] = (), subset: str | None = None,
    detections: Sequence[str] = (), names: str | Mapping[int, str] | None = None,
    rename: Mapping[str, str] | None = None,
) -> Split:  # fmt: skip
    """Read the images that `subset` lists, else those that the truth covers, else the whole folder.

    `names` gives label names to files that hold only ids, and `rename` maps the detector's to the truth's.
    Without `images`, the other files name the images.
    """
    folder = Location(images) if images else None
    true_sources = [read_truth(location, folder) for location in truth]
    scored_sources = [read_detections(location) for location in detections]
    name_labels(true_sources, scored_sources, names, rename or {})
    notes = [note for source in (*true_sources, *scored_sources) for note in source.notes]
    chosen = select(folder, true_sources, scored_sources, Location(subset) if subset else None, notes)
    placed = [*chosen.truth, *chosen.detections]
    to_pixels(placed, chosen.images, chosen.folder, notes)
    labels = sorted({label for source, positions in placed for label in _labels_met(source, positions)})
    split = Split(
        images,
        chosen.images,
        tuple(labels),
        _merge(chosen.truth, labels, chosen.images, unique=len(truth) > 1),
        _merge(chosen.detections, labels, chosen.images, unique=False),
        chosen.covered,
        chosen.partial,
        _source_ids(placed, chosen.images),
        notes,
    )
    _check_scale(split, chosen)
    return split


def _check_scale(split: Split, chosen: Selection) -> None:
    """Truth that the detections agree with shows that they are not from a smaller copy."""
    true, scored = ([source for source, _ in side] for side in (chosen.truth, chosen.detections))
    if split.truth and chosen.folder and any(s.format != "yolo" and s.sizes is None for s in true):
        check_sampled_scale(split.truth, split.images, chosen.folder, true[0].place, smaller=False)
    if not split.detections:
        return
    agree = split.truth and check_agreement(split.truth, split.detections, scored[0].place)
    if chosen.folder and any(source.format != "yolo" for source in scored):
        check_sampled_scale(split.detections, split.images, chosen.folder, scored[0].place, smaller=not agree)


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


def _merge(placed: Sequence[Placed], labels: list[str], images: ImageList, unique: bool) -> Boxes | None:
    if not placed:
        return None
    tables = (_renumbered(source, positions, labels) for source, positions in placed)
    boxes = sort_in_place(next(tables) if len(placed) == 1 else join_stream(tables))
    if unique:  # as when a verdict is in the files of two rounds
        rows = np.column_stack([boxes.box, boxes.label, boxes.image, boxes.flag])
        boxes = boxes[np.sort(np.unique(rows, axis=0, return_index=True)[1])]
    check_box_count(placed[0][0].place, boxes.image, images.names)
    return boxes


def _source_ids(placed: Sequence[Placed], images: ImageList) -> dict[str, Any]:
    ids: dict[str, Any] = {"images": {}, "categories": {}, "classes": {}}
    for source, positions in reversed(placed):  # the first truth has the last word
        pairs = zip(positions, source.image_ids, strict=False)
        ids["images"] |= {images.names[position]: value for position, value in pairs if position >= 0}
        if source.label_ids:
            ids["categories"] = dict(zip(source.labels, source.label_ids, strict=True))
        if source.format == "yolo":
            names = source.names or {label: label for label in source.labels}
            ids["classes"] = {name: int(key) for key, name in names.items() if key.isdecimal()}
    return ids
