"""A stage that computes new groups from stored ones, block by block. Its key follows from what it reads."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ctxdask.execution.runner import BlockStage, Runner
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.store.group import BlockManifest, Columns, fingerprint, in_memory


class BlockResult(NamedTuple):
    columns: Columns
    notes: Mapping[str, Any] = {}


BlockFunction = Callable[[ImageBlock], Mapping[str, BlockResult]]  # by group; it runs on a worker
BlockWork = Callable[[ImageBlock], dict[str, BlockManifest]]


@dataclass(frozen=True)
class DerivedStage:
    title: str
    reads: Sequence[str]  # groups, besides `images` and `decoded`. Reading any other is an error
    writes: Mapping[str, Mapping[str, Any]]  # each group's attributes
    settings: Callable[[ImageBlock], Any]  # whatever else the result depends on, as JSON and arrays
    function: Callable[[ImageBlock], BlockFunction]  # called on the client, just before the block's task
    on_block_done: Callable[[int, Mapping[str, BlockManifest]], None] = lambda block, manifests: None
    redo: Collection[int] = field(default=())

    def key(self, block: ImageBlock, read: Sequence[str]) -> str:
        """Given the keys of what it `reads`."""
        return _key(fingerprint(self.settings(block), read), block)

    def work(self, block: ImageBlock, read: Sequence[str]) -> BlockWork:
        """What a worker does. It may come straight after decoding, which tells which images failed."""
        inputs = fingerprint(self.settings(block), read)
        return partial(_compute_and_write, self.function(block), self.reads, inputs)

    def on(self, dataset: BlockedDataset) -> BlockStage:
        def key(group: str, number: int) -> str:
            return self.key(dataset.blocks[number], dataset.keys(self.reads, number))

        def task(number: int, _: Sequence[str]) -> Callable[[], dict[str, BlockManifest]]:
            block = dataset.blocks[number]
            return partial(in_one_task, [self.work(block, dataset.keys(self.reads, number))], block)

        return BlockStage(
            self.title, dataset.store, self.writes, dataset.counts, key, task, self.on_block_done, self.redo
        )

    def run(self, runner: Runner, dataset: BlockedDataset) -> None:
        dataset.manifests |= runner.run_blocks(self.on(dataset))


def in_one_task(steps: Sequence[BlockWork], block: ImageBlock) -> dict[str, BlockManifest]:
    """Each step reads from memory what those before it wrote."""
    manifests: dict[str, BlockManifest] = {}
    with in_memory():
        for step in steps:
            manifests |= step(block.decoded_as(manifests["decoded"]) if "decoded" in manifests else block)
    return manifests


def _key(inputs: str, block: ImageBlock) -> str:
    return fingerprint(inputs, block.state)


def _compute_and_write(
    function: BlockFunction, reads: Sequence[str], inputs: str, block: ImageBlock
) -> dict[str, BlockManifest]:
    results = function(replace(block, readable=frozenset(["images", "decoded", *reads])))
    return {
        group: block.store.group(group).write(block.number, _key(inputs, block), *result)
        for group, result in results.items()
    }
