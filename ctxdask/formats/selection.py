"""Which images a split holds, and which of them each source speaks of."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.formats.annotations import Annotations
from ctxdask.formats.coco import id_text
from ctxdask.formats.compact import bincount32
from ctxdask.formats.image_lookup import ImageLookup, read_list
from ctxdask.formats.images import ImageList, list_images
from ctxdask.formats.yolo import sibling_folder
from ctxdask.fs import Location

Placed = tuple[Annotations, np.ndarray]  # with the position of each of its images, or -1


class Selection(NamedTuple):
    """The chosen images, which the positions of the sources index."""

    folder: Location | None
    images: ImageList
    covered: np.ndarray
    partial: np.ndarray
    truth: list[Placed]
    detections: list[Placed]


def select(
    folder: Location | None, truth: Sequence[Annotations], detections: Sequence[Annotations],
    subset: Location | None, notes: list[str],
) -> Selection:  # fmt: skip
    """The listed images, else those that the truth covers, else all. Strays are noted or refused."""
    listed = read_list(subset) if subset else []
    if not folder and len(truth) == 1 and truth[0].format == "yolo":
        folder = sibling_folder(truth[0].place, "labels", "images")
    images = list_images(folder) if folder else _images_named(truth, detections, listed)
    if not images:
        raise InputError(
            f"{folder}: holds no image (JPEG, PNG, TIFF or another usual kind)"
            if folder
            else "no image is named"
        )
    lookup = ImageLookup(images, folder)
    true = [(source, lookup.find_all(source.images, source.place)) for source in truth]
    covered, whole = np.zeros((2, len(images)), bool)
    for source, positions in true:
        rows = slice(None) if source.format == "yolo" else positions[positions >= 0]
        covered[rows] = True
        whole[rows] |= not source.verdicts
        lacking = [source.images[n] for n in np.flatnonzero(positions < 0).tolist()]
        if lacking and len(lacking) == len(positions):
            raise InputError(
                f"{source.place}: none of its images is in {folder}: {_contrast(lacking, images)}"
            )
        if lacking and not subset:
            notes.append(
                f"{source.place}: left out {pluralize(len(lacking), 'image')} not in {folder}: "
                f"{format_names(lacking)}"
            )
    chosen = covered if truth else np.ones(len(images), bool)
    if subset:
        positions = lookup.find_all(listed, subset)
        if lacking := [listed[n] for n in np.flatnonzero(positions < 0)]:
            raise InputError(
                f"{subset}: lists {pluralize(len(lacking), 'image')} not in {folder}: {format_names(lacking)}"
            )
        chosen = np.bincount(positions, minlength=len(images)) > 0
    if truth and not covered[chosen].any():
        raise InputError(f"{truth[0].place}: covers no image" + (f" that {subset} lists" if subset else ""))
    if truth and (unlabelled := [images.names[n] for n in np.flatnonzero(chosen & ~covered)]):
        notes.append(
            f"the truth says nothing of {pluralize(len(unlabelled), 'listed image')}: "
            f"{format_names(unlabelled)}"
        )
    scored = [(source, _place_detections(source, lookup, true, covered)) for source in detections]
    renumber = np.append(np.where(chosen, np.cumsum(chosen) - 1, -1), -1).astype(np.int32)
    true, scored = ([(source, renumber[positions]) for source, positions in side] for side in (true, scored))
    images = images if chosen.all() else images.take(np.flatnonzero(chosen))
    _report_strays(scored, images, notes)
    return Selection(folder, images, covered[chosen], (covered & ~whole)[chosen], true, scored)


def _images_named(
    truth: Sequence[Annotations], detections: Sequence[Annotations], listed: list[str]
) -> ImageList:
    """Without a folder, the images are those of the truth and the list."""
    groups = [*(source.images for source in truth), listed]
    if all(source.format == "yolo" for source in truth):  # an image without objects has no label file
        groups += [source.images for source in detections]
    paths: list[str] = []
    for group in groups:
        lookup = ImageLookup(ImageList.of(paths))
        paths += dict.fromkeys(spelling for spelling in group if not paths or lookup.find(spelling) == -1)
    return ImageList.of(paths)


def _place_detections(
    source: Annotations, lookup: ImageLookup, truth: Sequence[Placed], covered: np.ndarray
) -> np.ndarray:
    """COCO results go by the ids of COCO truth, unless they are plainly file names, as Ultralytics' are."""
    ids = {
        id_text(i): at for other, found in truth[::-1] for i, at in zip(other.image_ids, found, strict=False)
    }
    bare = list(compress(source.images, source.only_ids))
    known = [spelling in ids for spelling in bare]
    named = ((at := lookup.find(spelling)) >= 0 and covered[at] for spelling in bare)
    if not any(known) or (not all(known) and all(named)):
        return lookup.find_all(source.images, source.place)
    by_id, positions = np.array(source.only_ids), np.empty(len(source.images), np.int32)
    positions[by_id] = [ids.get(spelling, -1) for spelling in bare]
    positions[~by_id] = lookup.find_all(list(compress(source.images, ~by_id)), source.place)
    return positions


def _report_strays(detections: Sequence[Placed], images: ImageList, notes: list[str]) -> None:
    any_match = any((positions >= 0)[source.boxes.image].any() for source, positions in detections)
    for source, positions in detections:
        counts = bincount32(source.boxes.image, len(positions)) * (positions < 0)
        if strays := [source.images[n] for n in np.flatnonzero(counts).tolist()]:
            if not any_match:
                raise InputError(
                    f"{source.place}: no detection is on a chosen image: {_contrast(strays, images)}"
                )
            notes.append(
                f"{source.place}: left out {pluralize(counts.sum(), 'detection')} on "
                f"{pluralize(len(strays), 'other image')}: {format_names(strays)}"
            )


def _contrast(spellings: list[str], images: ImageList) -> str:
    return f"it names {format_names(spellings, 3)}, and the images are {format_names(images.names, 3)}"
