"""An index's catalog in place of a folder's listing."""

import numpy as np

from ctxdask.formats.compact import StringArray
from ctxdask.formats.images import ImageList
from ctxdask.pipeline.stored_index import StoredIndex


def listing(index: StoredIndex) -> ImageList:
    """The index's images, as a listing of their folder would give them."""
    columns = index.catalog.columns
    paths, stamps = (StringArray(columns[name].tolist()) for name in ("path", "stamp"))
    shapes = np.column_stack([columns["width"], columns["height"]])
    return ImageList(columns["name"].tolist(), paths, columns["size"], stamps, shapes)
