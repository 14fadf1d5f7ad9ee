"""Keeping the rows of a result table that reach their label's best-F1 threshold."""

from collections.abc import Iterator, Sequence

import pandas as pd

from ctxdask.core.errors import InputError
from ctxdask.pipeline.models import identity_of
from ctxdask.pipeline.query import frames
from ctxdask.store.output import Output
from ctxdask.store.results import ResultReader
from ctxdask.store.schema import REFINED, RESCORED

_ARRAYS = {RESCORED.name: "thresholds", REFINED.name: "refine_thresholds"}
_UNTRAINED = 0.5


def best_thresholds(output: Output, rows: ResultReader) -> dict[str, float]:
    """Each label's threshold, from the model that made the table."""
    table = rows.table
    if table.name not in _ARRAYS:
        raise InputError(f"The table {table.name!r} has no thresholds. Use --min-score or --top.")
    group, manifest = output.store("model").finished(table.model, stale=True)
    if identity_of(manifest) != rows.store.committed(stale=True)[table.name]["model"]:
        raise InputError(f"The model that made {table.name!r} has been replaced. Run the job again.")
    (values,) = group.read(None, [_ARRAYS[table.name]], manifest).values()
    trained = zip(manifest.notes["labels"], values.tolist(), strict=True)
    return dict.fromkeys(rows.labels, _UNTRAINED) | dict(trained)


def frames_above_thresholds(
    output: Output, rows: ResultReader, label: str | Sequence[str], image: str | Sequence[str],
    min_score: float | None, top: int | None,
) -> Iterator[pd.DataFrame]:  # fmt: skip
    """`frames`, with each label's threshold as one more filter."""
    thresholds = best_thresholds(output, rows)
    batches = frames(rows, label, image, max(min(thresholds.values()), min_score or 0))

    def passing(left: int) -> Iterator[pd.DataFrame]:
        for batch in batches:
            yield (kept := batch[batch["score"] >= batch["label"].map(thresholds)].head(left))
            if not (left := left - len(kept)):
                return

    return passing(len(rows) if top is None else top)
