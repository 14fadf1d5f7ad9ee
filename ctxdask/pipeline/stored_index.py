"""An index on disk, opened read-only. A job's output with deep features serves as one too."""

from dataclasses import dataclass, replace

from ctxdask.core.errors import StoreError
from ctxdask.fewshot.cells import CELL_LAYER
from ctxdask.fewshot.network import NETWORK
from ctxdask.fs import Location
from ctxdask.pipeline.models import StoredModel
from ctxdask.store.catalog import CATALOG, Catalog
from ctxdask.store.group import BlockManifest, fingerprint
from ctxdask.store.output import Output
from ctxdask.store.root import Store

ENCODER, BACKGROUND = "dinov2", "background"  # groups


@dataclass(frozen=True)
class StoredIndex:
    store: Store
    encoder: StoredModel
    catalog: Catalog

    @classmethod
    def open(cls, location: Location) -> "StoredIndex":
        folder = replace(location, read_only=True)
        output = Output(folder.parent if folder.name == "index.zarr" else folder)
        if (store := output.store("index")).folder.exists():
            if not store.attributes(CATALOG):
                raise StoreError(
                    f"The index {location} is unfinished. Run `ctxdask index` again to resume it."
                )
            return cls(
                store, StoredModel.of(*store.finished(ENCODER)), Catalog.read(*store.finished(CATALOG))
            )
        for store in map(output.store, ("apply", "train")):
            groups = store.committed() if store.folder.exists() else {}
            if used := groups.get("images", {}).get("index"):
                return cls.open(Location(used))
            if {"images", "decoded", CELL_LAYER} <= groups.keys():
                encoder = StoredModel.of(*output.store("model").finished(ENCODER))
                return cls(store, encoder, Catalog.gather(store))
        raise StoreError(
            f"{location} is not an index, nor the finished output of a job with deep features. "
            "Make one with: ctxdask index IMAGES OUTPUT"
        )

    def background(self) -> StoredModel | None:
        """The collection's statistics, if they are stored and suit this release's search."""
        if self.store.attributes(BACKGROUND).get("info", {}).get("box_network") != NETWORK:
            return None
        return StoredModel.of(*self.store.finished(BACKGROUND))

    def checked(self, group: str, block: int, manifest: BlockManifest | None) -> BlockManifest:
        """A block's manifest, if it is still that of the catalog's state."""
        if not manifest or manifest.key != fingerprint(
            self.catalog.versions[group], self.catalog.blocks[block][0]
        ):
            raise StoreError(
                f"The index {self.store.folder} has lost or changed {group!r} since it was finished. "
                "Run `ctxdask index` on it again, or wait for the run that is changing it."
            )
        return manifest
