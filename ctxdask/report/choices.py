"""The few rows of a table that the report may picture. Each chunk of the table is looked at alone."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ctxdask.core.boxes import Boxes
from ctxdask.pipeline.models import StoredModel
from ctxdask.pipeline.rescore import load_rescorer
from ctxdask.rescoring.model import Rescorer
from ctxdask.store.arrays import TABLE_CHUNK_ROWS
from ctxdask.store.output import Output
from ctxdask.store.results import ResultReader
from ctxdask.store.schema import FOUND, RESCORED

SCANNED = RESCORED.name, FOUND.name  # the tables of which any row may be pictured
MOVED = 6
FINDS_PER_LABEL = 12


def extremes(rows: pd.DataFrame, sign: int, n_labels: int) -> pd.DataFrame:
    """The largest changes in one direction, from different images."""
    moved = rows[sign * rows["change"] > 0.01].sort_values("change", ascending=sign < 0, kind="stable")
    return moved.drop_duplicates("image").groupby("label").head(-(-MOVED // n_labels)).head(MOVED)


def most_moved(rows: pd.DataFrame, detections: Boxes, rescorer: Rescorer, n_labels: int) -> pd.DataFrame:
    """`before` is what the detector's score alone would have meant, on the new score's scale."""
    before = rescorer.without_image(detections)
    rows = rows.assign(before=before, change=rows["score"] - before)
    return pd.concat([extremes(rows, sign, n_labels) for sign in (1, -1)])


def numbered_rows(reader: ResultReader, chunk: int, variables: Sequence[str]) -> pd.DataFrame:
    """A chunk's variables, with `row` as each row's place in the table."""
    rows = pd.DataFrame(reader.chunk(chunk, variables))
    return rows.assign(row=chunk * TABLE_CHUNK_ROWS + np.arange(len(rows)))


def _moved_rows(reader: ResultReader, model: StoredModel, chunk: int) -> pd.DataFrame:
    rows, n_labels = numbered_rows(reader, chunk, ["image", "label", "score"]), len(model.about["labels"])
    own = reader.chunk(chunk, ["box", "detector_score"])
    trained = rows["label"].to_numpy() < n_labels  # the table's labels begin with the model's
    detections = Boxes.of(own["box"], rows["label"], own["detector_score"])[trained]
    return most_moved(rows[trained], detections, load_rescorer(model), n_labels)


def candidates(output: Output, table: str, chunks: Iterable[int] | None = None) -> pd.DataFrame:
    """Of all or some chunks of a table of `SCANNED`, with images and labels by their numbers."""
    reader = ResultReader(output.store("apply"), table)
    chunks = range(reader.n_chunks) if chunks is None else chunks
    if table == FOUND.name:
        ranks = (numbered_rows(reader, chunk, ["label", "rank"]) for chunk in chunks)
        return pd.concat(rows[rows["rank"] < FINDS_PER_LABEL] for rows in ranks)
    model = StoredModel.of(*output.store("model").finished(RESCORED.model))
    return pd.concat(_moved_rows(reader, model, chunk) for chunk in chunks)
