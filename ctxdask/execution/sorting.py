"""Sorting more rows than one process can hold: a sample sort through `Scratch`.

Tasks call `spill_run`, the client passes their runs to `merge_runs`, and later tasks each load one `Span`.
"""

import bisect
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctxdask.execution.partitioned import Partitioned
from ctxdask.execution.scratch import Scratch, Spill

Table = dict[str, np.ndarray]  # columns of one length

_SAMPLES_PER_RUN = 64
_BUCKETS_PER_SPAN = 4  # a span loads whole buckets, and drops what belongs to its neighbours


def take(table: Mapping[str, np.ndarray], rows: Any) -> Table:
    return {name: column[rows] for name, column in table.items()}


def concatenate(tables: Sequence[Table]) -> Table:
    """Takes the columns out of `tables`, so that only one is ever held twice."""
    return {name: np.concatenate([table.pop(name) for table in tables]) for name in list(tables[0])}


def sort_order(table: Table, keys: Sequence[str]) -> np.ndarray:
    """A stable order by the `keys` columns, the first of which decides most rows."""
    order = np.argsort(table[keys[0]], kind="stable")
    first = table[keys[0]][order]
    repeats = np.concatenate([[False], first[1:] == first[:-1], [False]])
    tied = np.flatnonzero(repeats[1:] | repeats[:-1])
    if len(tied) and len(keys) > 1:
        rows, value = order[tied], np.cumsum(~repeats[:-1])[tied]
        order[tied] = rows[np.lexsort([*(table[key][rows] for key in keys[:0:-1]), value])]
    return order


def _key(table: Table, keys: Sequence[str], row: int) -> tuple[Any, ...]:
    return tuple(table[key].item(row) for key in keys)


class Run(NamedTuple):
    """Sorted rows in scratch storage."""

    spill: Spill
    rows: int
    samples: list[tuple[Any, ...]]  # evenly spaced keys


def spill_run(scratch: Scratch, table: Table, keys: Sequence[str]) -> Run:
    """Sort rows in rising order of `keys`, of which only the first may be text, and store them."""
    table = take(table, sort_order(table, keys))
    count = len(table[keys[0]])
    sampled = np.unique(np.linspace(0, count, _SAMPLES_PER_RUN, endpoint=False).astype(int))[:count]
    return Run(scratch.put([table]), count, [_key(table, keys, row) for row in sampled.tolist()])


@dataclass(frozen=True)
class Span:
    """The rows from `start` up to `stop` in the order of all runs. Equal keys keep the runs' order."""

    scratch: Scratch
    spills: Sequence[Spill]
    keys: Sequence[str]
    buckets: tuple[int, int]
    before: int  # rows in earlier buckets
    start: int
    stop: int

    def load(self) -> Table:
        table = concatenate(list(self.scratch.get(self.spills, *self.buckets)))
        order = sort_order(table, self.keys)[self.start - self.before : self.stop - self.before]
        return {name: table.pop(name)[order] for name in list(table)}


def _cut(
    scratch: Scratch, keys: Sequence[str], splitters: Sequence[tuple[Any, ...]], spill: Spill
) -> tuple[Spill, np.ndarray]:
    (table,) = scratch.get([spill])
    rows = range(len(table[keys[0]]))
    edges = [0, *(bisect.bisect_left(rows, s, key=partial(_key, table, keys)) for s in splitters), len(rows)]
    buckets = [take(table, slice(a, b)) if a < b else None for a, b in itertools.pairwise(edges)]
    return scratch.put(buckets), np.diff(edges)


def splitters_of(samples: Sequence[tuple[Sequence[Any], int]], buckets: int) -> list[Any]:
    """Keys that cut rows into about equal buckets, given samples and the number of rows behind each list."""
    weighted = sorted((key, rows / len(keys)) for keys, rows in samples for key in keys)
    passed = np.cumsum([weight for _, weight in weighted])
    places = np.searchsorted(passed, passed[-1:] * np.arange(1, buckets) / buckets) if weighted else ()
    return sorted({weighted[place][0] for place in places})


def merge_runs(work: Partitioned, runs: Sequence[Run], keys: Sequence[str], rows: int) -> list[Span]:
    """Spans of exactly `rows` rows, but for the last. With no row there is one empty span, given any run."""
    total, spills = sum(run.rows for run in runs), [run.spill for run in runs]
    if total <= rows:
        return [Span(work.scratch, spills, keys, (0, 1), 0, 0, total)] if runs else []
    splitters = splitters_of([(run.samples, run.rows) for run in runs], _BUCKETS_PER_SPAN * total // rows)
    cut, counts = work.map_counting(partial(_cut, work.scratch, keys, splitters), spills)
    work.scratch.folder.delete(spills)
    edges = np.cumsum([0, *counts]).tolist()
    spans = []
    for start in range(0, total, rows):
        stop = min(start + rows, total)
        first, last = bisect.bisect_right(edges, start) - 1, bisect.bisect_left(edges, stop)
        spans.append(Span(work.scratch, cut, keys, (first, last), edges[first], start, stop))
    return spans
