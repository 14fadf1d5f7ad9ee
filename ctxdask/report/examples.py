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
from ctxdask.pipeline.query import row_filters
from ctxdask.report.choices import FINDS_PER_LABEL, MOVED, extremes, most_moved, numbered_rows
from ctxdask.report.drawing import CYAN, GREEN, Picture, around
from ctxdask.report.images import ImageSource
from ctxdask.store.images import first_names
from ctxdask.store.results import ResultReader
from ctxdask.store.root import Store
from ctxdask.store.schema import RESCORED

TRAINING_IMAGES_SHOWN = 60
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


def _in_full(reader: ResultReader, rows: pd.DataFrame) -> pd.DataFrame:
    """Rows that are known by their places in a table, with all its columns."""
    return rows.assign(**reader.at(rows["row"].to_numpy()))


def _training_candidates(store: Store, folder: Location, model: Model) -> Iterator[pd.DataFrame]:
    source = ImageSource(store, names := first_names(store, TRAINING_IMAGES_SHOWN), folder)
    for name in names:
        with contextlib.suppress(ImageError):
            if len(rows := source.rescored(name, model)):
                label = pd.Index(model.labels).get_indexer(pd.Index(rows["label"]))
                detections = Boxes.of(rows[CORNERS], label, rows["detector_score"])
                yield most_moved(rows, detections, model.rescorer, len(model.labels))


def moved_boxes(
    store: Store, folder: Location, model: Model, candidates: pd.DataFrame | None = None
) -> dict[str, list[dict[str, Any]]]:
    """From the `candidates` of a store's `rescored` table, or failing that, from its first images."""
    rescorer, reader = model.rescorer, None if candidates is None else ResultReader(store, "rescored")
    pool = list(_training_candidates(store, folder, model)) if candidates is None else [candidates]
    if not pool or (reader is not None and not len(reader)):
        return {}

    def chosen(sign: int) -> pd.DataFrame:
        rows = extremes(pd.concat(pool), sign, len(model.labels))
        return rows if reader is None else _in_full(reader, rows)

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
        direction: [card(*each, colour) for each in _with_pixels(store, folder, chosen(sign))]
        for direction, sign, colour in (("raised", 1, GREEN), ("lowered", -1, CYAN))
    }


def refined_boxes(store: Store, folder: Location) -> dict[str, list[dict[str, Any]]]:
    """The best added boxes, and the best of those that moved clearly, with their detections."""
    reader = ResultReader(store, "refined")
    best = numbered_rows(reader, 0, ["image", "score", "change"]).head(_REFINED_ROWS).query("score > 0.3")
    added, moved = (
        _in_full(reader, best[best["change"] == change].drop_duplicates("image").head(count))
        for change, count in (("added", MOVED), ("moved", 10 * MOVED))
    )
    source, origins = ImageSource(store, moved["image"], folder), np.empty((len(moved), 4))
    for origin, image, place in zip(origins, moved["image"], moved["detection"], strict=True):
        detections = source.boxes(image, RESCORED.source, reader.labels)
        origin[:] = detections.box[detections.ranking()[place]]
    overlap = pairwise_iou(moved[CORNERS].to_numpy(), origins).diagonal()
    moved = moved.assign(origin=list(origins), overlap=overlap).nsmallest(MOVED, "overlap")

    def card(row: dict[Any, Any], box: np.ndarray, rgb: np.ndarray) -> dict[str, Any]:
        picture = Picture(rgb, (240, 180), around(box, rgb, 1.8))
        if "origin" in row:
            picture.box(row["origin"])
        return {**row, "picture": _as_url(picture.box(box, GREEN))}

    chosen = {"added": added, "moved": moved}
    return {
        change: [card(*each) for each in _with_pixels(store, folder, rows)] for change, rows in chosen.items()
    }


def best_finds(
    store: Store, folder: Location, labels: Sequence[str], candidates: pd.DataFrame
) -> dict[str, list[dict[str, Any]]]:
    count = min(FINDS_PER_LABEL // (1 if len(labels) < 4 else 2), _MOST_FINDS // len(labels))
    reader = ResultReader(store, "found")
    wanted = candidates["label"].isin(row_filters(reader, labels, ())[0]) & (candidates["rank"] < count)
    best = _in_full(reader, candidates[wanted])
    finds: dict[str, list[dict[str, Any]]] = {label: [] for label in labels}
    for row, box, rgb in _with_pixels(store, folder, best):
        finds[row["label"]].append(
            {**row, "picture": _as_url(Picture(rgb, (240, 180), around(box, rgb, 1.5)).box(box))}
        )
    return {label: found for label, found in finds.items() if found}
