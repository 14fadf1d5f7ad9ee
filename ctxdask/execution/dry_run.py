"""Going through a job's stages without writing anything, to see which would run."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ctxdask.execution.runner import BlockStage, GraphStage, Manifests, Result, Runner, Stored, WholeStage
from ctxdask.store.group import BlockManifest, CorruptionError
from ctxdask.store.output import Output
from ctxdask.store.root import Store

# Later keys cover these groups' keys, not their data.
_PREDICTABLE_GROUPS = ("images", "truth", "detections", "image_ids", "decoded", "summary")
_TASKS_TRIED = 8


class PendingStage(NamedTuple):
    title: str
    groups: set[str]
    images: int = 0


class _StopDryRunError(Exception):
    """What follows depends on results that do not exist yet."""


@dataclass
class DryRunner(Runner):
    dry_run = True
    pending: list[PendingStage] = field(default_factory=list)

    def run_blocks(self, stage: BlockStage) -> dict[str, Manifests]:
        manifests, outdated = self.scan(stage)
        if outdated:
            self.pending.append(
                PendingStage(stage.title, set(stage.writes), sum(map(stage.images.__getitem__, outdated)))
            )
            if stage.writes.keys().isdisjoint(_PREDICTABLE_GROUPS):
                raise _StopDryRunError
        for block, groups in outdated.items():
            for group in groups:
                manifests[group][block] = BlockManifest(stage.key(group, block), {}, {})
        return manifests

    def run_graphs(self, title: str, stages: Sequence[GraphStage]) -> list[Stored]:
        done = {stage.group: stored for stage in stages if (stored := self.current(stage))}
        if outdated := {stage.group for stage in stages} - done.keys():
            self.pending.append(PendingStage(title, outdated))
            raise _StopDryRunError
        return list(done.values())

    def run_local(self, stage: GraphStage) -> Stored:
        return self.run_graphs(f"copying {stage.group}", [stage])[0]

    def run_partitioned(self, title: str, stage: WholeStage, write: Any) -> Stored:
        if stored := self.current(stage):
            return stored
        self.pending.append(PendingStage(title, {stage.group}))
        raise _StopDryRunError

    def run_tasks(self, title: str, work: Mapping[int, Callable[[], Result]]) -> dict[int, Result]:
        """A few of them, in this process."""
        return {number: work[number]() for number in list(work)[:: len(work) // _TASKS_TRIED + 1]}

    def retire_the_rest(self, given: Store | None) -> None: ...

    def needs_results(self, title: str | None = None, groups: Collection[str] = ()) -> None:
        self.pending += [PendingStage(title, set(groups))] if title else []
        raise _StopDryRunError

    def claim(self) -> None: ...

    def create(self, store: Store) -> None: ...

    def discard(self, damage: CorruptionError) -> None: ...

    def note(self, message: str) -> None: ...


def pending_stages(output: Output, run: Callable[[Runner], object]) -> tuple[list[PendingStage], bool]:
    """The stages that `run` would do on a read-only `output`, and whether more may follow them."""

    def no_cluster(needs: object) -> Any:
        raise _StopDryRunError

    output = Output(replace(output.folder, read_only=True))
    runner = DryRunner(output, output.lease(), no_cluster)
    try:
        run(runner)
    except _StopDryRunError:
        return runner.pending, True
    finally:
        runner.close()
    return runner.pending, False
