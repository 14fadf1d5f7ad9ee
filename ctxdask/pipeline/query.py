"""Choosing rows of a result table, by name, as pandas batches."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ctxdask.core.errors import InputError, StoreError
from ctxdask.core.messages import did_you_mean, format_names
from ctxdask.core.paths import PathLike, locate
from ctxdask.formats.images import stem
from ctxdask.fs import Location
from ctxdask.store.images import find_images, first_names
from ctxdask.store.output import Output
from ctxdask.store.results import ResultReader


def output_at(location: PathLike) -> Output:
    return Output(Location(locate(location)))


def result_reader(output: Output, name: str, stale: bool = False) -> ResultReader:
    if "apply" not in output.stores():
        raise StoreError(
            f"{output.folder} holds no {name!r}: its job had no [apply] section. Add one that names the "
            "images to work on, and run the job again; nothing is trained twice."
        )
    return ResultReader(output.store("apply"), name, stale)


def _as_sequence(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def frames(
    rows: ResultReader, label: str | Sequence[str] = (), image: str | Sequence[str] = (),
    min_score: float | None = None, top: int | None = None,
) -> Iterator[pd.DataFrame]:  # fmt: skip
    """The chosen rows, best first, in batches."""
    if top is not None and top < 0:
        raise InputError(f"top must not be negative, and is {top}.")
    return map(pd.DataFrame, rows.rows(*row_filters(rows, label, image), min_score, top))


def row_filters(
    rows: ResultReader, label: str | Sequence[str], image: str | Sequence[str]
) -> tuple[list[int], list[int]]:
    """The table's numbers for labels and images that are given by name."""
    labels, images = _as_sequence(label), _as_sequence(image)
    for name in labels:
        if name not in rows.labels:
            raise InputError(f"There is no label {name!r}; {did_you_mean(name, rows.labels)}")
    # An image is asked for by its name or its file's. One without boxes is not in the table.
    places = rows.find_images([*images, *map(stem, images)])
    found = [places.get(name, places.get(stem(name), -1)) for name in images]
    for name in (name for name, place in zip(images, found, strict=True) if place < 0):
        if not find_images(rows.store, [name, stem(name)]):
            examples = format_names(first_names(rows.store, 3))
            raise InputError(f"There is no image {name!r} under [apply]. Its names are such as {examples}.")
    return [rows.labels.index(name) for name in labels], found


def in_brief(rows: pd.DataFrame) -> pd.DataFrame:
    """The `part_` columns as one of text, with the two main cues, so that a row fits a screen."""
    parts = rows.filter(regex="^part_(?!detector$)").rename(columns=lambda name: name.removeprefix("part_"))
    if parts.columns.empty:
        return rows
    names, values = parts.columns.tolist(), parts.to_numpy()
    strongest = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :2]
    cues = [
        ", ".join(f"{names[n]} {row[n]:+z.1f}" for n in best if row[n])
        for row, best in zip(values.tolist(), strongest.tolist(), strict=True)
    ]
    return rows.filter(regex="^(?!part_)").assign(main_cues=cues)
