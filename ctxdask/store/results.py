"""Reading a result table, a chunk at a time and best first."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.core.messages import did_you_mean
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.root import Store
from ctxdask.store.schema import TABLES


class ResultReader:
    def __init__(self, store: Store, name: str, stale: bool = False) -> None:
        if name not in TABLES:
            raise InputError(f"There is no table {name!r}; {did_you_mean(name, TABLES)}")
        self.store, self.table = store, TABLES[name]
        self._group, self._manifest = store.finished(name, stale)
        self.labels: list[str] = self._read("label_name").tolist()
        self.parts: list[str] = self._read("part").tolist() if "part" in self._manifest.variables else []
        self._image_chunks: dict[int, dict[str, np.ndarray]] = {}

    def _read(self, name: str) -> np.ndarray:
        return self._group.read(None, [name], self._manifest)[name]

    def __len__(self) -> int:
        return self._manifest.shape("score")[0]

    @property
    def n_chunks(self) -> int:
        return max(-(-len(self) // TABLE_CHUNK_ROWS), 1)

    def __getstate__(self) -> dict[str, Any]:
        """A task gets none of the names that have been read."""
        return {key: value for key, value in vars(self).items() if key != "image_names"} | {
            "_image_chunks": {}
        }

    @cached_property
    def image_names(self) -> np.ndarray:
        return self._read("image_name")

    def _images(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """The image columns of some rows. A few rows read only a few chunks of a million names."""
        kinds = {
            "image_name": object,
            "image_width": np.int32,
            "image_height": np.int32,
            "image_failed": bool,
        }
        if "image_path" in self._manifest.variables:  # format 1 lacks it
            kinds["image_path"] = object
        columns: dict[str, np.ndarray] = {name: np.empty(len(numbers), kind) for name, kind in kinds.items()}
        chunks, within = np.divmod(numbers, TABLE_CHUNK_ROWS)
        for chunk in np.unique(chunks).tolist():
            if chunk not in self._image_chunks:
                self._image_chunks[chunk] = self._group.read_chunk(self._manifest, chunk, list(kinds))
            for name, values in self._image_chunks[chunk].items():
                columns[name][chunks == chunk] = values[within[chunks == chunk]]
        return columns

    def rows(
        self, labels: Sequence[int] = (), images: Sequence[int] = (), min_score: float | None = None,
        top: int | None = None, chunks: Iterable[int] | None = None, with_images: bool = True,
    ) -> Iterator[dict[str, Any]]:  # fmt: skip
        """Columns of the rows that pass every given filter. The first batch may be empty.

        With `chunks`, only those chunks of rows are read. Without `with_images`, the images' names and sizes
        are left out, which saves reading all of them for each chunk.
        """
        filters = {name: wanted for name, wanted in (("label", labels), ("image", images)) if len(wanted)}
        tested = [*filters, *(["score"] if min_score is not None else [])]
        others = ["image", "label", "score", "box", *(variable.name for variable in self.table.columns)]
        left = len(self) if top is None else top
        for number, chunk in enumerate(range(self.n_chunks) if chunks is None else chunks):
            start = chunk * TABLE_CHUNK_ROWS
            columns = self._group.read_chunk(self._manifest, chunk, tested)
            passing = np.ones(min(TABLE_CHUNK_ROWS, len(self) - start), bool)
            if min_score is not None:
                passing = columns["score"] >= min_score
            scores_ran_out = not passing.all()
            for name, wanted in filters.items():
                passing &= np.isin(columns[name], wanted)
            kept = np.flatnonzero(passing)[:left]
            if len(kept) or number == 0:
                columns |= self._group.read_chunk(
                    self._manifest, chunk, [n for n in others if n not in columns]
                )
                yield self._named({name: values[kept] for name, values in columns.items()}, with_images)
            left -= len(kept)
            if scores_ran_out or not left:
                return

    def _named(self, columns: dict[str, np.ndarray], with_images: bool) -> dict[str, Any]:
        images = self._images(columns["image"] if with_images else columns["image"][:0])
        named = {
            "image": images.pop("image_name"),
            "label": np.array(self.labels, object)[columns["label"]],
            "score": columns["score"],
            **dict(zip(CORNERS, columns["box"].T, strict=True)),
        }
        failed = images.pop("image_failed")
        for variable in self.table.columns:
            values = columns[variable.name]
            if "part" in variable.dims:
                named |= {f"part_{name}": part for name, part in zip(self.parts, values.T, strict=True)}
            else:
                named[variable.name] = values.astype(object) if variable.dtype == "str" else values
        if self.table.baseline:  # only a detector can give boxes on an image that failed
            named["image_failed"] = failed
        return {
            name: values
            for name, values in (named | images).items()
            if with_images or not name.startswith("image")
        }
