"""The files and detections behind a store's images."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import ImageError
from ctxdask.formats.images import decode_image
from ctxdask.front.model import Model
from ctxdask.fs import Location
from ctxdask.store.root import Store
from ctxdask.store.tables import boxes_of_image, stored_boxes


class _Row(NamedTuple):
    path: str
    block: int | None
    slot: int


class ImageSource:
    """Some of a store's live images, by name."""

    def __init__(self, store: Store, names: Iterable[str]) -> None:
        self._store, self._folder = store, Location(store.listed()["images"]["folder"])
        wanted = set(names)
        self.rows = dict(islice((row for row in _live_rows(store) if row[0] in wanted), len(wanted)))

    def pixels(self, name: str) -> np.ndarray:
        (content,) = self._folder.try_read([self.rows[name].path])
        if isinstance(content, Exception):
            raise ImageError(f"{name} cannot be read: {content}")
        return decode_image(content)

    def rescored(self, name: str, model: Model) -> pd.DataFrame:
        """The rows that `rescored` would have for a training image."""
        _, block, slot = self.rows[name]
        boxes = boxes_of_image(stored_boxes(self._store.group("detections").read(block), model.labels), slot)
        labels = [model.labels[label] for label in boxes.label]
        parts = model.explain(self.pixels(name), boxes.box, boxes.score, labels)
        rows = pd.DataFrame(boxes.box, columns=CORNERS).assign(
            image=name, label=labels, score=parts.pop("score"), detector_score=boxes.score,
            **{f"part_{part}": values for part, values in parts.items()},
        )  # fmt: skip
        return rows.sort_values("score", ascending=False, kind="stable")


def first_names(store: Store, count: int) -> list[str]:
    """The first live images in name order."""
    return heapq.nsmallest(count, (name for name, _ in _live_rows(store)))


def _live_rows(store: Store) -> Iterator[tuple[str, _Row]]:
    table = store.group("images")
    for block, mark in table.marks().items():
        rows = table.read(block, ("name", "path", "live"), mark)
        names, paths = rows["name"].tolist(), rows["path"].tolist()
        for slot in np.flatnonzero(rows["live"]).tolist():
            yield names[slot], _Row(paths[slot], block, slot)


def can_rescore_training(store: Store, model: Model) -> bool:
    """Whether train.zarr holds the detections that the model learned from."""
    return model.rescores and "detections" in store.listed()
