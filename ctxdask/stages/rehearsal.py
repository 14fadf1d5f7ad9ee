"""Going through a job's stages without writing anything, to see which would run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ctxdask.stages.pipeline import run_stages
from ctxdask.stages.plan import Plan
from ctxdask.stages.runner import BlockStage, Marks, Runner, WholeStage
from ctxdask.store.group import DamageError, Mark
from ctxdask.store.root import Store


class _UnknowableError(Exception):
    """What follows depends on results that do not exist yet."""


@dataclass
class _Rehearsal(Runner):
    due: dict[str, int | None] = field(default_factory=dict)

    def run_blocks(self, stage: BlockStage) -> dict[str, Marks]:
        marks, outdated = self.survey(stage)
        if outdated:
            self.due[stage.title] = sum(stage.images[block] for block in outdated)
            if not stage.title.endswith(("images", "boxes", "decoding")):
                raise _UnknowableError
        for block, groups in outdated.items():
            for group in groups:
                marks[group][block] = Mark(stage.key(group, block), {}, {})
        return marks

    def run_whole(self, title: str, stages: Sequence[WholeStage]) -> list[Mark]:
        marks = [mark for mark in map(self.current_mark, stages) if mark]
        if len(marks) < len(stages):
            self.due[title] = None
            raise _UnknowableError
        return marks

    def run_here(self, stage: WholeStage) -> Mark:
        return self.run_whole(f"copying {stage.group}", [stage])[0]

    def create(self, store: Store) -> None: ...

    def discard(self, damage: DamageError) -> None: ...

    def note(self, message: str) -> None: ...


def rehearse(plan: Plan) -> tuple[dict[str, int | None], bool]:
    """The stages that are due, with their images, and whether more may follow from the last of them."""

    def no_cluster() -> Any:
        raise _UnknowableError

    runner = _Rehearsal(plan.output, plan.output.lease(), no_cluster)
    try:
        run_stages(runner, plan)
    except _UnknowableError:
        return runner.due, True
    return runner.due, False
