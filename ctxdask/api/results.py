"""A job's results, from Python."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from ctxdask.core.paths import PathLike
from ctxdask.pipeline.query import frames, output_at, result_reader, row_filters
from ctxdask.store.results import ResultReader

if TYPE_CHECKING:
    import dask.dataframe
    import xarray


def open(
    output: PathLike, *, chunks: int | str | Mapping[str, int] | None = None, stale: bool = False
) -> "xarray.DataTree":
    """Open a job's output lazily, after checking that none of its objects is missing.

    Parameters
    ----------
    output : path or URL
        The job's `output`.
    chunks : mapping, int or "auto", optional
        As in xarray: makes the arrays Dask's. ``{}`` takes the stored chunks.
    stale : bool
        Whether to include the groups that the latest job did not make.

    Returns
    -------
    xarray.DataTree
        The nodes "train", "apply" and "model", each with its finished groups. Those that are laid out by
        block and slot have the coordinates `image_name` and `live`.

    Examples
    --------
    >>> tree = ctxdask.open("out")
    >>> tree["apply/rescored"]["box"].dims
    ('row', 'corner')
    """
    import xarray

    nodes = {}
    for name, store in output_at(output).stores().items():
        if damage := store.damage(stale=stale):  # xarray would read a missing chunk as zeros
            raise damage[0]
        options = None if store.folder.is_local else {"use_listings_cache": False}
        how: dict[str, Any] = {"engine": "zarr", "chunks": chunks, "storage_options": options}
        nodes[name] = tree = xarray.open_datatree(store.folder.url, **how)
        _name_the_slots(tree)
        for group in store.committed(stale).keys() - tree.children.keys():
            tree[group] = xarray.DataTree(
                xarray.open_dataset((store.folder / group).url, consolidated=False, **how)
            )
    return xarray.DataTree.from_dict(nodes)


def _name_the_slots(tree: "xarray.DataTree") -> None:
    """Give each group of blocks the images' names and which are live, without reading either."""
    if "images" not in tree.children:
        return
    images = tree["images"].to_dataset()
    for node in (node for name, node in tree.children.items() if name != "images"):
        sizes = {dim: node.sizes[dim] for dim in ("block", "slot") if dim in node.sizes}
        # An unfinished job may have left a group that is larger than the images.
        if len(sizes) == 2 and all(size <= images.sizes[dim] for dim, size in sizes.items()):
            own = images.isel({dim: slice(size) for dim, size in sizes.items()})
            node.coords.update({"image_name": own["name"].variable, "live": own["live"].variable})


def table(
    output: PathLike, name: str, *, label: str | Sequence[str] = (), image: str | Sequence[str] = (),
    min_score: float | None = None, top: int | None = None, stale: bool = False,
    lazy: bool = False,
) -> "pd.DataFrame | dask.dataframe.DataFrame":  # fmt: skip
    """Read the rows that `ctxdask query` would print.

    Parameters
    ----------
    output : path or URL
        The job's `output`.
    name : str
        The table: "rescored", "refined" or "found".
    label, image : str or sequence of str
        Only the rows of these labels, and of these images.
    min_score : float, optional
        Only the rows with at least this score.
    top : int, optional
        Only the best so many of the rows that pass the other filters.
    stale : bool
        Whether to read a table that the latest job did not make.
    lazy : bool
        Whether to return a Dask DataFrame, with a partition for each 65,536 stored rows.

    Returns
    -------
    pandas.DataFrame or dask.dataframe.DataFrame
        One row for each box, best first: `image`, `label`, `score`, the corners `x0`, `y0`, `x1`, `y1` in
        pixels, the table's own columns, and the image's size.

    Examples
    --------
    >>> ctxdask.table("out", "rescored", label="person", top=3)["label"].tolist()
    ['person', 'person', 'person']
    """
    rows = result_reader(output_at(output), name, stale)
    if not lazy:
        return pd.concat(frames(rows, label, image, min_score, top), ignore_index=True)
    import dask.dataframe

    if top is not None:
        return dask.dataframe.from_pandas(
            pd.concat(frames(rows, label, image, min_score, top), ignore_index=True)
        )
    partition = partial(_partition, rows, *row_filters(rows, label, image), min_score)
    return dask.dataframe.from_map(
        partition, range(rows.n_chunks), meta=next(frames(rows, top=1)).iloc[:0], label=name
    )


def _partition(
    rows: ResultReader, labels: Sequence[int], images: Sequence[int], min_score: float | None, chunk: int,
    columns: list[str] | None = None,
) -> pd.DataFrame:  # fmt: skip
    """Dask passes the `columns` that a computation needs."""
    read = ["score"] if columns == [] else columns  # with no column, a frame still has its length
    frame = pd.DataFrame(next(rows.rows(labels, images, min_score, chunk=chunk, columns=read)))
    return frame if columns is None else frame[columns]
