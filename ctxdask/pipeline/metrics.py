"""The records of metrics.json. Values run from 0 to 1."""

from collections.abc import Iterator
from typing import Any, Required, TypedDict, cast

from ctxdask.store.schema import TABLES, ResultTable


class Intervals(TypedDict):
    """The ends of 95% intervals of the gain; with no "before", of the value."""

    mean: list[float]
    labels: dict[str, list[float]]


class Comparison(TypedDict, total=False):
    """A result table against the truth of [apply]."""

    images: int
    left_out: int  # images that the model was trained on
    before: dict[str, Any]  # the detector's own boxes, as `Evaluation.as_json` gives them
    after: dict[str, Any]
    gain: float
    interval: Intervals
    note: str | None  # on what the intervals mean, if the images are of few scenes
    calibration: dict[str, Any]
    curves: dict[str, dict[str, list[list[float]]]]  # by side and label; only the store has these


class JobMetrics(Comparison, total=False):
    model: Required[str]  # its identity
    training: Required[dict[str, Any]]  # the model's own report, out of fold
    rows: int  # of the result table
    work: dict[str, int]  # how much of the collection the search had to open


class Metrics(TypedDict, total=False):
    images: Required[dict[str, int]]  # under "train" and "apply"
    failed: Required[dict[str, int]]
    tables: Required[list[str]]
    rescore: JobMetrics
    search: JobMetrics


def by_key(metrics: Metrics) -> dict[str, JobMetrics]:
    """The same dictionary, for looking a job up by a `ResultTable.metrics_key`."""
    return cast(dict[str, JobMetrics], metrics)


def by_table(metrics: Metrics) -> Iterator[tuple[ResultTable, JobMetrics]]:
    """The figures of each job that was run."""
    jobs = by_key(metrics)
    return ((table, jobs[table.metrics_key]) for table in TABLES.values() if table.metrics_key in jobs)
