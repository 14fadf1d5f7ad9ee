"""Finding the files behind a result's images."""

from collections.abc import Iterable

import numpy as np

from ctxdask.core.errors import ImageError
from ctxdask.formats.images import decode_image
from ctxdask.store.folder import Folder
from ctxdask.store.root import Store


class ImageSource:
    """Some of a store's live images, by name."""

    def __init__(self, store: Store, names: Iterable[str]) -> None:
        self._folder = Folder(store.listed()["images"]["folder"])
        self.paths: dict[str, str] = {}
        wanted, table = set(names), store.group("images")
        for block, mark in table.marks().items():
            if len(self.paths) == len(wanted):
                break
            if wanted.intersection(table.read(block, ["name"], mark)["name"].tolist()):
                rows = table.read(block, ("name", "path", "live"), mark)
                live = zip(rows["name"][rows["live"]], rows["path"][rows["live"]], strict=True)
                self.paths |= {name: path for name, path in live if name in wanted}

    def pixels(self, name: str) -> np.ndarray:
        (content,) = self._folder.try_read([self.paths[name]])
        if isinstance(content, Exception):
            raise ImageError(f"{name} cannot be read: {content}")
        return decode_image(content)
