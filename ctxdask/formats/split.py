"""A set of images with its truth and detections, from files in any mix of formats."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from ctxdask.core.boxes import Boxes, Flag
from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.agreement import Pairing, Reading, box_readings, check_agreement, check_layout
from ctxdask.formats.annotations import Annotations, Placed, check_box_count
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.formats.compact import bincount32, join_stream, repeated_rows, sort_in_place
from ctxdask.formats.conventions import Conventions
from ctxdask.formats.findings import Findings, Kind
from ctxdask.formats.image_lookup import read_list
from ctxdask.formats.images import ImageList
from ctxdask.formats.label_names import LabelNamer
from ctxdask.formats.listing import image_folder, list_images
from ctxdask.formats.merging import drop_overridden
from ctxdask.formats.names import keypoint_values
from ctxdask.formats.registry import read_sources
from ctxdask.formats.selection import Selection, images_named, select
from ctxdask.formats.sizes import ImageSizes, boxes_on, sampled_boxes, to_pixels, wholly_outside
from ctxdask.formats.yolo import sibling_folder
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
        """`relabelled`, with a note on the detections that it drops."""
        notes = note_other_labels(self.count_labels(self.detections), labels)
        return replace(self.relabelled(labels), notes=[*self.notes, *notes])

    def count_labels(self, boxes: Boxes | None) -> Counter[str]:
        counts = bincount32((boxes or Boxes.of()).label, len(self.labels)).tolist()
        return +Counter(dict(zip(self.labels, counts, strict=True)))

    def relabelled(self, labels: Sequence[str]) -> Self:
        """Renumber to these labels, and drop the rows of all others."""
        positions = {label: n for n, label in enumerate(labels)}
        table = np.array([positions.get(label, -1) for label in self.labels], np.int32)
        truth, detections = (boxes and _relabelled(boxes, table) for boxes in (self.truth, self.detections))
        return replace(self, labels=tuple(labels), truth=truth, detections=detections)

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


def note_other_labels(detections: Counter[str], labels: Sequence[str]) -> list[str]:
    """A note on the detections whose labels are not among `labels`, or an error if that is all of them."""
    others = sorted(detections.keys() - set(labels))
    if others and len(others) == len(detections):
        raise InputError(
            f"no detection has one of the labels {format_names(labels)}; theirs are {format_names(others)}. "
            "Map them with `rename`, or give `names` for ids"
        )
    count = pluralize(sum(detections[label] for label in others), "detection")
    return [f"left out {count} of other labels: {format_names(others)}"] * bool(others)


@dataclass(frozen=True)
class Request:
    """How to read a split. The arguments of `load_split` say what each means."""

    images: str | None
    truth: Sequence[str] = ()
    subset: str | None = None
    detections: Sequence[str] = ()
    names: str | Mapping[int, str] | None = None
    rename: Mapping[str, str] = field(default_factory=dict)
    like: Conventions = field(default_factory=Conventions)
    objects_only: bool = False

    @property
    def folder(self) -> Location | None:
        return image_folder(self.images) if self.images else None

    @property
    def files(self) -> list[str]:
        """All but the images."""
        optional = [path for path in (self.subset, self.names) if isinstance(path, str)]
        return [*self.truth, *self.detections, *optional]

    @property
    def keypoint_values(self) -> int:
        given = isinstance(self.names, str) and keypoint_values(Location(self.names))
        return given or self.like.keypoint_values


class Sources(NamedTuple):
    """A split's files as they were read, or one partition of them."""

    folder: Location | None
    images: ImageList
    truth: list[Annotations]
    detections: list[Annotations]
    listed: Sequence[str]


class Naming(NamedTuple):
    """What the sources' labels were found to mean."""

    labels: list[tuple[list[str], dict[str, str]]]  # each source's labels and names; the truth's first
    conventions: Conventions
    source_notes: list[str]
    notes: list[str]


def load_split(
    images: str | None, *, truth: Sequence[str] = (), subset: str | None = None,
    detections: Sequence[str] = (), names: str | Mapping[int, str] | None = None,
    rename: Mapping[str, str] | None = None, like: Conventions | None = None,
    listing: ImageList | None = None, objects_only: bool = False,
) -> Split:  # fmt: skip
    """Read the images that `subset` lists, else those that the truth covers, else the whole folder.

    `names` gives label names to files that hold only ids, and `rename` maps the detector's to the truth's.
    Without `images`, the other files name the images. What the files leave open is read `like` another split.
    A `listing` stands in for that of the folder; an image whose shape it has is not opened.
    A later verdict overrides an earlier one. With `objects_only`, the truth is one box for each object.
    """
    request = Request(
        images, truth, subset, detections, names, rename or {}, like or Conventions(), objects_only
    )
    folder, keypoints = request.folder, request.keypoint_values
    true = [source for path in truth for source in read_sources(path, False, folder, keypoints)]
    keypoints = max([keypoints, *(source.keypoint_values for source in true)])
    scored = [source for path in detections for source in read_sources(path, True, None, keypoints)]
    listed = read_list(Location(subset)) if subset else []
    if not folder and listing is None and len(true) == 1 and true[0].format.covers_folder:
        folder = sibling_folder(true[0].location, "labels", "images")
    if listing is None:
        listing = list_images(folder.url) if folder else images_named(true, scored, listed)
    sources, findings = Sources(folder, listing, true, scored, listed), Findings()
    split, naming = assemble(request, sources, findings)
    return replace(split, notes=notes_on(request, sources, findings, naming))


def assemble(
    request: Request, sources: Sources, findings: Findings, naming: Naming | None = None, whole: bool = True
) -> tuple[Split, Naming]:
    """Put the sources' boxes on their images. Without a `naming`, name the labels and check the files too."""
    folder, images, true, scored, listed = sources
    if naming is None:
        keypoints = max([request.keypoint_values, *(source.keypoint_values for source in (*true, *scored))])
        namer = LabelNamer(
            request.names, request.rename, request.like, Conventions(keypoint_values=keypoints)
        )
        namer.name_truth(true, scored)
    settled = replace(naming.conventions) if naming else namer.settled
    subset = Location(request.subset) if request.subset else None
    chosen = select(folder, images, true, scored, listed, subset, request.like, settled, findings)
    if whole:  # files of other images would fail the later checks less clearly
        findings.judge_selection(folder, subset, true, scored)
    placed, notes = [*chosen.truth, *chosen.detections], list[str]()
    sizes = ImageSizes(chosen.images, folder, placed)
    to_pixels(placed, sizes, notes, findings)
    if naming is None:
        _name_and_check(chosen, namer, sizes)
        namer.unify_case(true, scored, notes)
        own = [note for source, _ in placed for note in source.notes]
        naming = Naming([(source.labels, source.names) for source, _ in placed], settled, own, notes)
    for (source, _), named in zip(placed, naming.labels, strict=True):
        source.labels, source.names = named
    drop_overridden(chosen.truth, request.objects_only)
    labels = sorted({label for source, positions in placed for label in _labels_met(source, positions)})
    true_boxes = _merge(chosen.truth, labels, chosen.images)
    if true_boxes:
        true_boxes = _cleaned(true_boxes, sizes, findings, repeats_expected=len(true) > 1)
    checked = {
        int(positions[image]): frozenset(source.labels[label] for label in own)
        for source, positions in chosen.truth
        for image, own in source.checked.items()
        if positions[image] >= 0
    }
    detections = _merge(chosen.detections, labels, chosen.images)
    return Split(
        request.images, chosen.images, tuple(labels), true_boxes, detections, chosen.covered, chosen.partial,
        _source_ids(placed, chosen.images), [], settled, checked, not sizes.nominal,
    ), naming  # fmt: skip


def notes_on(request: Request, sources: Sources, findings: Findings, naming: Naming) -> list[str]:
    """One-line messages for the user, once every partition is assembled. Some findings are errors."""
    subset = Location(request.subset) if request.subset else None
    selection = findings.judge_selection(sources.folder, subset, sources.truth, sources.detections)
    notes = naming.source_notes[:_MOST_NOTES]
    if more := len(naming.source_notes) - len(notes):
        notes.append(f"and {pluralize(more, 'more note')} on these files")
    return [*notes, *selection, *naming.notes, *findings.box_notes()]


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


def _cleaned(truth: Boxes, sizes: ImageSizes, findings: Findings, repeats_expected: bool) -> Boxes:
    """The truth without what no detector could find. Verdicts are often in the files of two rounds."""
    repeated = repeated_rows(truth)
    outside = wholly_outside(truth, sizes) & ~repeated
    faults: dict[Kind, np.ndarray] = {
        "repeated exactly": repeated & (not repeats_expected),
        "wholly outside the image": outside,
    }
    for fault, rows in faults.items():
        findings.add(fault, sizes.images.names, np.unique(truth.image[rows]), rows.sum())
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
