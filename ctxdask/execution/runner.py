"""The block runner. It owns resuming, committing and progress; a stage only declares its work."""

import contextlib
import tempfile
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple, TypeVar

import distributed

from ctxdask.core.fitted import Step
from ctxdask.core.messages import redact
from ctxdask.execution import partitioned, submit
from ctxdask.execution.partitioned import Partitioned, in_this_process
from ctxdask.execution.preflight import WorkerRequirements
from ctxdask.execution.progress import Progress, announce, say
from ctxdask.execution.scratch import Scratch
from ctxdask.fs import Location
from ctxdask.store.group import Block, BlockManifest, CorruptionError, Group
from ctxdask.store.lease import Lease
from ctxdask.store.output import Output
from ctxdask.store.root import Store

Manifests = dict[Block, BlockManifest]
Written = dict[str, BlockManifest]  # of one block, by group
Result = TypeVar("Result")

_FEWEST_TASKS = 8


@dataclass(frozen=True)
class BlockStage:
    """Work that one task does for each block."""

    title: str
    store: Store
    writes: Mapping[str, Mapping[str, Any]]  # each group's attributes
    images: Mapping[int, int]  # how many each block holds
    key: Callable[[str, int], str]  # covers everything that a group's block is made from
    task: Callable[[int, Sequence[str]], Callable[[], Written]]  # for a block's outdated groups
    on_block_done: Callable[[int, Written], None] = lambda block, manifests: None  # also for earlier runs'
    redo: Collection[int] = ()  # blocks that are outdated whatever their keys
    ahead: Collection[str] = ()  # groups of later stages, which its tasks write while they have the block
    prepare: Callable[[], object] = lambda: None  # called first, if any block is outdated
    together: int = 1  # blocks in one task, where each is quick
    local: bool = False  # its tasks are too small to be worth a cluster


@dataclass(frozen=True)
class WholeStage:
    """A group that is written whole: a model or a flat table. `holds` can reject one with the right key."""

    store: Store
    group: str
    key: str
    _: KW_ONLY
    attributes: Callable[[BlockManifest], Mapping[str, Any]] = lambda manifest: {}
    holds: Callable[[BlockManifest], bool] = lambda manifest: True


@dataclass(frozen=True)
class GraphStage(WholeStage):
    """The last step of a graph writes it, and returns its manifest."""

    graph: Callable[[Group], Sequence[Step]]  # given where to write


class Stored(NamedTuple):
    group: Group
    manifest: BlockManifest


@dataclass
class Runner:
    output: Output
    lease: Lease
    connect: Callable[[WorkerRequirements], AbstractContextManager[distributed.Client]]
    needs: WorkerRequirements = field(default_factory=WorkerRequirements)
    verify: bool = False
    dry_run: ClassVar[bool] = False
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    journal: dict[str, Any] = field(
        default_factory=lambda: {
            "done": [],
            "running": [],
            "seconds": {},
            "tasks": 0,
            "alone": 0,
            "notes": [],
        }
    )

    _held: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    _claimed: bool = False

    def claim(self) -> None:
        """Take the output's lease, before anything is written."""
        if not self._claimed:
            self._held.enter_context(self.lease)
            self._claimed = True
            Scratch(self.output.scratch).clear()

    def require(self, folder: Location, name: str) -> None:
        """A worker that does not see this object is refused its next task."""
        self.needs = replace(self.needs, objects=(*self.needs.objects, (folder, name)))

    def close(self) -> None:
        """Give back the cluster, the scratch storage and the lease."""
        self._held.close()

    @cached_property
    def client(self) -> distributed.Client:
        """Connected on first use, so a small rerun with nothing to do starts no cluster."""
        self.claim()
        return self._held.enter_context(self.connect(self.needs))

    @property
    def _execute(self) -> Callable[..., Iterator[tuple[Any, Any]]]:
        return partial(submit.execute, self.client, self.lease, self.needs)

    def note(self, message: str) -> None:
        message = redact(message)
        if message not in self.journal["notes"]:
            self.journal["notes"].append(message)
            say(f"Note: {message}")

    def valid_manifests(self, group: Group) -> Manifests:
        """The manifests of a group's undamaged blocks. Damaged blocks are removed, to be made again."""
        manifests, damage = group.scan(self.verify)
        for error in damage:
            self.discard(error)
        return manifests

    def discard(self, damage: CorruptionError) -> None:
        group = damage.group
        self.note(f"{group.folder} was damaged ({damage.detail}). That part is made again.")
        store = Store(group.store)
        if store.attributes(group.name).get("generation", 0) == group.generation:
            store.retract(group.name)
        group.invalidate(damage.block)

    def confirm(self, store: Store, group: str) -> None:
        """Record that a committed group is up to date."""
        if _address(store, group) not in self.journal["done"]:
            self.journal["done"].append(_address(store, group))

    def retire_the_rest(self, given: Store | None) -> None:
        """Mark as stale every group that this run did not make or confirm, but not in a `given` model."""
        for store in filter(lambda store: store != given, self.output.stores().values()):
            store.create()
            store.retire(
                group for group in store.committed() if _address(store, group) in self.journal["done"]
            )

    def save_journal(self) -> None:
        self.output.write_journal(self.journal)

    @contextlib.contextmanager
    def _working(
        self, title: str, groups: Sequence[tuple[Store, str]], local: bool = False
    ) -> Iterator[None]:
        if not local:
            self.client  # noqa: B018  (old results stay listed if there is no cluster to be had)
        self.lease.check()
        self.journal |= {"stage": title, "running": [_address(*group) for group in groups]}
        self.save_journal()
        started = time.monotonic()
        yield
        self.lease.check()
        seconds = self.journal["seconds"]
        seconds[title] = round(seconds.get(title, 0) + time.monotonic() - started, 3)
        self.journal |= {"stage": None, "running": []}

    def create(self, store: Store) -> None:
        self.claim()
        store.create()

    def needs_results(self, title: str | None = None, groups: Collection[str] = ()) -> None:
        """Say that what follows reads blocks which only a real run has stored, and what it would make."""

    def scan(self, stage: BlockStage) -> tuple[dict[str, Manifests], dict[int, list[str]]]:
        """Each group's valid manifests, and each unfinished block's outdated groups."""
        manifests = {group: self.valid_manifests(stage.store.group(group)) for group in stage.writes}
        outdated: dict[int, list[str]] = {}
        for block in stage.images:
            found = {
                group: manifest
                for group in manifests
                if (manifest := manifests[group].get(block))
                and (manifest.key, manifest.capacity) == (stage.key(group, block), stage.store.capacity)
            }
            stale = [group for group in manifests if group not in found]
            if stale or block in stage.redo:
                outdated[block] = stale or list(manifests)
            else:
                stage.on_block_done(block, found)
        return manifests, outdated

    def run_blocks(self, stage: BlockStage) -> dict[str, Manifests]:
        """Bring each of the stage's groups up to date, and return their manifests."""
        manifests, outdated = self.scan(stage)
        if outdated:
            stage.prepare()
            with self._working(stage.title, [(stage.store, group) for group in manifests], stage.local):
                for group in (*manifests, *stage.ahead):
                    stage.store.retract(group)
                self._redo(stage, outdated, manifests)
        for group, attributes in stage.writes.items():
            for unused in manifests[group].keys() - stage.images.keys():
                stage.store.retract(group)
                stage.store.group(group).invalidate(unused)
                del manifests[group][unused]
            stage.store.commit(group, manifests[group], attributes)
            self.confirm(stage.store, group)
        return manifests

    def _redo(
        self, stage: BlockStage, outdated: Mapping[int, list[str]], manifests: Mapping[str, Manifests]
    ) -> None:
        total = sum(stage.images.values())
        done = total - sum(stage.images[block] for block in outdated)
        # Spread over the collection, so that early blocks are a fair sample of it.
        order = sorted(outdated, key=lambda block: block * 0.6180339887 % 1)

        step = max(min(stage.together, len(order) // _FEWEST_TASKS), 1)
        batches = [tuple(order[start : start + step]) for start in range(0, len(order), step)]

        def graph(blocks: Sequence[int]) -> list[Step]:
            self.journal["tasks"] += not stage.local
            tasks = {block: stage.task(block, outdated[block]) for block in blocks}
            return [Step(stage.title.replace(" ", "_"), partial(_call_each, tasks))]

        here = ((blocks, graph(blocks)[0].run()) for blocks in batches)
        with contextlib.closing(Progress(stage.title, total, done, "images")) as progress:
            for _, results in here if stage.local else self._execute(batches, graph):
                for block, written in results.items():
                    for group in written.keys() & manifests.keys():
                        manifests[group][block] = written[group]
                    stage.on_block_done(
                        block, written | {group: own[block] for group, own in manifests.items()}
                    )
                    progress.advance(stage.images[block])

    def current(self, stage: WholeStage) -> Stored | None:
        """The stage's result, if either generation holds it."""
        committed = stage.store.attributes(stage.group).get("generation", 0)
        for group in (
            stage.store.group(stage.group, generation) for generation in (committed, 1 - committed)
        ):
            manifest = group.manifest()
            if (
                manifest
                and manifest.key == stage.key
                and stage.holds(manifest)
                and self.valid_manifests(group)
            ):
                return Stored(group, manifest)
        return None

    def _target(self, stage: WholeStage) -> Group:
        """The generation that no reader is using."""
        committed = stage.store.attributes(stage.group)
        in_use = stage.store.group(stage.group, committed.get("generation", 0))
        return (
            stage.store.group(stage.group, 1 - in_use.generation)
            if committed and in_use.manifest()
            else in_use
        )

    def run_graphs(self, title: str, stages: Sequence[GraphStage]) -> list[Stored]:
        """Bring groups up to date side by side."""
        done = {number: stored for number, stored in enumerate(map(self.current, stages)) if stored}
        targets = {number: self._target(stage) for number, stage in enumerate(stages) if number not in done}
        if graphs := {number: stages[number].graph(target) for number, target in targets.items()}:
            steps = sum(map(len, graphs.values()))
            self.journal["tasks"] += steps
            groups = [(stages[number].store, stages[number].group) for number in graphs]
            with self._working(title, groups), contextlib.closing(Progress(title, steps, 0, "steps")) as bar:
                for number, manifest in self._execute(graphs, graphs.__getitem__, partial(bar.advance, 1)):
                    done[number] = Stored(targets[number], manifest)
        for number, stage in enumerate(stages):
            self.commit(stage, done[number])
        return [done[number] for number in range(len(stages))]

    def run_local(self, stage: GraphStage) -> Stored:
        """Bring up to date a group whose one step is too small to be worth a cluster."""
        stored = self.current(stage)
        if stored is None:
            target = self._target(stage)
            stored = Stored(target, stage.graph(target)[0].run())
        self.commit(stage, stored)
        return stored

    def run_tasks(self, title: str, work: Mapping[int, Callable[[], Result]]) -> dict[int, Result]:
        """Run work that writes no group."""
        if not work:
            return {}
        with self._working(title, []):
            return dict(self._execute(work, lambda number: [Step(title.replace(" ", "_"), work[number])]))

    def scratch(self, local: bool) -> Scratch:
        """New scratch storage, which is cleared at the end of the run if not before."""
        if local or self.dry_run:
            return Scratch(Location(self._held.enter_context(tempfile.TemporaryDirectory(prefix="ctxdask-"))))
        self.claim()
        scratch = Scratch(self.output.scratch / uuid.uuid4().hex)
        self._held.callback(scratch.clear)
        return scratch

    @contextlib.contextmanager
    def partitioned(
        self, title: str, local: bool = False, scratch: Scratch | None = None
    ) -> Iterator[Partitioned]:
        """Rounds of tasks on the workers, or with `local` in this process. A given `scratch` is kept."""

        def execute(tasks: Sequence[Callable[[], Any]]) -> Iterator[tuple[int, Any]]:
            self.journal["tasks"] += len(tasks)
            started = time.monotonic()
            yield from self._execute(range(len(tasks)), lambda n: [Step(title.replace(" ", "_"), tasks[n])])
            if len(tasks) == 1:
                self.journal["alone"] += time.monotonic() - started

        own = scratch or self.scratch(local)
        if local or self.dry_run:
            yield Partitioned(in_this_process, own, partitioned.PARTITION_ROWS)
        else:
            announce(title)
            with self._working(title, []):
                yield Partitioned(execute, own, partitioned.PARTITION_ROWS)
        if scratch is None:
            own.clear()

    def run_partitioned(
        self, title: str, stage: WholeStage, write: Callable[[Partitioned, Group], BlockManifest]
    ) -> Stored:
        """Bring up to date a group that `write`, called here, makes in rounds of tasks."""
        stored = self.current(stage)
        if stored is None:
            target = self._target(stage)
            with self.partitioned(title) as work:
                stored = Stored(target, write(work, target))
        self.commit(stage, stored)
        return stored

    def commit(self, stage: WholeStage, stored: Stored) -> None:
        attributes = {"fingerprint": stored.manifest.key, **stage.attributes(stored.manifest)}
        stage.store.commit(stage.group, {None: stored.manifest}, attributes, stored.group.generation)
        self.confirm(stage.store, stage.group)


def _call_each(tasks: Mapping[int, Callable[[], Result]]) -> dict[int, Result]:
    return {number: task() for number, task in tasks.items()}


def _address(store: Store, group: str) -> str:
    return f"{store.folder.name}/{group}"
