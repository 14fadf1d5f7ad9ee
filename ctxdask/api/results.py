"""A job's results, from Python."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ctxdask.core.paths import PathLike
from ctxdask.pipeline.query import frames, output_at, result_reader

if TYPE_CHECKING:
    import xarray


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
        for group in store.committed(stale).keys() - tree.children.keys():
            tree[group] = xarray.DataTree(
                xarray.open_dataset((store.folder / group).url, consolidated=False, **how)
            )
    return xarray.DataTree.from_dict(nodes)


def table(
    output: PathLike, name: str, *, label: str | Sequence[str] = (), image: str | Sequence[str] = (),
    min_score: float | None = None, top: int | None = None, stale: bool = False,
) -> pd.DataFrame:  # fmt: skip
    """The rows of "rescored" or "found" that `ctxdask query` would print, best first."""
    rows = result_reader(output_at(output), name, stale)
    return pd.concat(frames(rows, label, image, min_score, top), ignore_index=True)
