"""Parquet, with the same columns as CSV."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Annotations, Files
from ctxdask.formats.export import Export
from ctxdask.formats.table import NUMERIC, Chunk, Columns, read_table
from ctxdask.fs import Location

_BATCH_ROWS = 2**16


def is_parquet(files: Files) -> bool:
    return files.paths is None and (files.head.startswith("PAR1") or files.end_with(".parquet"))


def read_parquet(files: Files) -> Annotations:
    import pyarrow.parquet  # slow to import

    file = files.location
    with file.open() as stream:
        try:
            parquet = pyarrow.parquet.ParquetFile(stream)
            columns = Columns.of(parquet.schema_arrow.names, files.scored)
            columns.require(file, "a Parquet table", files.scored)
            return read_table(file, columns, _chunks(file, parquet, columns))
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{file}: cannot be read as Parquet: {error}") from None


def _chunks(file: Location, parquet: Any, columns: Columns) -> Iterator[Chunk]:
    def where(first: int, row: int) -> str:
        return f"{file}, row {first + row + 1}"

    stored = {name: parquet.schema_arrow.names[at] for name, at in columns.positions.items()}
    first = 0
    for batch in parquet.iter_batches(_BATCH_ROWS, columns=list(stored.values()), use_threads=False):
        rows = {
            name: batch[column].cast("float64" if name in NUMERIC else "string").to_pandas()
            for name, column in stored.items()
        }
        yield Chunk(pd.DataFrame(rows), partial(where, first))
        first += len(batch)


def write_parquet(export: Export) -> None:
    """Every column, with the images' paths and sizes."""
    import pyarrow.parquet

    if not export.to:
        raise InputError("Parquet is not text, so it needs a file: give --to FILE")
    texts = ("image", "label", "image_path")
    frames = (frame.astype({name: "str" for name in texts if name in frame}) for frame in export.frames())
    tables = (pyarrow.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    with export.new_file() as path, pyarrow.parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
