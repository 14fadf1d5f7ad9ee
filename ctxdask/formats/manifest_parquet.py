"""Listing a manifest in Parquet, by row groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, count, groupby, islice
from typing import Any

from ctxdask.core.errors import InputError
from ctxdask.formats.file_batch import BATCH_FILES, FileBatch, ListingStep
from ctxdask.formats.image_set import ImageSet
from ctxdask.formats.manifest import Columns, Row, files_of, find_columns, no_path_column

STEP_ROWS = 2**16


@dataclass(frozen=True)
class ParquetStep:
    """The first step reads a small file, and divides a large one's row groups among further steps."""

    images: ImageSet
    columns: Columns | None = None
    groups: range = range(0)
    rows_before: int = 0

    def run(self) -> Iterator[FileBatch | ListingStep]:
        import pyarrow.parquet  # slow to import

        with self.images.source.open() as stream:
            try:
                table = pyarrow.parquet.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
                steps = [self] if self.columns else self._divided(table)
                yield from files_of(self.images, steps[0]._rows(table), "row") if len(steps) == 1 else steps
            except (pyarrow.ArrowException, OSError) as error:
                raise InputError(f"{self.images}: cannot be read as Parquet: {error}") from None

    def _divided(self, table: Any) -> list["ParquetStep"]:
        columns = self._find_columns(table)
        sizes = (table.metadata.row_group(n).num_rows for n in range(table.num_row_groups))
        starts = list(accumulate(sizes, initial=0))
        runs = (list(run) for _, run in groupby(range(len(starts) - 1), lambda n: starts[n] // STEP_ROWS))
        return [ParquetStep(self.images, columns, range(run[0], run[-1] + 1), starts[run[0]]) for run in runs]

    def _find_columns(self, table: Any) -> Columns:
        schema = table.schema_arrow
        texts = [
            field.name for field in schema if "string" in str(field.type) and "struct" not in str(field.type)
        ]
        first = next(table.iter_batches(1, columns=texts, use_threads=False), None)
        row = [str(first[name][0]) if first and name in texts else "" for name in schema.names]
        only = Columns(0) if sum(not name.startswith("__index") for name in schema.names) == 1 else None
        if not (columns := find_columns(schema.names, row) or only):
            raise no_path_column(self.images, schema.names)
        if (name := schema.names[columns.path]) not in texts:
            raise InputError(f"{self.images}: the column {name!r} holds {schema.field(name).type}, not paths")
        return columns

    def _rows(self, table: Any) -> Iterator[Row]:
        assert self.columns is not None
        names = [None if at is None else table.schema_arrow.names[at] for at in self.columns]
        numbers = count(self.rows_before + 1)
        for batch in table.iter_batches(
            BATCH_FILES, self.groups, list(filter(None, names)), use_threads=False
        ):
            paths, sizes, stamps = (_texts(batch[name]) if name else [""] * len(batch) for name in names)
            yield from zip(islice(numbers, len(batch)), paths, sizes, stamps, strict=True)


def _texts(column: Any) -> list[str]:
    if "binary" in str(column.type):  # a digest
        return [(value or b"").hex() for value in column.to_pylist()]
    return column.cast("string").fill_null("").to_numpy(zero_copy_only=False).tolist()
