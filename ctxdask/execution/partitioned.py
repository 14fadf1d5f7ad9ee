"""Work on a collection in partitions of bounded size, in rounds of tasks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ctxdask.execution.scratch import Scratch

PARTITION_ROWS = 1 << 18  # boxes that one task holds
ROWS_PER_IMAGE = 8  # an image's names and sizes weigh about as much

Item = TypeVar("Item")
Result = TypeVar("Result")
Execute = Callable[[Sequence[Callable[[], Any]]], Iterator[tuple[int, Any]]]


def in_this_process(tasks: Sequence[Callable[[], Result]]) -> Iterator[tuple[int, Result]]:
    return ((number, task()) for number, task in enumerate(tasks))


@dataclass(frozen=True)
class Partitioned:
    """A task returns something small, and puts anything that grows with its partition in `scratch`."""

    execute: Execute
    scratch: Scratch
    rows: int  # in a partition

    def each(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The results as they come, for a reduction that need not keep them."""
        return (result for _, result in self.execute([partial(function, item) for item in items]))

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        results = dict(self.execute([partial(function, item) for item in items]))
        return [results[number] for number in range(len(results))]

    def map_counting(
        self, function: Callable[[Item], tuple[Result, Any]], items: Iterable[Item]
    ) -> tuple[list[Result], Any]:
        """For tasks that also count their rows by partition. Only the sum of those counts is kept."""
        results, total = {}, 0
        for number, (result, counts) in self.execute([partial(function, item) for item in items]):
            results[number], total = result, total + counts
        return [results[number] for number in range(len(results))], total

    def batches(self, items: Iterable[Item], rows: Callable[[Item], int]) -> list[list[Item]]:
        """Neighbouring items in lists of at most one partition's rows, or of one item."""
        batches: list[list[Item]] = []
        room = -1
        for item in items:
            if (needed := rows(item)) > room:
                batches.append([])
                room = self.rows
            batches[-1].append(item)
            room -= needed
        return batches
