"""The report's pictures: the boxes that context moved most, refined boxes, and the search's best finds."""

import base64
import contextlib
import io
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS, Boxes, pairwise_iou
from ctxdask.core.errors import ImageError
from ctxdask.fs import Location
from ctxdask.pipeline.inference import Model
from ctxdask.pipeline.query import frames
from ctxdask.report.drawing import CYAN, GREEN, Picture, around
from ctxdask.report.images import ImageSource, first_names
from ctxdask.store.results import ResultReader
from ctxdask.store.root import Store

TRAINING_IMAGES_SHOWN = 60
_MOVED = 6
_FINDS_PER_LABEL = 6
_MOST_FINDS = 120
_REFINED_ROWS = 2000  # the best, from which the pictures of refinement are chosen
_BYTES_PER_PIXEL = 0.5


def _as_url(picture: Picture) -> str:
    for quality in (75, 40, 10):  # only an image like noise needs the lower ones
        picture.image.save(file := io.BytesIO(), "JPEG", quality=quality, subsampling=0)
        if file.tell() <= _BYTES_PER_PIXEL * picture.image.width * picture.image.height:
            break
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _with_pixels(
    store: Store, folder: Location, rows: pd.DataFrame
) -> Iterator[tuple[dict[Any, Any], np.ndarray, np.ndarray]]:
    """Each row with its box and its image. One that has become unreadable is passed over."""
    source = ImageSource(store, rows["image"], folder)
    for row in rows.to_dict("records"):
        with contextlib.suppress(ImageError):
            yield row, np.array([row[corner] for corner in CORNERS]), source.pixels(row["image"])


def _extremes(rows: pd.DataFrame, sign: int, per_label: int) -> pd.DataFrame:
    """The largest changes in one direction, from different images."""
    moved = rows[sign * rows["change"] > 0.01].sort_values("change", ascending=sign < 0, kind="stable")
    return moved.drop_duplicates("image").groupby("label").head(per_label).head(_MOVED)


def _training_rows(store: Store, folder: Location, model: Model) -> Iterator[pd.DataFrame]:
    source = ImageSource(store, names := first_names(store, TRAINING_IMAGES_SHOWN), folder)
    for name in names:
        with contextlib.suppress(ImageError):
            yield source.rescored(name, model)


def moved_boxes(store: Store, folder: Location, model: Model) -> dict[str, list[dict[str, Any]]]:
    """From a store's `rescored` table, or failing that, from its first images.

    `before` is what the detector's score alone would have meant, on the new score's scale.
    """
    rescorer, per_label = model.rescorer, -(-_MOVED // len(model.labels))
    packed = "rescored" in store.committed()
    batches = (
        frames(ResultReader(store, "rescored"), model.labels)
        if packed
        else _training_rows(store, folder, model)
    )
    candidates = []
    for batch in filter(len, batches):
        label = pd.Index(model.labels).get_indexer(pd.Index(batch["label"]))
        before = rescorer.without_image(Boxes.of(batch[CORNERS], label, batch["detector_score"]))
        rows = batch.assign(before=before, change=batch["score"] - before)
        candidates += [_extremes(rows, sign, per_label) for sign in (1, -1)]
    if not candidates:
        return {}

    def card(row: dict[Any, Any], box: np.ndarray, rgb: np.ndarray, colour: str) -> dict[str, Any]:
        # A small box is enlarged only beside the prior, which shows the rest of the image.
        small = rescorer.has_prior and (box[2:] - box[:2]).max() < max(rgb.shape) / 5
        pictures = [Picture(rgb, (400, 300), around(box, rgb, 4) if small else None)]
        if rescorer.has_prior:
            prior = model.prior(rgb, row["label"], max(box[3] - box[1], 1))
            pictures.append(Picture(rgb, (400, 300)).tint(prior))
        parts = sorted(((part, row[f"part_{part}"]) for part in rescorer.parts[1:]), key=lambda p: -abs(p[1]))
        return {**row, "pictures": [_as_url(p.box(box, colour)) for p in pictures], "parts": parts[:3]}

    return {
        direction: [
            card(*each, colour)
            for each in _with_pixels(store, folder, _extremes(pd.concat(candidates), sign, per_label))
        ]
        for direction, sign, colour in (("raised", 1, GREEN), ("lowered", -1, CYAN))
    }


def refined_boxes(store: Store, folder: Location) -> dict[str, list[dict[str, Any]]]:
    """The best added boxes, and the best of those that moved clearly, with their detections."""
    rescored = ResultReader(store, "rescored")
    best = pd.concat(frames(ResultReader(store, "refined"), top=_REFINED_ROWS)).query("score > 0.3")
    added, moved = (best[best["change"] == change].drop_duplicates("image") for change in ("added", "moved"))
    moved = moved.head(10 * _MOVED)
    origins = np.empty((0, 4))
    if len(moved):
        detections = pd.concat(frames(rescored, image=moved["image"].tolist())).groupby("image")
        sources = zip(moved["image"], moved["detection"], strict=True)
        origins = np.array(
            [detections.get_group(image)[CORNERS].to_numpy()[place] for image, place in sources]
        )
    overlap = pairwise_iou(moved[CORNERS].to_numpy(), origins).diagonal()
    moved = moved.assign(origin=list(origins), overlap=overlap).nsmallest(_MOVED, "overlap")

    def card(row: dict[Any, Any], box: np.ndarray, rgb: np.ndarray) -> dict[str, Any]:
        picture = Picture(rgb, (240, 180), around(box, rgb, 1.8))
        if "origin" in row:
            picture.box(row["origin"])
        return {**row, "picture": _as_url(picture.box(box, GREEN))}

    chosen = {"added": added.head(_MOVED), "moved": moved}
    return {
        change: [card(*each) for each in _with_pixels(store, folder, rows)] for change, rows in chosen.items()
    }


def best_finds(store: Store, folder: Location, labels: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    count = min(_FINDS_PER_LABEL * (2 if len(labels) < 4 else 1), _MOST_FINDS // len(labels))
    best = pd.DataFrame()
    for batch in frames(ResultReader(store, "found"), labels):
        best = pd.concat([best, batch] if len(best) else [batch]).groupby("label").head(count)
        if len(best) == count * len(labels):
            break
    finds: dict[str, list[dict[str, Any]]] = {label: [] for label in labels}
    for row, box, rgb in _with_pixels(store, folder, best):
        finds[row["label"]].append(
            {**row, "picture": _as_url(Picture(rgb, (240, 180), around(box, rgb, 1.5)).box(box))}
        )
    return {label: found for label, found in finds.items() if found}
