"""Giving every source's labels their names. Ids are never guessed: tools count from both 0 and 1."""

import unicodedata
from collections.abc import Mapping, Sequence

from ctxdask.core.errors import InputError
from ctxdask.core.text import some
from ctxdask.formats.names import names_near
from ctxdask.formats.source import Source

NAMES_HINT = "give `names`: a data.yaml, a COCO file, a file of one name a line, or a table of id to name"


def name_labels(
    truth: Sequence[Source], detections: Sequence[Source], given: Mapping[str, str], rename: Mapping[str, str]
) -> None:
    """Name ids by the source's own names, else by `given`, else by those of truth in the same format."""
    for source in truth:
        if not source.named:
            source.names = source.names or dict(given) or names_near(source.place)
            if source.names and (lacking := [i for i in source.labels if i not in source.names]):
                raise InputError(f"{source.place}: the label names have none for class {some(lacking)}")
            source.labels = [source.names.get(i, i) for i in source.labels]
    for source in detections:
        if not source.named and source.labels:
            kin = [other.names for other in truth if other.format == source.format]
            source.names = source.names or dict(given) or (kin[0] if kin else {})
            # Bare YOLO classes mean the same in labels and predictions, so they can be their own names.
            bare = source.format == "yolo" and (kin or not truth)
            if not source.names and not bare and not any(i in rename for i in source.labels):
                raise InputError(
                    f"{source.place}: holds only label ids ({some(source.labels)}); {NAMES_HINT}"
                )
            source.labels = [source.names.get(i, i) for i in source.labels]
        source.labels = [rename.get(label, label) for label in source.labels]
    for source in (*truth, *detections):  # macOS spells é as two characters
        source.labels = [unicodedata.normalize("NFC", label) for label in source.labels]
