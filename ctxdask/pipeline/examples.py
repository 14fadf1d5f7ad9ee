"""A query's examples: boxes on images of the index, on other images, or crops."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ctxdask.core.boxes import Boxes, Flag, areas
from ctxdask.core.errors import ImageError, InputError
from ctxdask.core.messages import format_names
from ctxdask.core.scene import SIGNATURE, Example, Scene, as_rgb
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER
from ctxdask.fewshot.crops import crop_example
from ctxdask.fewshot.summary import SUMMARY_LAYER, summarise
from ctxdask.formats.box_scale import check_box_scale
from ctxdask.fs import MAX_WHOLE_FILE_BYTES, Location
from ctxdask.pipeline.choice import choose_labelled, most_images
from ctxdask.pipeline.index_reader import IndexReader
from ctxdask.store.images import digest_of

if TYPE_CHECKING:
    from ctxdask.features import FeatureEncoder

SEARCH_LAYERS = CELL_LAYER, TOKEN_LAYER, SUMMARY_LAYER
_SCENES_KEPT = 256


class LabelledImage(NamedTuple):
    """An image, with what is known of its boxes."""

    image: str | np.ndarray | Location  # a name in the index, uint8 (H, W, 3) RGB pixels, or a file
    boxes: np.ndarray | None  # (n, 4) in pixels; None if the image is a crop of one object
    labels: Sequence[str]
    flags: Sequence[int] | None = None  # each box's `Flag`; by default they are objects
    complete: bool = False  # whether it holds no other object of any label
    name: str = ""  # of an image outside the index


class Query(NamedTuple):
    labels: tuple[str, ...]
    examples: list[Example]  # in name order
    judged: dict[int, Boxes]  # by position in the index: the boxes that must not be found again
    judged_by_summary: dict[bytes, Boxes]  # the same for pixels, which may be those of an indexed image


class ExampleLoader:
    """Reads the cells of images that the index has, and computes and keeps those of others."""

    def __init__(self, reader: IndexReader) -> None:
        self._reader = reader
        self._scenes: dict[bytes, Scene] = {}

    @cached_property
    def _encoder(self) -> "FeatureEncoder":
        from ctxdask.features import FeatureEncoder  # slow to import, and indexed examples need no network

        encoder = FeatureEncoder(self._reader.index.encoder.load())
        encoder.prepare()
        return encoder

    def load(self, given: Sequence[LabelledImage], pool: Executor) -> Query:
        labels = sorted({label for each in given for label in _objects(each)})
        if not labels:
            raise InputError("A search needs at least one example box.")
        # Several entries may be of one image.
        sources = list(pool.map(self._source, given))
        merged: dict[int | bytes, list[int]] = {}
        for number, source in enumerate(sources):
            merged.setdefault(source, []).append(number)
        entries = [(source, given[numbers[0]]) for source, numbers in merged.items()]
        truths = [
            Boxes.join([_truth(given[number], labels) for number in numbers]) for numbers in merged.values()
        ]
        names = [self._name(source, each) for source, each in entries]
        cells = self._reader.index.encoder.load()
        cap = most_images(cells.info["cells"] ** 2 * 3 // 4 * cells["axes"].shape[1])
        chosen = choose_labelled(
            names, Boxes.join(truths, number_images=True), np.ones(len(names), bool), cap, 0
        )
        if any(isinstance(entries[number][0], bytes) for number in chosen):
            self._encoder  # noqa: B018  (once, before the threads)
        query = Query(tuple(labels), [], {}, {})
        for number, scene in zip(chosen, pool.map(lambda n: self._scene(*entries[n]), chosen), strict=True):
            (source, each), truth = entries[number], truths[number]
            if each.boxes is None:
                truth = replace(truth, box=np.tile([0.0, 0, scene.width, scene.height], (len(truth), 1)))
            _check_boxes(truth, scene, names[number])
            query.examples.append(
                Example(replace(scene, name=names[number]), truth, Boxes.of(), each.complete)
            )
            if isinstance(source, bytes):
                query.judged_by_summary[scene.layers[SUMMARY_LAYER].tobytes()] = _judged(truth, each)
        query.examples.sort(key=lambda example: example.scene.name)
        for (source, each), truth in zip(entries, truths, strict=True):
            if isinstance(source, int):
                query.judged[source] = _judged(truth, each)
        return query

    def _source(self, each: LabelledImage) -> int | bytes:
        """The image's position in the index, or else a hash of it."""
        image, kind = each.image, b"crop" if each.boxes is None else b"image"
        if isinstance(image, str):
            position = self._reader.position(image)
            if position is None:
                known = format_names(self._reader.names[:3].tolist())
                raise InputError(f"The index has no image {image!r}. Its names are such as {known}.")
            return position if each.boxes is not None else kind + image.encode()
        if isinstance(image, Location):
            digest = digest_of(image.read_bytes(MAX_WHOLE_FILE_BYTES))
            same = np.flatnonzero(self._reader.columns["digest"] == digest).tolist()
            # Among copies, the file itself.
            same.sort(
                key=lambda position: not image.path.endswith(f"/{self._reader.columns['path'][position]}")
            )
            return same[0] if same and each.boxes is not None else kind + str(digest).encode()
        pixels = as_rgb(image)
        return kind + str(pixels.shape).encode() + hashlib.sha256(pixels.data).digest()

    def _name(self, source: int | bytes, each: LabelledImage) -> str:
        if isinstance(source, int):
            return self._reader.names[source]
        return each.name or f"example-{hashlib.sha256(source).hexdigest()[:8]}"

    def _scene(self, source: int | bytes, each: LabelledImage) -> Scene:
        if isinstance(source, int):
            signature = {SIGNATURE} & self._reader.index.catalog.versions.keys()
            return self._reader.scenes(np.array([source]), [*SEARCH_LAYERS, *signature])[0]
        if (scene := self._scenes.get(source)) is None:
            scene = self._embed(self._pixels(each.image), is_crop=each.boxes is None)
            if len(self._scenes) < _SCENES_KEPT:
                self._scenes[source] = scene
        return scene

    def _pixels(self, image: str | np.ndarray | Location) -> np.ndarray:
        if isinstance(image, str):
            position = self._reader.position(image)
            assert position is not None  # `_source` refuses other names
            image = self._reader.file(position)
        return read_pixels(image) if isinstance(image, Location) else as_rgb(image)

    def _embed(self, rgb: np.ndarray, is_crop: bool) -> Scene:
        from ctxdask.maps.duplicates import image_signature

        if is_crop:
            scene = crop_example("", rgb, 0, lambda part, cells: self._encoder.encode([part], cells)[0]).scene
        else:
            layers = self._encoder.encode([rgb])[0] | {SIGNATURE: image_signature(rgb)}
            scene = Scene("", rgb.shape[1], rgb.shape[0], layers)
        summary = summarise(scene.layers[CELL_LAYER], scene.layers[TOKEN_LAYER])
        return replace(scene, layers={**scene.layers, SUMMARY_LAYER: summary})


def read_pixels(file: Location) -> np.ndarray:
    from ctxdask.formats.images import decode_image

    try:
        return decode_image(file.read_bytes(MAX_WHOLE_FILE_BYTES))
    except ImageError as error:
        raise InputError(f"{file}: {error}") from None


def _objects(each: LabelledImage) -> list[str]:
    flags = [Flag.COUNTED] * len(each.labels) if each.flags is None else each.flags
    return [label for label, flag in zip(each.labels, flags, strict=True) if flag == Flag.COUNTED]


def _truth(each: LabelledImage, labels: Sequence[str]) -> Boxes:
    """The boxes of `labels`. A crop's corners are filled in later."""
    box = np.zeros((len(each.labels), 4)) if each.boxes is None else np.asarray(each.boxes, np.float64)
    if box.size != 4 * len(each.labels) or not np.isfinite(box).all():
        raise InputError(f"An example's box is four numbers, x0, y0, x1, y1, not {box.tolist()!r:.80}.")
    numbers = [labels.index(name) if name in labels else -1 for name in each.labels]
    truth = Boxes.of(box, numbers, flag=0 if each.flags is None else each.flags)
    return truth[truth.label >= 0]


def _check_boxes(truth: Boxes, scene: Scene, name: str) -> None:
    box = truth.box[truth.flag == Flag.COUNTED]
    inside = box.clip(0, (scene.width, scene.height) * 2)
    if len(bad := box[(areas(inside) <= 0) | (box[:, 2] <= box[:, 0])]):
        raise InputError(
            f"{name}: the box {bad[0].tolist()} is empty, reversed, or outside the image of "
            f"{scene.width}x{scene.height}. A box is x0, y0, x1, y1 in pixels."
        )
    check_box_scale(box, (scene.width, scene.height), name)


def _judged(truth: Boxes, each: LabelledImage) -> Boxes:
    """A completely labelled image's objects may be found, as in a job."""
    return truth[np.isin(truth.flag, [Flag.REJECTED, Flag.IGNORED])] if each.complete else truth
