"""SIGKILL for a worker, the client or the scheduler at seeded random moments: python benchmarks/kills.py

While the job is down, plain xarray must show only groups that equal a clean run's. Each job's final
results must equal the clean run's too. Only the few blocks that were under way may be made twice.
"""

import argparse
import contextlib
import itertools
import json
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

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


class Deployment:
    """A scheduler, two workers and a client. Whatever has died is replaced."""

    def __init__(self, processes: tools.Processes, job: Path) -> None:
        self.processes, self.job, self.output = processes, job, job.with_name("out")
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
            command = "ctxdask", "run", self.job, *SMALL, "--scheduler", self.processes.address
            self.started, self.client = time.time(), self.processes.start(sys.executable, "-m", *command)

    def stage(self) -> str | None:
        """What the present client is working on."""
        journal = self.output / ".ctxdask/run.json"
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
                assert "Run the job again to resume" in self.client.log(), self.client.log()
            self.client = None

    def finish(self) -> None:
        self.revive()
        assert self.client.wait(600) == 0, self.client.log()
        self.client = None


def listed_groups(output: Path) -> dict[str, xarray.Dataset]:
    trees = {
        root.parent: xarray.open_datatree(root.parent, engine="zarr") for root in output.glob("*/zarr.json")
    }
    return {f"{store.name}/{n}": tree[n].to_dataset().load() for store, tree in trees.items() for n in tree}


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
    output, stages, snapshots = deployment.output, list(seconds), []
    shutil.rmtree(output)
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
            for name, group in listed_groups(output).items():
                xarray.testing.assert_identical(group, clean[name])
    deployment.finish()
    for before, after in itertools.pairwise([*snapshots, marks(output)]):
        again = {(path.parents[2].name, path.name) for path, _ in before.items() - after.items()}
        assert len(again) <= UNDER_WAY, f"finished blocks were made again: {again}"
        yield from [("made again", "")] * len(again)
    groups = listed_groups(output)
    assert groups.keys() == clean.keys()
    for name, group in groups.items():
        xarray.testing.assert_identical(group, clean[name])


def run_kills(folder: Path, count: int, seed: int) -> None:
    for part in ("train", "apply"):
        write_scenes(folder / part, (f"{part}-{number:02}" for number in range(48)), size=(160, 120))
    (folder / "job.toml").write_text(JOB)
    with contextlib.closing(tools.Processes(folder)) as processes:
        processes.environment["DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT"] = (
            "1s"  # to give up on a dead scheduler
        )
        deployment, random, tally = (
            Deployment(processes, folder / "job.toml"),
            np.random.default_rng(seed),
            Counter(),
        )
        for _ in range(2):  # the second run has the usual times
            shutil.rmtree(deployment.output, ignore_errors=True)
            deployment.finish()
        clean, seconds = (
            listed_groups(deployment.output),
            output_at(deployment.output).read_journal()["seconds"],
        )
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
        f"{count} kills in {jobs} jobs, whose results all equal a clean run's", ["Stage", *VICTIMS], rows
    )
    print(f"\n{tally['made again', '']} blocks that were under way were made again.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run_kills(Path(scratch), arguments.kills, arguments.seed)
