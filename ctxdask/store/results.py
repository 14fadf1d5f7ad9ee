"""Reading a result table, a chunk at a time and best first."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ctxdask.core.boxes import CORNERS
from ctxdask.core.errors import InputError
from ctxdask.core.messages import did_you_mean
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.chunk_cache import ChunkCache
from ctxdask.store.root import Store
from ctxdask.store.schema import TABLES
from ctxdask.store.table import count_chunks, find_sorted, take_rows

Values = dict[str, np.ndarray]
TakeImages = Callable[[np.ndarray], Values]  # the variables along `images`, at some positions


class ResultReader:
    """Stored variables have the schema's names. The columns that users see are `columns`."""

    def __init__(self, store: Store, name: str, stale: bool = False) -> None:
        if name not in TABLES:
            raise InputError(f"There is no table {name!r}; {did_you_mean(name, TABLES)}")
        self.store, self.table = store, TABLES[name]
        self._group, self._manifest = store.finished(name, stale)
        self.labels: list[str] = self._read("label_name").tolist()
        self.parts: list[str] = self._read("part").tolist() if "part" in self._manifest.variables else []
        self.columns = dict(self._columns())

    def _read(self, name: str) -> np.ndarray:
        return self._group.read(None, [name], self._manifest)[name]

    def _columns(self) -> Iterator[tuple[str, tuple[str, int | None]]]:
        """Each column's variable, and its place along that variable's second dimension."""
        yield from {"image": ("image_name", None), "label": ("label", None), "score": ("score", None)}.items()
        yield from ((corner, ("box", place)) for place, corner in enumerate(CORNERS))
        for variable in self.table.columns:
            if "part" in variable.dims:
                yield from ((f"part_{part}", (variable.name, place)) for place, part in enumerate(self.parts))
            else:
                yield variable.name, (variable.name, None)
        # Only a detector can give boxes on an image that failed, and format 1 has no paths.
        others = [*["image_failed"] * bool(self.table.baseline), "image_width", "image_height", "image_path"]
        yield from ((name, (name, None)) for name in others if name in self._manifest.variables)

    def _variables(self, columns: Collection[str]) -> tuple[list[str], list[str]]:
        """Those along `row` and those along `images` that some columns need."""
        needed = dict.fromkeys(self.columns[column][0] for column in columns)
        of_images = [name for name in needed if self._manifest.variable(name).dims[0] == "images"]
        return [*(name for name in needed if name not in of_images), *["image"] * bool(of_images)], of_images

    def __len__(self) -> int:
        return self._manifest.shape("score")[0]

    @property
    def n_chunks(self) -> int:
        return max(count_chunks(len(self)), 1)

    def find_images(self, names: Iterable[str]) -> dict[str, int]:
        """The number of each of these images that has rows."""
        return find_sorted(self._group, self._manifest, "image_name", names)

    def chunk(self, number: int, variables: Sequence[str]) -> Values:
        return self._group.read_chunk(self._manifest, number, variables)

    def at(self, rows: Sequence[int] | np.ndarray) -> Values:
        """The columns of a few rows."""
        of_rows, of_images = self._variables(self.columns)
        take = partial(take_rows, self._group, self._manifest)
        return self._named(take(of_rows, rows), self.columns, partial(take, of_images))

    def rows(
        self, labels: Sequence[int] = (), images: Sequence[int] = (), min_score: float | None = None,
        top: int | None = None, chunk: int | None = None, columns: Collection[str] | None = None,
    ) -> Iterator[dict[str, Any]]:  # fmt: skip
        """All or some `columns` of the rows that pass every given filter, in all chunks or in one.

        The first batch may be empty.
        """
        filters = {name: wanted for name, wanted in (("label", labels), ("image", images)) if len(wanted)}
        tested = [*filters, *(["score"] if min_score is not None else [])]
        columns = self.columns if columns is None else columns
        of_rows, of_images = self._variables(columns)
        chunks, left = range(self.n_chunks) if chunk is None else [chunk], len(self) if top is None else top
        take: TakeImages = partial(take_rows, self._group, self._manifest, of_images)
        with ChunkCache(self._group, self._manifest, of_images) as cache:
            for number in chunks:
                values = self.chunk(number, tested)
                passing = np.ones(min(TABLE_CHUNK_ROWS, len(self) - number * TABLE_CHUNK_ROWS), bool)
                if min_score is not None:
                    passing = values["score"] >= min_score
                scores_ran_out = not passing.all()
                for name, wanted in filters.items():
                    passing &= np.isin(values[name], wanted)
                kept = np.flatnonzero(passing)[:left]
                if len(kept) or number == chunks[0]:
                    values |= self.chunk(number, [name for name in of_rows if name not in values])
                    yield self._named({name: values[name][kept] for name in of_rows}, columns, take)
                    take = cache.take  # every batch needs names from all over the collection
                left -= len(kept)
                if scores_ran_out or not left:
                    return

    def _named(self, values: Values, columns: Collection[str], take: TakeImages) -> Values:
        if "image" in values:
            values |= take(values["image"])
        if "label" in values:
            values["label"] = np.array(self.labels, object)[values["label"]]
        named = {}
        for column in columns:
            variable, place = self.columns[column]
            own = values[variable] if place is None else values[variable][:, place]
            named[column] = own.astype(object) if own.dtype.kind == "T" else own
        return named
