"""Handles on stored models. Tasks carry the handle, and each worker loads the model once."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ctxdask.core.errors import StoreError
from ctxdask.core.fitted import Fitted
from ctxdask.fs import Location
from ctxdask.store.group import BlockManifest, CorruptionError, Group, fingerprint
from ctxdask.store.models import read_model
from ctxdask.store.root import Store

SAMPLE = "sample"  # a vocabulary's note of the image table's rows that it was fitted on
TRAINING_DIGESTS = "training_digests"


@dataclass(frozen=True)
class StoredModel:
    group: Group
    identity: str  # a fingerprint of its content
    about: dict[str, Any] = field(compare=False)  # labels, layers, settings and vocabularies

    @classmethod
    def of(cls, group: Group, manifest: BlockManifest) -> "StoredModel":
        return cls(group, identity_of(manifest), {k: v for k, v in manifest.notes.items() if k != "info"})

    def load(self) -> Fitted:
        return _load(self)


def identity_of(manifest: BlockManifest) -> str:
    return fingerprint(manifest.objects, _description(manifest))


def _description(manifest: BlockManifest) -> dict[str, Any]:
    """The notes that do not depend on how the images were divided into blocks."""
    return {key: value for key, value in manifest.notes.items() if key != SAMPLE}


def model_attributes(manifest: BlockManifest) -> dict[str, Any]:
    return {"identity": identity_of(manifest), **_description(manifest)}


@lru_cache(maxsize=8)
def _load(model: StoredModel) -> Fitted:
    manifest = Store(model.group.store).manifest_of(model.group)
    if identity_of(manifest) != model.identity:
        raise CorruptionError(model.group, None, "it changed while in use")
    return read_model(model.group, manifest)


def open_model_store(folder: Location) -> Store:
    """A model.zarr, given itself or the output that holds it."""
    return Store(folder / "model.zarr" if folder.exists("model.zarr") else folder)


def finished_models(store: Store, stale: bool = False) -> dict[str, StoredModel]:
    """A store's models by group: "rescore", "search", and the vocabularies that they read."""
    models = {name: StoredModel.of(*store.finished(name, stale)) for name in store.committed(stale)}
    identities = {name: model.identity for name, model in models.items()}
    # A model whose vocabulary has since been fitted anew would misread every cell.
    usable = {
        name: model
        for name, model in models.items()
        if model.about.get("vocabularies", {}).items() <= identities.items()
    }
    if not usable.keys() & {"rescore", "search"}:
        raise StoreError(f"{store.folder} holds no finished model.")
    return usable
