"""Reading a store's image table."""

import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ctxdask.store.group import Block
from ctxdask.store.root import Store


class StoredImage(NamedTuple):
    name: str
    path: str  # below the image folder
    stamp: str
    block: Block
    slot: int


def digest_of(content: bytes) -> int:
    """The hash of a file's bytes that `decoded` keeps."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def live_images(store: Store) -> Iterator[StoredImage]:
    """The images of the latest job, block by block."""
    table = store.group("images")
    for block, manifest in sorted(table.manifests().items()):
        rows = table.read(block, ("name", "path", "stamp", "live"), manifest)
        names, paths = rows["name"].tolist(), rows["path"].tolist()
        for slot in np.flatnonzero(rows["live"]).tolist():
            yield StoredImage(names[slot], paths[slot], str(rows["stamp"][slot]), block, slot)


def failed_images(store: Store) -> Iterator[tuple[str, str]]:
    """The name of each live image that failed, and the cause."""
    for block, manifest in sorted(store.group("decoded").manifests().items()):
        if manifest.notes["errors"]:
            rows = store.group("images").read(block, ("name", "live"))
            for slot, error in manifest.notes["errors"].items():
                if rows["live"][int(slot)]:
                    yield rows["name"][int(slot)], error
