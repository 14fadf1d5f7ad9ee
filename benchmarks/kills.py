"""SIGKILL for a worker, the client or the scheduler at seeded random moments: python benchmarks/kills.py

While the job is down, plain xarray must show only groups that equal a clean run's. Each job's final
results must equal the clean run's too. Only the few blocks that were under way may be made twice.
The kills are shared among a job with truth, a search with shared thresholds, an index, and the rerun of a
format 1 output, which may also show its old groups, and must decode nothing.
"""

import argparse
import contextlib
import itertools
import json
import re
import shutil
import sys
import tarfile
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray
from harness import print_table
from harness import processes as tools

from ctxdask.cli.demo import JOB, write_scenes
from ctxdask.pipeline.query import output_at

VICTIMS = ("worker", "client", "scheduler")
KILLS_PER_JOB = 5
UNDER_WAY = 5  # the most tasks that two workers are given at once
SMALL = [f"--set={each}" for each in ("block_size=4", "search.words=40", "search.cells=20")]


FORMAT_1 = Path(__file__).parents[1] / "tests/fixtures/format-1-deep.tar.xz"
RESULTS = {"apply.zarr/rescored", "apply.zarr/found", "model.zarr/rescore", "model.zarr/search"}
FROM_PIXELS = "decoded", "patches", "gist"


class Scenario(NamedTuple):
    command: list
    output: Path
    reset: Callable[[], None]
    varying: tuple[str, ...] = ()  # groups that hold more or fewer rows as tasks happen to end


def scenarios(folder: Path) -> dict[str, Scenario]:
    for part in ("train", "apply"):
        write_scenes(folder / part, (f"{part}-{number:02}" for number in range(48)), size=(160, 120))
    (folder / "job.toml").write_text(JOB)
    job = ["run", folder / "job.toml", *SMALL]
    shared = [*job, "--set=apply.truth=[]", "--set=search.top=3", "--set=output=top"]

    def unpack() -> None:
        shutil.rmtree(folder / "old", ignore_errors=True)
        with tarfile.open(FORMAT_1) as archive:
            archive.extractall(folder / "old", filter="data")

    def anew(command: list, name: str, *varying: str) -> Scenario:
        return Scenario(command, folder / name, partial(shutil.rmtree, folder / name, True), varying)

    return {
        "job": anew(job, "out"),
        "thresholds": anew(shared, "top", "apply.zarr/candidates"),
        "index": anew(["index", folder / "apply/images", folder / "index", "--cells=10"], "index"),
        "migration": Scenario(["run", folder / "old/job.toml"], folder / "old/out", unpack),
    }


class Deployment:
    """A scheduler, two workers and a client. Whatever has died is replaced."""

    scenario: Scenario

    def __init__(self, processes: tools.Processes) -> None:
        self.processes = processes
        self.scheduler, self.workers, self.client = processes.scheduler(), [], None

    def revive(self) -> None:
        if self.scheduler.poll() is not None:
            for worker in self.workers:
                worker.kill()
                worker.wait()
            self.scheduler = self.processes.scheduler()
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        self.workers += [self.processes.worker() for _ in range(2 - len(self.workers))]
        if self.client is None:
            command = "ctxdask", *self.scenario.command, "--scheduler", self.processes.address
            self.started, self.client = time.time(), self.processes.start(sys.executable, "-m", *command)

    def stage(self) -> str | None:
        """What the present client is working on."""
        journal = self.scenario.output / ".ctxdask/run.json"
        ours = journal.exists() and journal.stat().st_mtime > self.started
        return json.loads(journal.read_text())["stage"] if ours else None

    def reach(self, stages: list[str]) -> None:
        tools.wait_for(lambda: self.stage() in stages or self.client.poll() is not None)

    def kill(self, victim: str) -> None:
        process = {"worker": self.workers[0], "client": self.client, "scheduler": self.scheduler}[victim]
        process.kill()
        process.wait()
        if victim != "worker":
            if self.client.wait(120) > 0:
                assert re.search("again to resume|Cannot reach the scheduler", log := self.client.log()), log
            self.client = None

    def finish(self) -> None:
        self.revive()
        assert self.client.wait(600) == 0, self.client.log()
        self.client = None


def listed_groups(scenario: Scenario) -> dict[str, xarray.Dataset]:
    stores = (root.parent for root in scenario.output.glob("*/zarr.json"))
    trees = {store.name: xarray.open_datatree(store, engine="zarr") for store in stores}
    groups = {f"{store}/{n}": tree[n].to_dataset().load() for store, tree in trees.items() for n in tree}
    return {name: group for name, group in groups.items() if name not in scenario.varying}


def marks(output: Path) -> dict[Path, int]:
    """When each block was finished. A task that is writing may take a mark away at any moment."""
    times = {}
    for path in output.glob("*.zarr/.marks/*/*.json"):
        with contextlib.suppress(FileNotFoundError):
            times[path] = path.stat().st_mtime_ns
    return times


def one_job(
    deployment: Deployment, clean: dict, seconds: dict[str, float], plan: list[tuple]
) -> Iterator[tuple]:
    """Run the job from nothing, through kills of a victim at a share of a stage. Yield where each fell."""
    scenario, stages, snapshots = deployment.scenario, list(seconds), []
    scenario.reset()
    output, old_groups, old_marks = scenario.output, listed_groups(scenario), marks(scenario.output)
    for stage, victim, share in sorted(plan, key=lambda kill: stages.index(kill[0])):
        deployment.revive()
        deployment.reach(stages[stages.index(stage) :])
        time.sleep(share * seconds[stage])
        if (stage := deployment.stage()) is None:
            continue
        snapshots.append(marks(output))
        deployment.kill(victim)
        yield stage, victim
        if victim != "worker":
            shown = listed_groups(scenario)
            for name, group in shown.items():
                if name not in old_groups or not group.equals(old_groups[name]):
                    xarray.testing.assert_identical(group, clean[name])
            assert old_groups.keys() & RESULTS <= shown.keys(), "an earlier result is no longer listed"
    deployment.finish()
    for before, after in itertools.pairwise([*snapshots, marks(output)]):
        again = {
            (path.parents[2].name, path.name)
            for path, _ in before.items() - after.items() - old_marks.items()
        }
        assert len(again) <= UNDER_WAY, f"finished blocks were made again: {again}"
        yield from [("made again", "")] * len(again)
    assert {mark for mark in old_marks.items() if mark[0].parent.name in FROM_PIXELS} <= marks(output).items()
    groups = listed_groups(scenario)
    assert groups.keys() == clean.keys()
    for name, group in groups.items():
        xarray.testing.assert_identical(group, clean[name])


def run_kills(deployment: Deployment, name: str, count: int, random: np.random.Generator) -> None:
    scenario, tally = deployment.scenario, Counter()
    for _ in range(2):  # the second run has the usual times
        scenario.reset()
        deployment.finish()
    clean, seconds = listed_groups(scenario), output_at(scenario.output).read_journal()["seconds"]
    cells, jobs = list(itertools.product(seconds, VICTIMS)), 0
    while left := count - sum(tally[cell] for cell in cells):
        rarest = sorted(cells, key=lambda cell: tally[cell] + random.random())
        chosen = dict(rarest[: min(KILLS_PER_JOB, left)])
        plan = [(stage, victim, random.random()) for stage, victim in chosen.items()]
        tally.update(one_job(deployment, clean, seconds, plan))
        jobs += 1
        print(f"Job {jobs} is sound, after {sum(tally[cell] for cell in cells)} kills.", file=sys.stderr)
    rows = ([stage, *(tally[stage, victim] for victim in VICTIMS)] for stage in seconds)
    print_table(
        f"{name}: {count} kills in {jobs} jobs, which all equal a clean run", ["Stage", *VICTIMS], rows
    )
    print(f"\n{tally['made again', '']} blocks that were under way were made again.")


def main(folder: Path, arguments: argparse.Namespace) -> None:
    chosen = {name: each for name, each in scenarios(folder).items() if name in (arguments.only or [name])}
    with contextlib.closing(tools.Processes(folder)) as processes:
        # To give up soon on a dead scheduler.
        processes.environment["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = "1s"
        deployment, random = Deployment(processes), np.random.default_rng(arguments.seed)
        for name, scenario in chosen.items():
            deployment.scenario = scenario
            run_kills(deployment, name, arguments.kills // len(chosen), random)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--only", nargs="+", choices=["job", "thresholds", "index", "migration"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), arguments)
