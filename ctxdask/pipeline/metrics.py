"""The records of metrics.json. Values run from 0 to 1."""

from collections.abc import Iterator
from typing import Any, Required, TypedDict, cast

from ctxdask.metrics.comparison import Comparison
from ctxdask.store.schema import TABLES, ResultTable


class JobMetrics(Comparison, total=False):
    model: Required[str]  # its identity
    training: Required[dict[str, Any]]  # the model's own report, out of fold
    out_of_fold: Comparison  # the search's figures on [train], if the job has no [apply]
    rows: int  # of the result table
    work: dict[str, int]  # how much of the collection the search had to open


class Metrics(TypedDict, total=False):
    images: Required[dict[str, int]]  # under "train" and "apply"
    failed: Required[dict[str, int]]
    tables: Required[list[str]]
    rescore: JobMetrics
    refine: JobMetrics
    search: JobMetrics


def by_key(metrics: Metrics) -> dict[str, JobMetrics]:
    """The same dictionary, for looking a job up by a `ResultTable.metrics_key`."""
    return cast(dict[str, JobMetrics], metrics)


def by_table(metrics: Metrics) -> Iterator[tuple[ResultTable, JobMetrics]]:
    """The figures of each job that was run."""
    jobs = by_key(metrics)
    return ((table, jobs[table.metrics_key]) for table in TABLES.values() if table.metrics_key in jobs)
