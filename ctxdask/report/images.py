"""The files and detections behind a store's images."""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ctxdask.core.boxes import CORNERS, Boxes
from ctxdask.core.errors import ImageError
from ctxdask.formats.image_set import read_images
from ctxdask.formats.images import decode_image
from ctxdask.formats.listing import image_folder
from ctxdask.fs import Location
from ctxdask.pipeline.inference import Model
from ctxdask.store.images import find_images
from ctxdask.store.ragged import stored_boxes
from ctxdask.store.root import Store
from ctxdask.store.schema import BOXES


class ImageSource:
    """Some of a store's live images, by name."""

    def __init__(self, store: Store, names: Iterable[str], folder: Location | None = None) -> None:
        """The store's own record of the `folder` has no secrets, so a signed URL must be given again."""
        self._store, self._folder = store, folder or image_folder(store.attributes("images")["folder"])
        self.rows = find_images(store, names)

    def pixels(self, name: str) -> np.ndarray:
        (content,) = read_images(self._folder, [self.rows[name].path], [self.rows[name].stamp])
        if isinstance(content, Exception):
            raise ImageError(f"{name} cannot be read: {content}")
        return decode_image(content)

    def boxes(self, name: str, group: str, labels: Sequence[str]) -> Boxes:
        """An image's boxes, from its block of a group."""
        *_, block, slot = self.rows[name]
        stored = self._store.group(group)
        read = partial(stored.read_rows, block, stored.required_manifest(block))
        start, count = (read(variable, [(slot, slot + 1)])[0] for variable in ("offset", "count"))
        span = start.item(), start.item() + count.item()
        rows = {v.name: read(v.name, [span])[0] for v in BOXES if v.dims[0] == "row"}
        return stored_boxes({**rows, "count": count}, labels)

    def rescored(self, name: str, model: Model) -> pd.DataFrame:
        """The rows that `rescored` would have for a training image."""
        boxes = self.boxes(name, "detections", model.labels)
        labels = [model.labels[label] for label in boxes.label]
        parts = model.explain(self.pixels(name), boxes.box, boxes.score, labels)
        rows = pd.DataFrame(boxes.box, columns=CORNERS).assign(
            image=name, label=labels, score=parts.pop("score"), detector_score=boxes.score,
            **{f"part_{part}": values for part, values in parts.items()},
        )  # fmt: skip
        return rows.sort_values("score", ascending=False, kind="stable")


def can_rescore_training(store: Store, model: Model) -> bool:
    """Whether train.zarr holds the detections that the model learned from."""
    return model.rescores and "detections" in store.committed()
