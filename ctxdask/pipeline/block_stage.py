"""A stage that computes new groups from stored ones, block by block. Its key follows from what it reads."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ctxdask.execution.runner import BlockStage, Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.store.group import BlockManifest, Columns, fingerprint


class BlockResult(NamedTuple):
    columns: Columns
    notes: Mapping[str, Any] = {}


BlockFunction = Callable[[ImageBlock], Mapping[str, BlockResult]]  # by group; it runs on a worker


@dataclass(frozen=True)
class DerivedStage:
    title: str
    reads: Sequence[str]  # groups, besides `decoded`. Reading any other is an error
    writes: Mapping[str, Mapping[str, Any]]  # each group's attributes
    settings: Callable[[ImageBlock], Any]  # whatever else the result depends on, as JSON and arrays
    function: Callable[[ImageBlock], BlockFunction]  # called on the client, just before the block's task
    on_block_done: Callable[[int, Mapping[str, BlockManifest]], None] = lambda block, manifests: None
    redo: Collection[int] = field(default=())

    def on(self, dataset: BlockedDataset) -> BlockStage:
        def key(group: str, number: int) -> str:
            block = dataset.blocks[number]
            return fingerprint(self.settings(block), block.state, dataset.keys(self.reads, number))

        def task(number: int, _: Sequence[str]) -> Callable[[], dict[str, BlockManifest]]:
            block = replace(dataset.blocks[number], readable=frozenset(["decoded", *self.reads]))
            return partial(_compute_and_write, self.function(block), block, key("", number))

        return BlockStage(
            self.title, dataset.store, self.writes, dataset.counts, key, task, self.on_block_done, self.redo
        )

    def run(self, runner: Runner, dataset: BlockedDataset) -> None:
        dataset.manifests |= runner.run_blocks(self.on(dataset))


def _compute_and_write(function: BlockFunction, block: ImageBlock, key: str) -> dict[str, BlockManifest]:
    return {
        group: block.store.group(group).write(block.number, key, *result)
        for group, result in function(block).items()
    }
