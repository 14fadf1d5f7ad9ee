"""Reading a store's image table."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from ctxdask.store.catalog import current_table
from ctxdask.store.root import Store
from ctxdask.store.table import find_sorted, take_rows


class StoredImage(NamedTuple):
    name: str
    path: str  # below the image folder
    stamp: str
    block: int
    slot: int


def digest_of(content: bytes) -> int:
    """The hash of a file's bytes that `decoded` keeps."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], signed=True)


def _live_images(store: Store) -> Iterator[StoredImage]:
    """The images of the latest job, block by block, for a store without a current catalog."""
    table = store.group("images")
    for block, manifest in sorted(table.manifests().items()):
        assert block is not None
        rows = table.read(block, ("name", "path", "stamp", "live"), manifest)
        names, paths, stamps = (rows[name].tolist() for name in ("name", "path", "stamp"))
        for slot in np.flatnonzero(rows["live"]).tolist():
            yield StoredImage(names[slot], paths[slot], stamps[slot], block, slot)


def find_images(store: Store, names: Iterable[str]) -> dict[str, StoredImage]:
    """Those of `names` that are live images."""
    wanted = set(names)
    if (table := current_table(store)) is None:
        return {i.name: i for i in islice((i for i in _live_images(store) if i.name in wanted), len(wanted))}
    places = find_sorted(*table, "name", wanted)
    columns = take_rows(*table, StoredImage._fields[1:], list(places.values())).values()
    rows = zip(places, *(column.tolist() for column in columns), strict=True)
    return {row[0]: StoredImage(*row) for row in rows}


def first_names(store: Store, count: int) -> list[str]:
    """The first live images in name order."""
    if (table := current_table(store)) is None:
        return heapq.nsmallest(count, (image.name for image in _live_images(store)))
    return take_rows(*table, ["name"], range(min(count, table[1].shape("name")[0])))["name"].tolist()


def failed_images(store: Store) -> Iterator[tuple[str, str]]:
    """The name of each live image that failed, and the cause."""
    for block, manifest in sorted(store.group("decoded").manifests().items()):
        if manifest.notes["errors"]:
            rows = store.group("images").read(block, ("name", "live"))
            for slot, error in manifest.notes["errors"].items():
                if rows["live"][int(slot)]:
                    yield rows["name"][int(slot)], error
