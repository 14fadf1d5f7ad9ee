"""The layout of a job's output."""

from dataclasses import dataclass
from typing import Any

from ctxdask.core.errors import StoreError
from ctxdask.fs import Location
from ctxdask.store.lease import Lease
from ctxdask.store.root import Store

STORES = ("train", "apply", "model", "index")
METRICS = "metrics.json"
REPORT = "report.html"
_BOOKKEEPING = ".ctxdask"


@dataclass(frozen=True)
class Output:
    folder: Location

    def store(self, name: str) -> Store:
        return Store(self.folder / f"{name}.zarr")

    def stores(self) -> dict[str, Store]:
        """The stores that exist. There is at least one, unless a job is still reading its inputs."""
        found = {name: self.store(name) for name in STORES if self.store(name).folder.exists()}
        if not found and not self.folder.exists(_BOOKKEEPING):
            raise StoreError(f"{self.folder} is not the output of a ctxdask job.")
        return found

    @property
    def scratch(self) -> Location:
        """Where a running job's tasks leave rows for each other."""
        return self.folder / _BOOKKEEPING / "scratch"

    @property
    def shard_tables(self) -> Location:
        return self.folder / _BOOKKEEPING / "shards"

    def lease(self) -> Lease:
        return Lease(self.folder / _BOOKKEEPING / "lease")

    def refuse_foreign_files(self, for_index: bool = False) -> None:
        """A job writes only a few names. Stop if something else already uses one of them."""
        if self.store("model" if for_index else "index").folder.exists():
            what = "a job's output" if for_index else "an index, which jobs only read"
            raise StoreError(f"{self.folder} is {what}. Choose another output.")
        if self.folder.exists(_BOOKKEEPING) or any(self.folder.exists(f"{n}.zarr/.marks") for n in STORES):
            return
        for name in (*(f"{store}.zarr" for store in STORES), METRICS, REPORT):
            if self.folder.exists(name):
                raise StoreError(f"{self.folder} holds a {name} that no job wrote. Choose another output.")

    def read_journal(self) -> dict[str, Any]:
        """What the latest run planned, finished and noticed."""
        return self.folder.read_json(f"{_BOOKKEEPING}/run.json") or {}

    def write_journal(self, journal: dict[str, Any]) -> None:
        self.folder.write_json(f"{_BOOKKEEPING}/run.json", journal)
