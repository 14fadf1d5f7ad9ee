"""Image sizes: checking those that files state, and scaling shares of the sides to pixels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ctxdask.core.boxes import Boxes
from ctxdask.core.errors import ImageError, InputError, StoreError
from ctxdask.core.messages import format_names, pluralize
from ctxdask.core.storage_errors import is_file_fault, with_retries
from ctxdask.formats.annotations import Annotations, Placed
from ctxdask.formats.compact import bincount32, same_image_pairs, spread_sample
from ctxdask.formats.findings import Findings
from ctxdask.formats.image_set import image_file
from ctxdask.formats.images import ImageList, image_size
from ctxdask.fs import Location, read_each

NOMINAL_SIDE = 1000

_SAMPLED_IMAGES = 100
_MOST_PAIRS = 10**6


class ImageSizes:
    """Each image's width and height: from its header, which is read when first needed, or else as stated."""

    def __init__(self, images: ImageList, folder: Location | None, placed: Sequence[Placed]) -> None:
        self.images, self.folder = images, folder
        self.known = np.zeros((len(images), 2), np.float32)  # 0 where none is
        self.nominal = False  # some boxes are in thousandths of the sides, for want of a size
        self._unread = np.full(len(images), folder is not None)
        for source, positions in placed[::-1]:
            if source.sizes is not None:
                rows = (positions >= 0) & (source.sizes > 0).all(axis=1)
                self.known[positions[rows]] = source.sizes[rows]
        if images.shapes is not None:
            np.copyto(self.known, images.shapes, where=images.shapes > 0)
            self._unread &= ~images.shapes.all(axis=1)

    @property
    def measured(self) -> bool:
        """Whether sizes come from the images themselves."""
        return self.folder is not None or self.images.shapes is not None

    def of(self, positions: np.ndarray) -> np.ndarray:
        """(n, 2) sizes of these images; 0 where none is known."""
        if self.folder and len(unread := np.unique(positions[self._unread[positions]])):
            paths, stamps = self.images.paths.take(unread), self.images.stamps.take(unread)
            files = map(partial(image_file, self.folder), paths, stamps)
            sizes = read_each(_read_size, files, self.folder.all_local(paths))
            real: np.ndarray = np.fromiter(sizes, np.dtype((np.float32, 2)), len(paths))
            self.known[unread] = np.where(real > 0, real, self.known[unread])
            self._unread[unread] = False
        return self.known[positions].astype(float)


def _read_size(file: Location) -> tuple[int, int]:
    def read() -> tuple[int, int]:
        try:
            with file.open_header() as opened:
                return image_size(opened)
        except (ImageError, OSError) as error:
            if isinstance(error, OSError) and not is_file_fault(error):
                raise
            return 0, 0  # the job records it

    try:
        return with_retries(read)
    except OSError as error:
        raise StoreError(f"{file} cannot be read: {error}. Run again once the storage answers.") from None


def with_boxes(source: Annotations, positions: np.ndarray) -> np.ndarray:
    """Which of a source's images are chosen and have a box."""
    return (bincount32(source.boxes.image, len(positions)) > 0) & (positions >= 0)


def boxes_on(source: Annotations, positions: np.ndarray, wanted: np.ndarray) -> Boxes:
    """A source's boxes on the `wanted` images, with their images numbered as in `positions`."""
    boxes = source.boxes[np.isin(positions, wanted)[source.boxes.image]]
    return replace(boxes, image=positions[boxes.image])


def sampled_boxes(source: Annotations, positions: np.ndarray) -> Boxes:
    """The boxes of a few images, so that few headers are read."""
    images = np.unique(positions[with_boxes(source, positions)])
    return boxes_on(source, positions, spread_sample(images, _SAMPLED_IMAGES))


def to_pixels(placed: Sequence[Placed], sizes: ImageSizes, notes: list[str], findings: Findings) -> None:
    """Check the sizes that sources state, and scale the boxes of relative ones in place."""
    absolute = [(source, positions) for source, positions in placed if not source.relative and source.boxes]
    for source, positions in absolute:
        _check_stated(source, positions, sizes)
    for source, positions in placed:
        if not source.relative:
            continue
        scaled = np.unique(positions[with_boxes(source, positions)])
        unknown = scaled[~sizes.of(scaled).all(axis=1)]
        if len(unknown):
            names = format_names([sizes.images.names[n] for n in unknown])
            if sizes.measured or not absolute:
                sizes.known[unknown], sizes.nominal = NOMINAL_SIDE, True
                findings.add("unsized", sizes.images.names, unknown)
            elif len(unknown) == len(scaled) and (size := _implied_size((source, positions), absolute[0])):
                sizes.known[unknown] = size
                notes.append(f"the images are taken to be {size[0]}x{size[1]}, at which the boxes coincide")
            else:
                raise InputError(
                    f"{source.location}: its boxes are normalised, in shares of the image's sides, and need "
                    f"the sizes of {names}; give the images' folder (--images)"
                )
        box = source.boxes.box
        for axis in range(4):
            box[:, axis] *= np.append(sizes.known[:, axis % 2], 0)[positions][source.boxes.image]
        box.round(6, out=box)
        box += 0.0


def _implied_size(relative: Placed, absolute: Placed) -> tuple[int, int] | None:
    """The one size at which every image has the same box in both, as when truth began as these detections."""
    shared = np.intersect1d(
        *(positions[with_boxes(source, positions)] for source, positions in (relative, absolute))
    )
    shares, pixels = boxes_on(*relative, shared), boxes_on(*absolute, shared)
    if len(shared) < 2 or np.bincount(shares.image) @ np.bincount(pixels.image) > _MOST_PAIRS:
        return None
    first, second = same_image_pairs(shares.image, pixels.image)
    image, share, pixel = shares.image[first], shares.box[first], pixels.box[second]
    candidates = (pixel[:, 2:] / share[:, 2:].clip(1e-6))[image == shared[0]].round()
    for size in candidates[:_SAMPLED_IMAGES]:
        coincide = (abs(share * np.tile(size, 2) - pixel) <= 0.5).all(axis=1)
        if len(np.unique(image[coincide])) == len(shared):
            return int(size[0]), int(size[1])
    return None


def _check_stated(source: Annotations, positions: np.ndarray, sizes: ImageSizes) -> None:
    if source.sizes is None or not sizes.measured:
        return
    rows = np.flatnonzero(with_boxes(source, positions) & (source.sizes > 0).all(axis=1))
    stated, actual = source.sizes[rows], sizes.of(positions[rows])
    if len(wrong := np.flatnonzero((stated != actual).any(axis=1))):
        n, row = wrong[0], rows[wrong[0]]
        own = source.location / f"{source.images[row]}.xml"
        more = f" (and so for {pluralize(len(wrong) - 1, 'more image')})" if len(wrong) > 1 else ""
        raise InputError(
            f"{own if own.is_file() else source.location}: states {stated[n, 0]:g}x{stated[n, 1]:g} for "
            f"{sizes.images.paths[positions[row]]}, which is {actual[n, 0]:g}x{actual[n, 1]:g} "
            f"upright{more}. Was it resized or rotated after labelling? Correct the size and the boxes, or "
            "leave the image out"
        )


def wholly_outside(truth: Boxes, sizes: ImageSizes) -> np.ndarray:
    """Which boxes have no pixel in their image. Only boxes beyond a small image's sides cost a header."""
    images = np.flatnonzero(bincount32(truth.image, len(sizes.known)))
    sample = sizes.of(spread_sample(images, _SAMPLED_IMAGES))
    smallest = sample[sample.all(axis=1)].min(axis=0, initial=np.inf)
    sizes.of(truth.image[(truth.box[:, :2] >= smallest).any(axis=1)])
    sides = sizes.known[truth.image]
    return ((truth.box[:, :2] >= sides) & (sides > 0)).any(axis=1) | (truth.box[:, 2:] <= 0).any(axis=1)
