"""The files and detections behind a store's images."""

import heapq
from collections.abc import Iterable
from itertools import islice

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS, boxes_of_image
from ctxdask.core.errors import ImageError
from ctxdask.formats.image_set import read_images
from ctxdask.formats.images import decode_image
from ctxdask.formats.listing import image_folder
from ctxdask.fs import Location
from ctxdask.pipeline.inference import Model
from ctxdask.store.images import live_images
from ctxdask.store.ragged import stored_boxes
from ctxdask.store.root import Store


class ImageSource:
    """Some of a store's live images, by name."""

    def __init__(self, store: Store, names: Iterable[str], folder: Location | None = None) -> None:
        """The store's own record of the `folder` has no secrets, so a signed URL must be given again."""
        self._store, self._folder = store, folder or image_folder(store.attributes("images")["folder"])
        wanted = set(names)
        self.rows = {
            row.name: row for row in islice((r for r in live_images(store) if r.name in wanted), len(wanted))
        }

    def pixels(self, name: str) -> np.ndarray:
        (content,) = read_images(self._folder, [self.rows[name].path], [self.rows[name].stamp])
        if isinstance(content, Exception):
            raise ImageError(f"{name} cannot be read: {content}")
        return decode_image(content)

    def rescored(self, name: str, model: Model) -> pd.DataFrame:
        """The rows that `rescored` would have for a training image."""
        *_, block, slot = self.rows[name]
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
    return heapq.nsmallest(count, (row.name for row in live_images(store)))


def can_rescore_training(store: Store, model: Model) -> bool:
    """Whether train.zarr holds the detections that the model learned from."""
    return model.rescores and "detections" in store.committed()
