"""Giving every source's labels their names. Ids are never guessed: tools count from both 0 and 1."""

import re
from collections.abc import Mapping, Sequence

from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names
from ctxdask.formats.annotations import Annotations, normalize_name
from ctxdask.formats.names import names_near, read_names

NAMES_HINT = "give `names`: a data.yaml, a COCO file, a file of one name a line, or a table of id to name"
_PLACEHOLDER = re.compile(r"_*background_*|n/a|", re.IGNORECASE)  # a list that holds this counts as COCO does


def name_labels(
    truth: Sequence[Annotations], detections: Sequence[Annotations], names: str | Mapping[int, str] | None,
    rename: Mapping[str, str],
) -> None:  # fmt: skip
    """Name ids by the source's own names, else by `names`, else by those of truth in the same format."""
    given = read_names(names) if names else {}
    by_position = isinstance(names, str) and not names.lower().endswith(".json")
    for source in truth:
        if not source.named:
            source.names = source.names or dict(given) or names_near(source.place)
            if source.names and (lacking := [i for i in source.labels if i not in source.names]):
                raise InputError(
                    f"{source.place}: the label names have none for class {format_names(lacking)}"
                )
            source.labels = [source.names.get(i, i) for i in source.labels]
    for source in detections:
        if not source.named and source.labels:
            if source.format == "coco" and by_position and not source.names:
                source.names = _counted_as_shown(source, given)
            kin = [other.names for other in truth if other.format == source.format]
            source.names = source.names or dict(given) or (kin[0] if kin else {})
            # Bare YOLO classes mean the same in labels and predictions, so they can be their own names.
            bare = source.format == "yolo" and (kin or not truth)
            if not source.names and not bare and not any(i in rename for i in source.labels):
                raise InputError(
                    f"{source.place}: holds only label ids ({format_names(source.labels)}); {NAMES_HINT}"
                )
            source.labels = [source.names.get(i, i) for i in source.labels]
        source.labels = [rename.get(label, label) for label in source.labels]
    for source in (*truth, *detections):
        source.labels = list(map(normalize_name, source.labels))


def _counted_as_shown(results: Annotations, names: dict[str, str]) -> dict[str, str]:
    """Names that count from 0, for COCO results whose ids show whether they count from 0 or from 1.

    Ultralytics' predictions.json has counted from both, beside the same data.yaml.
    """
    if "0" in results.labels or _PLACEHOLDER.fullmatch(names.get("0", "")):
        return names
    from_one = {str(int(key) + 1): name for key, name in names.items()}
    if set(results.labels) <= set(from_one) and not set(results.labels) <= set(names):
        results.notes.append(f"{results.place}: its category ids count from 1, so 1 is {names['0']!r}")
        return from_one
    raise InputError(
        f"{results.place}: its category ids ({format_names(sorted(results.labels, key=len))}) "
        "do not show whether "
        f"{names['0']!r} is 0 or 1. Give `names` as a COCO file, or as a table of id to name, such as "
        f'{{1 = "{names["0"]}"}}; recent Ultralytics releases count from 1'
    )
