"""Going through a job's stages without writing anything, to see which would run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctxdask.stages.pipeline import run_stages
from ctxdask.stages.plan import Plan
from ctxdask.stages.runner import BlockStage, Marks, Runner, WholeStage
from ctxdask.store.group import DamageError, Mark
from ctxdask.store.root import Store

# Later keys cover these groups' keys, not their data.
_FORESEEABLE = ("images", "truth", "detections", "decoded")


class Due(NamedTuple):
    title: str
    groups: set[str]
    images: int = 0


class _UnknowableError(Exception):
    """What follows depends on results that do not exist yet."""


@dataclass
class _Rehearsal(Runner):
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

    def run_whole(self, title: str, stages: Sequence[WholeStage]) -> list[Mark]:
        marks = {stage.group: mark for stage in stages if (mark := self.current_mark(stage))}
        if outdated := {stage.group for stage in stages} - marks.keys():
            self.due.append(Due(title, outdated))
            raise _UnknowableError
        return list(marks.values())

    def run_here(self, stage: WholeStage) -> Mark:
        return self.run_whole(f"copying {stage.group}", [stage])[0]

    def create(self, store: Store) -> None: ...

    def discard(self, damage: DamageError) -> None: ...

    def note(self, message: str) -> None: ...


def rehearse(plan: Plan) -> tuple[list[Due], bool]:
    """The stages that are due, and whether more may follow from the last of them."""

    def no_cluster() -> Any:
        raise _UnknowableError

    runner = _Rehearsal(plan.output, plan.output.lease(), no_cluster)
    try:
        run_stages(runner, plan)
    except _UnknowableError:
        return runner.due, True
    return runner.due, False
