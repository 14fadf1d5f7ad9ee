"""The one pass over pixels: each image is decoded once, for every group that needs it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

from ctxdask.core.errors import InputError
from ctxdask.core.messages import format_names
from ctxdask.core.scene import SIGNATURE
from ctxdask.execution.runner import BlockStage, Manifests, Runner
from ctxdask.execution.sandbox import Sandbox
from ctxdask.fewshot.cells import CELL_LAYER, TOKEN_LAYER
from ctxdask.fewshot.summary import SUMMARY_LAYER, summarise
from ctxdask.pipeline.block import ImageBlock
from ctxdask.pipeline.block_stage import BlockWork, DerivedStage, in_one_task
from ctxdask.pipeline.dataset import BlockedDataset
from ctxdask.pipeline.extract.reuse import DecodedCache
from ctxdask.pipeline.extract.spec import ExtractionSpec
from ctxdask.pipeline.extract.tasks import decode_block, derive_block, sign_format_1_block
from ctxdask.pipeline.indexed import read_from_index, whole_index
from ctxdask.store.group import BlockManifest

_FEWEST_FAILURES_TO_STOP = 10
_BLOCKS_BEFORE_STOPPING = 4


@dataclass
class _Decoding:
    """The client's side of the pass. A new block's task goes straight on to the `later` stages."""

    runner: Runner
    dataset: BlockedDataset
    extraction: ExtractionSpec
    sandbox: Sandbox
    other: BlockedDataset | None
    versions: dict[str, str]  # of the groups that are made from the pixels
    summary: str | None  # its version, if it is made here
    later: Sequence[DerivedStage]
    _observed: list[ImageBlock] = field(default_factory=list)
    _tally: Counter[str] = field(default_factory=Counter)

    @cached_property
    def _cache(self) -> DecodedCache:
        return DecodedCache(self.runner, self.dataset, self.other, self.extraction)

    @cached_property
    def _stored(self) -> dict[str, Manifests]:
        groups = ["decoded", *(group for stage in self.later for group in stage.writes)]
        return {group: self.dataset.store.group(group).manifests() for group in groups}

    @property
    def _summarise(self) -> BlockWork:
        return partial(derive_block, SUMMARY_LAYER, self.extraction, summarise, [CELL_LAYER, TOKEN_LAYER])

    def _key(self, group: str, number: int) -> str:
        if group in self.versions or (group == SUMMARY_LAYER and self.summary):
            return self.extraction.key(group, self.dataset.blocks[number])
        return self.dataset.manifests[group][number].key

    def _task(self, number: int, stale: Sequence[str]) -> Callable[[], dict[str, BlockManifest]]:
        block = self.dataset.blocks[number]
        if stale == [SIGNATURE] and self._stored["decoded"][number].is_of_format_1:
            return partial(sign_format_1_block, self.extraction, block)
        groups = list(self.versions) if "decoded" in stale else ["decoded", *stale]
        keys, cached = (
            {group: self._key(group, number) for group in groups},
            self._cache.lookup(block, groups),
        )
        steps: list[BlockWork] = [
            partial(decode_block, keys, self.extraction, self.sandbox, self.dataset.folder, cached)
        ]
        if self.summary and CELL_LAYER in groups:
            steps.append(self._summarise)
        for stage in self.later if "decoded" in stale else ():
            steps.append(stage.work(block, [self._key(group, number) for group in stage.reads]))
        return partial(in_one_task, steps, block)

    def _on_block_done(self, number: int, manifests: Mapping[str, BlockManifest]) -> None:
        self.dataset.blocks[number] = block = self.dataset.blocks[number].decoded_as(manifests["decoded"])
        for stage in self.later:  # the search's thresholds count the blocks of earlier runs too
            key = stage.key(block, [self._key(group, number) for group in stage.reads])
            found = {group: manifests.get(group) or self._stored[group].get(number) for group in stage.writes}
            if len(done := {g: m for g, m in found.items() if m and m.key == key}) == len(found):
                stage.on_block_done(number, done)
        self._observed.append(block)
        self._tally.update(seen=block.n_live, failed=len(block.errors))
        if len(self._observed) >= min(_BLOCKS_BEFORE_STOPPING, len(self.dataset.blocks)):
            _stop_if_most_failed(
                self.dataset.name, self._observed, self._tally["failed"], self._tally["seen"]
            )

    def stages(self) -> Iterator[BlockStage]:
        name, store, counts = self.dataset.name, self.dataset.store, self.dataset.counts
        ahead = [group for stage in self.later for group in stage.writes] + [SUMMARY_LAYER] * bool(
            self.summary
        )
        yield BlockStage(
            f"{name} {', '.join(['decoding', *(stage.title for stage in self.later)])}", store,
            {group: {"fingerprint": version} for group, version in self.versions.items()}, counts, self._key,
            self._task, self._on_block_done, ahead=ahead, prepare=lambda: (self._cache, self._stored),
        )  # fmt: skip
        if self.summary:
            yield BlockStage(
                f"{name} summaries", store, {SUMMARY_LAYER: {"fingerprint": self.summary}}, counts, self._key,
                lambda number, _: partial(self._summarise, self.dataset.blocks[number]),
            )  # fmt: skip


def decode_images(
    runner: Runner, dataset: BlockedDataset, extraction: ExtractionSpec, sandbox: Sandbox,
    other: BlockedDataset | None, later: Sequence[DerivedStage] = (),
) -> None:  # fmt: skip
    """Store what `extraction` makes of each image, and note on each block which images failed.

    The `later` stages are done for new blocks in the same tasks, and must still be run for the rest.
    """
    indexed = read_from_index(dataset, extraction)
    versions = {group: version for group, version in extraction.versions.items() if group not in indexed}
    summary = versions.pop(SUMMARY_LAYER, None)
    if dataset.part.index and (
        lacking := [group for group in versions if group not in ("decoded", "detections")]
    ):
        runner.note(
            f"The index of [{dataset.name}] lacks {format_names(lacking)} as this job needs them, or has "
            "them from another network or grid. They are computed from its images."
        )
    if len(versions) == 1:  # `decoded`, which the index has
        other = None
    elif other and other.part.index:
        other = whole_index(other.part)
    for stage in _Decoding(runner, dataset, extraction, sandbox, other, versions, summary, later).stages():
        dataset.manifests |= runner.run_blocks(stage)


def _stop_if_most_failed(name: str, blocks: Sequence[ImageBlock], failed: int, seen: int) -> None:
    if 2 * failed > seen and failed >= min(_FEWEST_FAILURES_TO_STOP, seen):
        causes = [(error, (block, slot)) for block in blocks for slot, error in block.errors.items()]
        cause = Counter(error for error, _ in causes).most_common(1)[0][0]
        block, slot = dict(causes)[cause]
        raise InputError(
            f"{failed} of the first {seen} [{name}] images failed, so the job stopped. "
            f"The most common cause, as on {block.names[slot]}: {cause}"
        )
