"""Which images a split holds, and which of them each source speaks of."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Annotations, Placed
from ctxdask.formats.compact import bincount32
from ctxdask.formats.conventions import Conventions
from ctxdask.formats.findings import Findings
from ctxdask.formats.image_lookup import ImageLookup
from ctxdask.formats.images import ImageList
from ctxdask.formats.json_file import id_text
from ctxdask.formats.unsupported import PER_IMAGE_PIXELS
from ctxdask.fs import Location


class Selection(NamedTuple):
    """The chosen images, which the positions of the sources index."""

    folder: Location | None
    images: ImageList
    covered: np.ndarray
    partial: np.ndarray
    truth: list[Placed]
    detections: list[Placed]
    other_placings: list[Iterator[tuple[np.ndarray, str]]]  # of each detection file's images, each described


def select(
    folder: Location | None, images: ImageList, truth: Sequence[Annotations],
    detections: Sequence[Annotations], listed: Sequence[str], subset: Location | None,
    earlier: Conventions, settled: Conventions, findings: Findings,
) -> Selection:  # fmt: skip
    """The images that are `listed` in `subset`, else those that the truth covers, else all."""
    findings.add("present", images.names, range(len(images)))
    lookup = ImageLookup(images, folder)
    true = [(source, lookup.find_all(source.images, source.location)) for source in truth]
    covered, whole = np.zeros((2, len(images)), bool)
    for number, (source, positions) in enumerate(true):
        rows = slice(None) if source.format.covers_folder else positions[positions >= 0]
        covered[rows] = True
        whole[rows] |= not source.verdicts
        findings.add("found", source.images, np.flatnonzero(positions >= 0), source=number)
        findings.add("absent", source.images, np.flatnonzero(positions < 0), source=number)
    chosen = covered if truth else np.ones(len(images), bool)
    if subset:
        positions = lookup.find_all(listed, subset)
        findings.add("listed but absent", listed, np.flatnonzero(positions < 0))
        chosen = np.bincount(positions[positions >= 0], minlength=len(images)) > 0
    findings.add("chosen", images.names, np.flatnonzero(chosen))
    findings.add("covered", images.names, np.flatnonzero(chosen & covered))
    findings.add("unlabelled", images.names, np.flatnonzero(chosen & ~covered))
    ids = {id_text(i): at for s, found in true[::-1] for i, at in zip(s.image_ids, found, strict=False)}
    scored = [(s, _place_detections(s, lookup, ids, covered, earlier, settled)) for s in detections]
    renumber = np.append(np.where(chosen, np.cumsum(chosen) - 1, -1), -1).astype(np.int32)
    true, scored = ([(source, renumber[positions]) for source, positions in side] for side in (true, scored))
    images = images if chosen.all() else images.take(np.flatnonzero(chosen))
    for number, (source, positions) in enumerate(scored):
        counts = bincount32(source.boxes.image, len(positions))
        strays = np.flatnonzero(counts * (positions < 0))
        findings.add("matched", source.images, np.flatnonzero(counts * (positions >= 0)), source=number)
        findings.add("stray", source.images, strays, counts[strays].sum(), number)
    others = [_other_placings(source, lookup, ids, renumber) for source in detections]
    return Selection(folder, images, covered[chosen], (covered & ~whole)[chosen], true, scored, others)


def images_named(
    truth: Sequence[Annotations], detections: Sequence[Annotations], listed: Sequence[str]
) -> ImageList:
    """Without a folder, the images are those of the truth and the list."""
    groups = [*(source.images for source in truth), listed]
    if all(source.format.covers_folder for source in truth):  # an image without objects has no label file
        groups += [source.images for source in detections]
    paths: list[str] = []
    for group in groups:
        lookup = ImageLookup(ImageList.of(paths))
        paths += dict.fromkeys(spelling for spelling in group if not paths or lookup.find(spelling) == -1)
    return ImageList.of(paths)


def _place_detections(
    source: Annotations, lookup: ImageLookup, ids: Mapping[str, int], covered: np.ndarray,
    earlier: Conventions, settled: Conventions,
) -> np.ndarray:  # fmt: skip
    """COCO results go by the ids of COCO truth, unless they are plainly file names, as Ultralytics' are."""
    if _has_a_file_per_image(source, lookup):
        raise InputError(f"{source.location}: {PER_IMAGE_PIXELS}")
    if not (bare := list(compress(source.images, source.only_ids))):
        return lookup.find_all(source.images, source.location)
    if not ids and earlier.image_id == "id":
        raise InputError(
            f"{source.location}: names its images only by `image_id`, which in [train] was the COCO truth's "
            "id. Give a COCO file that lists these images as `truth`, or add `file_name` to each result"
        )
    by_id = [ids.get(spelling, -1) for spelling in bare]
    known = [spelling in ids for spelling in bare]
    by_stem = list(map(lookup.find, bare)) if ids else []
    all_stems = all(at >= 0 and covered[at] for at in by_stem)
    use_stems = not any(known) or (all_stems and (not all(known) or earlier.image_id == "stem"))
    if ids and by_id != by_stem:
        settled.image_id = "stem" if use_stems else "id"
    if use_stems:
        return lookup.find_all(source.images, source.location)
    only_id, positions = np.array(source.only_ids), np.empty(len(source.images), np.int32)
    positions[only_id] = by_id
    positions[~only_id] = lookup.find_all(list(compress(source.images, ~only_id)), source.location)
    return positions


def _has_a_file_per_image(source: Annotations, lookup: ImageLookup) -> bool:
    """Such files look like the VOC devkit's, which are named for labels, with image and label swapped."""
    labels = source.labels[:20]
    if not source.named or not labels or not source.location.is_folder():
        return False
    return (
        2 * sum(lookup.find(label) >= 0 for label in labels) > len(labels)
        and (source.location / f"{labels[0]}.txt").is_file()
    )


def _other_placings(
    source: Annotations, lookup: ImageLookup, ids: Mapping[str, int], renumber: np.ndarray
) -> Iterator[tuple[np.ndarray, str]]:
    """What else the `image_id` of COCO results could be."""
    if not ids or not source.only_ids or not all(source.only_ids):
        return
    remedy = "Write the truth's ids, or add `file_name` to each result"
    stems = np.array([max(lookup.find(spelling), -1) for spelling in source.images])
    yield renumber[stems], f"its `image_id` is the file's stem, not the truth's id. {remedy}"
    if all(spelling.isdecimal() for spelling in source.images):
        for step in (1, -1):
            moved = [ids.get(str(int(spelling) + step), -1) for spelling in source.images]
            yield renumber[moved], f"its `image_id` is off by one, and {step:+d} is added. {remedy}"
