"""An index's catalog: one flat table of its images, in name order, with each one's block and slot.

It is written last and whole, so readers see one finished state while the index grows.
"""

from typing import Any, NamedTuple

import numpy as np

from ctxdask.store import schema
from ctxdask.store.group import BlockManifest, Group
from ctxdask.store.root import Store


class Catalog(NamedTuple):
    columns: dict[str, np.ndarray]  # as in `schema.CATALOG`
    folder: str  # of the images
    versions: dict[str, str]  # the fingerprint of each group that was made from the pixels
    blocks: dict[int, tuple[str, int]]  # each one's identity, and its number of slots

    @classmethod
    def gather(cls, store: Store) -> "Catalog":
        """From a store's finished groups."""
        groups, pieces, blocks = store.committed(), [], {}
        for number, decoded in store.group("decoded").manifests().items():
            assert number is not None
            rows = store.group("images").read(number) | store.group("decoded").read(number, manifest=decoded)
            slots = len(rows["name"])
            rows |= {"block": np.full(slots, number), "slot": np.arange(slots)}
            pieces.append({variable.name: rows[variable.name][rows["live"]] for variable in schema.CATALOG})
            blocks[number] = decoded.notes["identity"], slots
        columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
        order = np.argsort(columns["name"], kind="stable")
        versions = {name: group["fingerprint"] for name, group in groups.items() if "fingerprint" in group}
        return cls(
            {n: column[order] for n, column in columns.items()}, groups["images"]["folder"], versions, blocks
        )

    def write(self, group: Group, key: str) -> BlockManifest:
        notes: dict[str, Any] = {"folder": self.folder, "versions": self.versions}
        notes["blocks"] = [[number, *block] for number, block in sorted(self.blocks.items())]
        return group.write(None, key, schema.fill(schema.CATALOG, **self.columns), notes)

    @classmethod
    def read(cls, group: Group, manifest: BlockManifest) -> "Catalog":
        notes = manifest.notes
        blocks = {number: (identity, slots) for number, identity, slots in notes["blocks"]}
        return cls(group.read(manifest=manifest), notes["folder"], notes["versions"], blocks)
