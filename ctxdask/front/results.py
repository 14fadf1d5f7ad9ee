"""A job's results, from Python."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ctxdask.core.errors import InputError, StoreError
from ctxdask.core.text import did_you_mean, some
from ctxdask.formats.images import stem
from ctxdask.front.locations import PathLike, locate
from ctxdask.fs import Location
from ctxdask.store.images import live_images
from ctxdask.store.output import Output
from ctxdask.store.ranked import RankedTable

if TYPE_CHECKING:
    import xarray


def output_at(location: PathLike) -> Output:
    return Output(Location(locate(location)))


def open(output: PathLike, *, stale: bool = False) -> "xarray.DataTree":
    """The output's finished groups as a lazy tree, with the nodes "train", "apply" and "model".

    With `stale`, it also has the groups that the latest job did not make.
    """
    import xarray

    nodes = {}
    for name, store in output_at(output).stores().items():
        if damage := store.damage(stale=stale):  # xarray would read a missing chunk as zeros
            raise damage[0]
        options = None if store.folder.is_local else {"use_listings_cache": False}
        how: dict[str, Any] = {"engine": "zarr", "chunks": None, "storage_options": options}
        nodes[name] = tree = xarray.open_datatree(store.folder.url, **how)
        for group in store.listed(stale).keys() - tree.children.keys():
            tree[group] = xarray.DataTree(
                xarray.open_dataset((store.folder / group).url, consolidated=False, **how)
            )
    return xarray.DataTree.from_dict(nodes)


def ranked_table(output: Output, name: str, stale: bool = False) -> RankedTable:
    if "apply" not in output.stores():
        raise StoreError(
            f"{output.folder} holds no {name!r}: its job had no [apply] section. Add one that names the "
            "images to work on, and run the job again; nothing is trained twice."
        )
    return RankedTable(output.store("apply"), name, stale)


def _as_sequence(names: str | Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def frames(
    rows: RankedTable, label: str | Sequence[str] = (), image: str | Sequence[str] = (),
    min_score: float | None = None, top: int | None = None,
) -> Iterator[pd.DataFrame]:  # fmt: skip
    """The chosen rows, best first, in batches."""
    labels, images = _as_sequence(label), _as_sequence(image)
    for name in labels:
        if name not in rows.labels:
            raise InputError(f"There is no label {name!r}; {did_you_mean(name, rows.labels)}")
    if top is not None and top < 0:
        raise InputError(f"top must not be negative, and is {top}.")
    # An image is asked for by its name or its file's. One without boxes is not in the table.
    found = [_places(rows, name) or _places(rows, stem(name)) or [-1] for name in images]
    for name in (name for name, places in zip(images, found, strict=True) if places == [-1]):
        if {name, stem(name)}.isdisjoint(row.name for row in live_images(rows.store)):
            examples = some([row.name for row in islice(live_images(rows.store), 3)])
            raise InputError(f"There is no image {name!r} under [apply]. Its names are such as {examples}.")
    batches = rows.rows([rows.labels.index(name) for name in labels], [p[0] for p in found], min_score, top)
    return (pd.DataFrame(columns) for columns in batches)


def _places(rows: RankedTable, name: str) -> list[int]:
    return np.flatnonzero(rows.image_names == name).tolist()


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


def table(
    output: PathLike, name: str, *, label: str | Sequence[str] = (), image: str | Sequence[str] = (),
    min_score: float | None = None, top: int | None = None, stale: bool = False,
) -> pd.DataFrame:  # fmt: skip
    """The rows of "rescored" or "found" that `ctxdask query` would print, best first."""
    rows = ranked_table(output_at(output), name, stale)
    return pd.concat(frames(rows, label, image, min_score, top), ignore_index=True)
