"""Parquet, with the same columns as CSV."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import pandas as pd

from ctxdask.core.errors import InputError
from ctxdask.formats.annotations import Annotations, Files, Piece
from ctxdask.formats.export import Export
from ctxdask.formats.table import NUMERIC, Chunk, Columns, read_table
from ctxdask.fs import Location

_BATCH_ROWS = 2**16


def is_parquet(files: Files) -> bool:
    return files.paths is None and (files.head.startswith("PAR1") or files.end_with(".parquet"))


@contextmanager
def _opened(file: Location) -> Iterator[Any]:
    import pyarrow.parquet  # slow to import

    with file.open() as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream)
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{file}: cannot be read as Parquet: {error}") from None


def read_parquet(files: Files) -> Annotations:
    with _opened(file := files.location) as parquet:
        columns = Columns.of(parquet.schema_arrow.names, files.scored)
        columns.require(file, "a Parquet table", files.scored)
        return read_table(file, columns, _chunks(file, parquet, columns, *files.part or (0, None)))


def split_parquet(files: Files, rows: int) -> Iterator[Piece]:
    """Each part is the number of its first row, and its row groups."""
    with _opened(files.location) as parquet:
        counts = [parquet.metadata.row_group(n).num_rows for n in range(parquet.num_row_groups)]
    first, held, groups = 0, 0, list[int]()
    for group, count in enumerate(counts):
        if groups and held + count > rows:
            yield replace(files, part=(first, groups)), held
            first, held, groups = first + held, 0, []
        held += count
        groups.append(group)
    yield replace(files, part=(first, groups)), held


def _chunks(
    file: Location, parquet: Any, columns: Columns, first: int, groups: list[int] | None
) -> Iterator[Chunk]:
    def where(first: int, row: int) -> str:
        return f"{file}, row {first + row + 1}"

    stored = {name: parquet.schema_arrow.names[at] for name, at in columns.positions.items()}
    for batch in parquet.iter_batches(_BATCH_ROWS, groups, columns=list(stored.values()), use_threads=False):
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
