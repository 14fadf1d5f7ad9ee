"""A set of images as the client knows it: its blocks, and the manifests of their finished groups."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from ctxdask.execution import partitioned
from ctxdask.execution.partitioned import ROWS_PER_IMAGE, Partitioned
from ctxdask.execution.runner import Manifests, Runner
from ctxdask.fs import Location
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.plan import SplitPlan
from ctxdask.store.group import fingerprint, in_memory
from ctxdask.store.root import Store

Result = TypeVar("Result")


@dataclass
class BlockedDataset:
    """The client's view of train.zarr, apply.zarr or index.zarr."""

    name: str
    store: Store
    part: SplitPlan
    blocks: dict[int, ImageBlock]  # those with a live image
    earlier: dict[int, int]  # the rows of each block that an earlier run stored
    manifests: dict[str, Manifests] = field(default_factory=dict)  # that this run has made or checked

    @property
    def counts(self) -> dict[int, int]:
        return {number: block.n_live for number, block in self.blocks.items()}

    @property
    def n_images(self) -> int:
        return sum(self.counts.values())

    @property
    def folder(self) -> Location:
        return self.part.inputs.folder

    @property
    def is_stored(self) -> bool:
        """False in a dry run that has passed over a block."""
        return all(manifest.variables for own in self.manifests.values() for manifest in own.values())

    def keys(self, groups: Sequence[str], block: int) -> list[str]:
        return [self.manifests[group][block].key for group in groups]

    def fingerprint(self, groups: Sequence[str]) -> str:
        """Covers all that a task could read from `groups`."""
        return fingerprint(
            [fingerprint(n, b.state, self.keys(groups, n)) for n, b in sorted(self.blocks.items())]
        )

    def partitions(self, work: Partitioned, groups: Sequence[str] = ()) -> list[list[ImageBlock]]:
        """The blocks, in lists whose images and boxes of `groups` one task can hold."""

        def rows(block: ImageBlock) -> int:
            boxes = sum(self.manifests[group][block.number].shape("score")[0] for group in groups)
            return max(boxes, ROWS_PER_IMAGE * block.n_live)

        return work.batches((block for _, block in sorted(self.blocks.items())), rows)

    @property
    def is_small(self) -> bool:
        """Whether the client can go through its image table sooner than a cluster would."""
        return ROWS_PER_IMAGE * self.n_images <= partitioned.PARTITION_ROWS and self.store.folder.is_local

    def survey(
        self, runner: Runner, look: Callable[[ImageBlock], Result],
        merge: Callable[[list[Result]], Result], among: Iterable[int] | None = None,
    ) -> Result:  # fmt: skip
        """`merge` of what `look` finds in each block. Both must give something of bounded size."""
        if not self.is_stored:
            runner.needs_results()
        blocks = [self.blocks[number] for number in sorted(self.blocks if among is None else among)]
        with runner.partitioned(f"choosing among {self.name} images", self.is_small) as work:
            batches = work.batches(blocks, lambda block: ROWS_PER_IMAGE * block.n_live)
            found: list[Result] = []
            for result in work.each(partial(_survey, look, merge), batches):
                found = [merge([*found, result])]
        return found[0] if found else merge([])


def _survey(
    look: Callable[[ImageBlock], Result],
    merge: Callable[[list[Result]], Result],
    blocks: Sequence[ImageBlock],
) -> Result:
    def each() -> Iterator[Result]:
        for block in blocks:
            with in_memory():
                yield look(block)

    return merge(list(each()))
