"""Printing or exporting the rows of a result table."""

import sys
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from ctxdask.core.messages import printable
from ctxdask.core.paths import locate
from ctxdask.formats.registry import write_boxes
from ctxdask.pipeline.query import in_brief
from ctxdask.store.schema import ResultTable


def print_rows(
    table: ResultTable, batches: Iterable[pd.DataFrame], arguments: Namespace, labels: Sequence[str],
    source_ids: Mapping[str, Any] | None = None,
) -> None:  # fmt: skip
    """In the `format` and to the `to` of the arguments."""
    if table.takes_verdicts and arguments.format == "csv":
        batches = (batch.assign(verdict="") for batch in batches)
    if arguments.format == "table":
        batches = map(in_brief, batches)
    to = arguments.to and locate(arguments.to)
    for note in write_boxes(
        arguments.format, batches, sys.stdout, to=to, source_ids=source_ids, labels=labels
    ):
        print(printable(f"Note: {note}"), file=sys.stderr)
