"""Going through a job's stages without writing anything, to see which would run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ctxdask.stages.pipeline import run_stages
from ctxdask.stages.plan import Plan
from ctxdask.stages.runner import BlockStage, Marks, Result, Runner, Stored, WholeStage
from ctxdask.store.group import DamageError, Mark
from ctxdask.store.output import Output
from ctxdask.store.root import Store

# Later keys cover these groups' keys, not their data.
_FORESEEABLE = ("images", "truth", "detections", "decoded")
_TASKS_TRIED = 8


class Due(NamedTuple):
    title: str
    groups: set[str]
    images: int = 0


class _UnknowableError(Exception):
    """What follows depends on results that do not exist yet."""


@dataclass
class _Rehearsal(Runner):
    dry_run = True
    due: list[Due] = field(default_factory=list)

    def run_blocks(self, stage: BlockStage) -> dict[str, Marks]:
        marks, outdated = self.survey(stage)
        if outdated:
            self.due.append(Due(stage.title, set(stage.writes), sum(map(stage.images.__getitem__, outdated))))
            if stage.writes.keys().isdisjoint(_FORESEEABLE):
                raise _UnknowableError
        for block, groups in outdated.items():
            for group in groups:
                marks[group][block] = Mark(stage.key(group, block), {}, {})
        return marks

    def run_whole(self, title: str, stages: Sequence[WholeStage]) -> list[Stored]:
        done = {stage.group: stored for stage in stages if (stored := self.current(stage))}
        if outdated := {stage.group for stage in stages} - done.keys():
            self.due.append(Due(title, outdated))
            raise _UnknowableError
        return list(done.values())

    def run_here(self, stage: WholeStage) -> Stored:
        return self.run_whole(f"copying {stage.group}", [stage])[0]

    def run_tasks(self, title: str, work: Mapping[int, Callable[[], Result]]) -> dict[int, Result]:
        """A few of them, in this process."""
        return {number: work[number]() for number in list(work)[:: len(work) // _TASKS_TRIED + 1]}

    def retire_the_rest(self, given: Store | None) -> None: ...

    def create(self, store: Store) -> None: ...

    def discard(self, damage: DamageError) -> None: ...

    def note(self, message: str) -> None: ...


def rehearse(plan: Plan) -> tuple[list[Due], bool]:
    """The stages that are due, and whether more may follow from the last of them."""

    def no_cluster() -> Any:
        raise _UnknowableError

    plan = replace(plan, output=Output(replace(plan.output.folder, read_only=True)))
    runner = _Rehearsal(plan.output, plan.output.lease(), no_cluster)
    try:
        run_stages(runner, plan)
    except _UnknowableError:
        return runner.due, True
    return runner.due, False
