"""An index's catalog in place of a folder's listing."""

from collections.abc import Mapping

import numpy as np

from ctxdask.formats.compact import StringArray
from ctxdask.formats.images import ImageList


def listing(columns: Mapping[str, np.ndarray]) -> ImageList:
    """Rows of a catalog in name order, as a listing of their folder would give them."""
    paths, stamps = (StringArray(columns[name].tolist()) for name in ("path", "stamp"))
    shapes = np.column_stack([columns["width"], columns["height"]])
    return ImageList(columns["name"].tolist(), paths, columns["size"], stamps, shapes)
